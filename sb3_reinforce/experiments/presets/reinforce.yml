# Reinforce, in RL Zoo's format. It runs at its defaults on every task.

default:
  policy: MlpPolicy
  n_timesteps: 100000
