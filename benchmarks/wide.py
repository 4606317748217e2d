"""Speed through every other way in, beside A2C's defaults on the same work."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from common import FIRST_SEED, show, trained_steps_per_second
from reinforce_envs import optimal_policy, policy_value
from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline
from sb3_reinforce.experiments import compare
from sb3_reinforce.workers.pool import ONE_THREAD

ALGORITHMS = (Reinforce, ReinforceWithBaseline, NaturalReinforce)
VECTOR, TWO = spaces.Box(-1, 1, (8,)), spaces.Discrete(2)


class Canned(gym.Env):
    """Costs next to nothing, so that the trainer's own time shows."""

    def __init__(self, observation_space=VECTOR, action_space=TWO, length=100):
        self.observation_space, self.action_space, self.length = observation_space, action_space, length
        self.observations = [observation_space.sample() for _ in range(97)]

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observations[0], {}

    def step(self, action):
        self.t += 1
        return self.observations[self.t % 97], 1.0 + self.t % 3, self.t == self.length, False, {}


def cartpoles(n_envs=1, **kwargs):
    return make_vec_env(partial(gym.make, "CartPole-v1"), n_envs, **kwargs)


def dict_of(n_keys):
    return partial(Canned, spaces.Dict({f"k{i}": spaces.Discrete(5) if i % 2 else VECTOR for i in range(n_keys)}))


def frames(size, depth):
    return partial(Canned, spaces.Box(0, 255, (size, size, depth), np.uint8))


def evaluation():
    return EvalCallback(cartpoles(), eval_freq=2000, verbose=0)


FORKED = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
SCRATCH = tempfile.TemporaryDirectory()
# name: (env, A2C's steps, constructor arguments, callback). Ours take ten times the steps, or three for a CNN.
SET_UPS = {
    "Box actions, 1": (partial(gym.make, "Pendulum-v1"), 3000, {}, None),
    "Box, 376 in and 17 out": (partial(Canned, *[spaces.Box(-1, 1, (n,)) for n in (376, 17)]), 2000, {}, None),
    "MultiDiscrete, 2 × 3": (partial(Canned, *[spaces.MultiDiscrete([3] * 2)] * 2), 2000, {}, None),
    "MultiDiscrete, 20 × 10": (partial(Canned, *[spaces.MultiDiscrete([10] * 20)] * 2), 1000, {}, None),
    "Dict, 2 keys": (dict_of(2), 2000, {"policy": "MultiInputPolicy"}, None),
    "Dict, 16 keys": (dict_of(16), 1000, {"policy": "MultiInputPolicy"}, None),
    "Discrete observations, 16": (partial(gym.make, "FrozenLake-v1"), 3000, {}, None),
    "Discrete observations, 10,000": (partial(Canned, spaces.Discrete(10_000)), 1000, {}, None),
    "256 × 256 networks": (cartpoles, 3000, {"policy_kwargs": {"net_arch": [256, 256]}}, None),
    "CnnPolicy, 36 × 36": (frames(36, 1), 1000, {"policy": "CnnPolicy"}, None),
    "CnnPolicy, 84 × 84 × 4": (frames(84, 4), 700, {"policy": "CnnPolicy"}, None),
    "CnnPolicy, 84 × 84 × 4, 8 envs": (lambda: make_vec_env(frames(84, 4), 8), 2000, {"policy": "CnnPolicy"}, None),
    "CnnPolicy, 84 × 84 × 4, 64 envs": (lambda: make_vec_env(frames(84, 4), 64), 3200, {"policy": "CnnPolicy"}, None),
    "gSDE": (partial(gym.make, "Pendulum-v1"), 2000, {"use_sde": True}, None),
    "gSDE, 16 envs": (partial(make_vec_env, "Pendulum-v1", 16), 16_000, {"use_sde": True, "sde_sample_freq": 4}, None),
    "VecNormalize": (lambda: VecNormalize(cartpoles()), 3000, {}, None),
    "VecNormalize, 16 envs": (lambda: VecNormalize(cartpoles(16)), 20_000, {}, None),
    "SubprocVecEnv, 2 envs": (partial(cartpoles, 2, **FORKED), 4000, {}, None),
    "SubprocVecEnv, 8 envs": (partial(cartpoles, 8, **FORKED), 8000, {}, None),
    "256 ordinary envs": (partial(cartpoles, 256), 100_000, {}, None),
    "CartPole, for reference": (cartpoles, 5000, {}, None),
    "TensorBoard on": (cartpoles, 5000, {"tensorboard_log": SCRATCH.name}, None),
    "EvalCallback": (cartpoles, 4000, {}, evaluation),
    "A callback": (cartpoles, 4000, {}, lambda: ConvertCallback(lambda seen, _: seen["rewards"][0] < 2)),
    "A callback that reads values": (cartpoles, 2000, {}, lambda: ConvertCallback(lambda seen, _: len(seen["values"]))),
    "Episodes of 1 step": (partial(Canned, length=1), 3000, {}, None),
    "Episodes of 10,000 steps": (partial(Canned, length=10_000), 3000, {}, None),
}


