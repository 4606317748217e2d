default:
  policy: MlpPolicy
  n_timesteps: 100000

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 300000
  n_envs: 10
  n_steps: 200
  gamma: 0.9
  target_kl: lin_0.03
  n_value_steps: 40
