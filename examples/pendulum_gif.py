"""Train Pendulum with the tuned preset, and record an episode as pendulum.gif."""

import argparse

import gymnasium as gym
from PIL import Image

from sb3_reinforce.experiments import make_model

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=300_000)
model = make_model("natural", "Pendulum-v1", seed=0).learn(parser.parse_args().steps, progress_bar=True)

env = gym.make("Pendulum-v1", render_mode="rgb_array")
observation, _ = env.reset(seed=1)
frames, total, truncated = [], 0.0, False
while not truncated:
    frames.append(Image.fromarray(env.render()).reduce(2))
    observation, reward, _, truncated, _ = env.step(model.predict(observation, deterministic=True)[0])
    total += reward
frames[0].save("pendulum.gif", save_all=True, append_images=frames[1:], duration=50, loop=0)
print(f"Wrote pendulum.gif, an episode with a return of {total:.0f}")
