"""What a GPU gains, beside one core of the same machine and beside A2C on the GPU."""

from functools import partial

import gymnasium as gym
import torch as th
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

from common import FIRST_SEED, show, trained_steps_per_second
from sb3_reinforce import ReinforceWithBaseline
from wide import frames


def pictures(n_envs):
    return {"policy": "CnnPolicy", "env": make_vec_env(frames(84, 4), n_envs)}


def cartpoles(n_envs, width):
    env = gym.make_vec("CartPole-v1", n_envs)
    return {"policy": "MlpPolicy", "env": env, "policy_kwargs": {"net_arch": [width, width]}}


def rate(algorithm, arguments, steps, device):
    algorithm(**arguments(), device=device).learn(1)  # the first update on a GPU loads its kernels
    return trained_steps_per_second(algorithm(**arguments(), device=device, seed=FIRST_SEED), steps)


def row(name, arguments, steps):
    cpu, gpu = (rate(ReinforceWithBaseline, arguments, steps, device) for device in ("cpu", "cuda"))
    a2c = f"{rate(A2C, arguments, steps, 'cuda'):,.0f}" if arguments.func is pictures else ""
    auto = ReinforceWithBaseline(**arguments()).device.type
    return [name, f"{cpu:,.0f}", f"{gpu:,.0f}", "GPU" if auto == "cuda" else "CPU", a2c]


print(th.cuda.get_device_name(), th.__version__)
show(
    [
        ["ReinforceWithBaseline, steps a second", "One core", "GPU", '"auto" takes', "A2C on the GPU"],
        row("CnnPolicy, 84 × 84 × 4, 1 env", partial(pictures, 1), 3000),
        row("CnnPolicy, 84 × 84 × 4, 8 envs", partial(pictures, 8), 8000),
        row("CnnPolicy, 84 × 84 × 4, 64 envs", partial(pictures, 64), 20_000),
        row("64 × 64 networks, 1,024 batched CartPoles", partial(cartpoles, 1024, 64), 3_000_000),
        row("256 × 256 networks, 512 batched CartPoles", partial(cartpoles, 512, 256), 1_000_000),
        row("512 × 512 networks, 1,024 batched CartPoles", partial(cartpoles, 1024, 512), 1_000_000),
    ]
)
