"""Two ways to stop once CartPole is solved."""

from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env

from sb3_reinforce import ReinforceWithBaseline, StopTrainingOnMeanReward

# SB3's way: play greedy episodes now and then, on an env of their own.
threshold = StopTrainingOnRewardThreshold(475)
evaluation = EvalCallback(make_vec_env("CartPole-v1", seed=1), threshold, eval_freq=2000, verbose=0)
model = ReinforceWithBaseline("MlpPolicy", "CartPole-v1", seed=0).learn(callback=evaluation)
print(f"Greedy episodes averaged {evaluation.best_mean_reward:.0f} after {model.num_timesteps:,} steps")

# The usual meaning of "solved": the last 100 training episodes reach a mean.
stop = StopTrainingOnMeanReward(450)
model = ReinforceWithBaseline("MlpPolicy", "CartPole-v1", seed=0).learn(callback=stop)
print(f"Solved: {stop.solved}, after {model.num_timesteps:,} steps")
