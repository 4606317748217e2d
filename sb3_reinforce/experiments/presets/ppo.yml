# The settings that RL Baselines3 Zoo 2.9.2 publishes for PPO (MIT licence, Antonin Raffin and contributors).
# Its Hopper and Walker2d settings are for v4 of those tasks.

CartPole-v1:
  batch_size: 256
  clip_range: lin_0.2
  ent_coef: 0.0
  gae_lambda: 0.8
  gamma: 0.98
  learning_rate: lin_0.001
  n_envs: 8
  n_epochs: 20
  n_steps: 32
  n_timesteps: 100000
  policy: MlpPolicy

Pendulum-v1:
  clip_range: 0.2
  ent_coef: 0.0
  gae_lambda: 0.95
  gamma: 0.9
  learning_rate: 0.001
  n_envs: 4
  n_epochs: 10
  n_steps: 1024
  n_timesteps: 100000
  policy: MlpPolicy
  sde_sample_freq: 4
  use_sde: true

MountainCarContinuous-v0:
  batch_size: 256
  clip_range: 0.1
  ent_coef: 0.00429
  gae_lambda: 0.9
  gamma: 0.9999
  learning_rate: 7.77e-05
  max_grad_norm: 5
  n_envs: 1
  n_epochs: 10
  n_steps: 8
  n_timesteps: 20000
  normalize: true
  policy: MlpPolicy
  policy_kwargs: dict(log_std_init=-3.29, ortho_init=False)
  use_sde: true
  vf_coef: 0.19

MountainCar-v0:
  ent_coef: 0.0
  gae_lambda: 0.98
  gamma: 0.99
  n_envs: 16
  n_epochs: 4
  n_steps: 16
  n_timesteps: 1000000
  normalize: true
  policy: MlpPolicy

Acrobot-v1:
  ent_coef: 0.0
  gae_lambda: 0.94
  gamma: 0.99
  n_envs: 16
  n_epochs: 4
  n_steps: 256
  n_timesteps: 1000000
  normalize: true
  policy: MlpPolicy

LunarLander-v3:
  batch_size: 64
  ent_coef: 0.01
  gae_lambda: 0.98
  gamma: 0.999
  n_envs: 16
  n_epochs: 4
  n_steps: 1024
  n_timesteps: 1000000
  policy: MlpPolicy

Hopper-v5:
  batch_size: 32
  clip_range: 0.2
  ent_coef: 0.00229519
  gae_lambda: 0.99
  gamma: 0.999
  learning_rate: 9.80828e-05
  max_grad_norm: 0.7
  n_envs: 1
  n_epochs: 5
  n_steps: 512
  n_timesteps: 1000000
  normalize: true
  policy: MlpPolicy
  policy_kwargs: dict(log_std_init=-2, ortho_init=False, activation_fn=nn.ReLU, net_arch=dict(pi=[256, 256], vf=[256, 256]))
  vf_coef: 0.835671

Walker2d-v5:
  batch_size: 32
  clip_range: 0.1
  ent_coef: 0.000585045
  gae_lambda: 0.95
  gamma: 0.99
  learning_rate: 5.05041e-05
  max_grad_norm: 1
  n_envs: 1
  n_epochs: 20
  n_steps: 512
  n_timesteps: 1000000
  normalize: true
  policy: MlpPolicy
  vf_coef: 0.871923
