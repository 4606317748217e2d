# NaturalReinforce, in RL Zoo's format. `lin_x` falls linearly from x to 0 over the run.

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
  n_envs: 10
  n_steps: 200
  gamma: 0.9  # at 0.95 some seeds settle for spinning
  target_kl: lin_0.03
  n_value_steps: 40

# RL Zoo registers it, in rl_zoo3.import_envs.
PendulumNoVel-v1:
  policy: MlpLstmPolicy
  n_timesteps: 500000
  n_envs: 16
  n_episodes: 16
  gamma: 0.9
  ent_coef: 0.0

MountainCarContinuous-v0:
  policy: MlpPolicy
  n_timesteps: 200000
  n_steps: 4000
  gamma: 0.999
  target_kl: 0.01
  policy_kwargs: dict(log_std_init=1.0)  # wide enough to reach the flag before it learns to save fuel

MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 600000
  n_envs: 4
  n_steps: 500
  gamma: 0.995
  target_kl: lin_0.03
  n_value_steps: 40

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 500000  # as for A2C. A longer budget also takes shorter steps before the goal is first met.

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 2000000  # it lands long before it learns to switch its engines off
  n_steps: 3000
  gamma: 0.999
  target_kl: lin_0.02
  cg_damping: 0.03  # low, to give an action that has become rare, such as "do nothing", a way back
  ent_coef: 0.02  # so that a lander on the ground still tries switching its engines off
  n_value_steps: 20
  max_episode_steps: 300  # in training only: a lander that idles to step 1,000 would use up the budget
  normalize_observations: false

Hopper-v5:
  policy: MlpPolicy
  n_timesteps: 1000000
  n_steps: 4000
  gamma: 0.995
  target_kl: lin_0.04
  cg_damping: 0.1
  ent_coef: 0.0
  n_value_steps: 60

Walker2d-v5:
  policy: MlpPolicy
  n_timesteps: 1000000
  n_steps: 4000
  target_kl: lin_0.05
  cg_damping: 0.1
  ent_coef: 0.0
  n_value_steps: 60
  policy_kwargs: dict(log_std_init=-0.7)
