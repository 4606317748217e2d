# ReinforceWithBaseline, in RL Zoo's format. `lin_x` falls linearly from x to 0 over the run.

default:
  policy: MlpPolicy
  n_timesteps: 100000

# What RL Zoo uses for any Atari game: the usual preprocessing, and no tuning.
atari:
  policy: CnnPolicy
  n_timesteps: 10000000
  n_envs: 8
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 300000
  n_envs: 4
  n_steps: 200
  gamma: 0.9
  learning_rate: lin_0.004
  n_value_steps: 10

MountainCarContinuous-v0:
  policy: MlpPolicy
  n_timesteps: 200000
  n_steps: 2000
  gamma: 0.999
  policy_kwargs: dict(log_std_init=1.0)

MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 600000
  n_steps: 1000
  learning_rate: lin_0.003
  n_value_steps: 10
  bootstrap_truncated: false
  normalize_advantage: true

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 200000

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 2000000  # it lands long before it learns to switch its engines off
  n_steps: 1000
  gamma: 0.99
  learning_rate: lin_0.002
  n_value_steps: 15
  ent_coef: 0.01  # so that a lander on the ground still tries switching its engines off
  max_episode_steps: 400  # in training only
  normalize_observations: false