def training(name):
    make, steps, settings, callback = SET_UPS[name]
    rates = []
    for algorithm in (A2C, *ALGORITHMS):
        model = algorithm(**{"policy": "MlpPolicy", "env": make(), "seed": FIRST_SEED, **settings})
        factor = 1 if algorithm is A2C else 3 if name.startswith("Cnn") else 10
        rates.append(trained_steps_per_second(model, factor * steps, callback and callback()))
        model.get_env().close()
    return [name, f"{rates[0]:,.0f}", *(f"{rate / rates[0]:.1f}×" for rate in rates[1:])]


def seconds(function, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - start) / repeats


def python(code):
    return seconds(partial(subprocess.run, [sys.executable, "-c", code], check=True), 3)


def others():
    yield ["Other work", "Ours", "Peer"]
    ours, a2c = (
        ReinforceWithBaseline("MlpPolicy", cartpoles(), seed=FIRST_SEED).learn(1000),
        A2C("MlpPolicy", cartpoles()),
    )
    for shape in (4,), (1024, 4):
        times = [seconds(partial(model.predict, np.zeros(shape, np.float32)), 2000) for model in (ours, a2c)]
        yield [f"predict, {shape}; A2C", *(f"{x * 1e6:.0f} µs" for x in times)]
    ours = ReinforceWithBaseline("MlpPolicy", cartpoles(), normalize_observations=False, seed=FIRST_SEED).learn(30_000)
    a2c.policy.load_state_dict(ours.policy.state_dict())  # so that both play the same episodes
    for n_envs in 1, 16:
        times = [
            seconds(partial(evaluate_policy, model, cartpoles(n_envs, seed=FIRST_SEED), 32)) for model in (ours, a2c)
        ]
        yield [f"evaluate_policy, 32 episodes on {n_envs} envs; A2C", *(f"{x:.2f} s" for x in times)]
    for env, n_envs in ("CartPole-v1", 1), ("Pendulum-v1", 16):
        models = [
            algorithm("MlpPolicy", make_vec_env(env, n_envs), seed=FIRST_SEED) for algorithm in (NaturalReinforce, TRPO)
        ]
        rates = [trained_steps_per_second(model, 30_000) for model in models]
        yield [f"NaturalReinforce, {n_envs} × {env}; TRPO", *(f"{x:,.0f} steps/s" for x in rates)]
    for size in 10, 100:
        rows = ["S" + "." * (size - 1), *["." * size] * (size - 2), "." * (size - 1) + "G"]
        env = gym.make("GridWorld-v0", layout=rows, slip=0.2, max_episode_steps=10 * size)
        taken = seconds(lambda env=env: policy_value(env, optimal_policy(env).policy))
        yield [f"Exact solver, best policy and its value, {size} × {size}", f"{taken:.3f} s", ""]
    yield ["import sb3_reinforce", f"{python('import sb3_reinforce'):.2f} s", ""]
    times = [python("from sb3_reinforce import Reinforce"), python("from stable_baselines3 import A2C")]
    yield ["Importing an algorithm; A2C", *(f"{x:.2f} s" for x in times)]
    for seeds in 1, 10:
        start = time.perf_counter()
        result = compare(
            algorithms=["baseline"], seeds=seeds, out=f"{SCRATCH.name}/{seeds}", workers=1, progress_bar=False
        )
        extra = time.perf_counter() - start - sum(run["seconds"] for run in result.runs)
        yield [f"compare, {seeds} runs on one worker: time beyond training", f"{extra:.1f} s", ""]


if __name__ == "__main__":
    header = ["Training", "A2C, steps a second", *(algorithm.__name__ for algorithm in ALGORITHMS)]
    chosen = [name for name in SET_UPS if not sys.argv[1:] or name in sys.argv[1:]]
    show([header, *map(training, chosen)])
    if not sys.argv[1:]:
        print("With torch's default thread count:", flush=True)
        variables = {key: value for key, value in os.environ.items() if key not in ONE_THREAD}
        names = ["CartPole, for reference", "256 × 256 networks", "CnnPolicy, 84 × 84 × 4"]
        subprocess.run(
            [sys.executable, __file__, *names], env=variables | {"BENCHMARK_DEFAULT_THREADS": "1"}, check=True
        )
        show(list(others()))
