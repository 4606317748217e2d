"""Train on the gridworld, evaluate, save and load. Afterwards, run `tensorboard --logdir runs`."""

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_reinforce import Reinforce

env = gym.make("GridWorld-v0", render_mode="ansi")
model = Reinforce("MlpPolicy", env, tensorboard_log="runs", seed=0).learn(20_000)
print("Greedy return:", evaluate_policy(model, model.get_env())[0])

model.save("runs/gridworld")
model = Reinforce.load("runs/gridworld")
observation, _ = env.reset()
done = False
while not done:
    action, _ = model.predict(observation, deterministic=True)
    observation, _, terminated, truncated, _ = env.step(action)
    done = terminated or truncated
    print(env.render())
