# The settings that RL Baselines3 Zoo 2.9.2 publishes for A2C (MIT licence, Antonin Raffin and contributors).
# Its Hopper and Walker2d settings are for v4 of those tasks.

CartPole-v1:
  ent_coef: 0.0
  n_envs: 8
  n_timesteps: 500000
  policy: MlpPolicy

Pendulum-v1:
  ent_coef: 0.0
  gae_lambda: 0.9
  gamma: 0.9
  learning_rate: lin_7e-4
  max_grad_norm: 0.5
  n_envs: 8
  n_steps: 8
  n_timesteps: 1000000
  normalize: true
  normalize_advantage: false
  policy: MlpPolicy
  policy_kwargs: dict(log_std_init=-2, ortho_init=False)
  use_rms_prop: true
  use_sde: true
  vf_coef: 0.4

MountainCarContinuous-v0:
  ent_coef: 0.0
  n_envs: 4
  n_steps: 100
  n_timesteps: 100000
  normalize: true
  policy: MlpPolicy
  policy_kwargs: dict(log_std_init=0.0, ortho_init=False)
  sde_sample_freq: 16
  use_sde: true

MountainCar-v0:
  ent_coef: 0.0
  n_envs: 16
  n_timesteps: 1000000
  normalize: true
  policy: MlpPolicy

Acrobot-v1:
  ent_coef: 0.0
  n_envs: 16
  n_timesteps: 500000
  normalize: true
  policy: MlpPolicy

LunarLander-v3:
  ent_coef: 1.0e-05
  gamma: 0.995
  learning_rate: lin_0.00083
  n_envs: 8
  n_steps: 5
  n_timesteps: 200000
  policy: MlpPolicy

Hopper-v5:
  n_timesteps: 1000000
  normalize: true
  policy: MlpPolicy

Walker2d-v5:
  n_timesteps: 1000000
  normalize: true
  policy: MlpPolicy
