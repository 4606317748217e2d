"""Train a pointer policy on the travelling salesman, and draw its tour beside nearest neighbour's as tour.png."""

import argparse

import gymnasium as gym
import numpy as np
from matplotlib import pyplot as plt

from sb3_reinforce import NaturalReinforce

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

env = gym.make_vec("Tour-v0", 64)
model = NaturalReinforce("PointerPolicy", env, baseline="leave_one_out", group_size=4, gamma=1, seed=args.seed)
model.learn(args.steps)


def learned(observation):
    return model.predict(observation, deterministic=True)[0]


def nearest(observation):
    return np.where(observation["action_mask"], observation["items"][..., 2], np.inf).argmin(axis=-1)


def length(choose, env):
    (observation, _), total, done = env.reset(seed=1), 0.0, False
    while not np.all(done):
        observation, reward, done, _, _ = env.step(choose(observation))
        total -= reward
    return np.mean(total)


figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for ax, (name, choose) in zip(axes, [("Pointer policy", learned), ("Nearest neighbour", nearest)], strict=True):
    means = [length(choose, gym.make_vec("Tour-v0", 1000, n_cities=n)) for n in (20, 50)]
    print(f"{name}: {means[0]:.2f} on 20 cities, {means[1]:.2f} on 50")
    one = gym.make("Tour-v0", render_mode="rgb_array")
    ax.set_title(f"{name}: {length(choose, one):.2f}")
    ax.imshow(one.render())
    ax.axis("off")
figure.savefig("tour.png", dpi=80)
