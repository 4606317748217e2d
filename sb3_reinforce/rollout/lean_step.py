"""``DummyVecEnv``'s step without its deep copies, which cost about as much as a CartPole step does."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

IMMUTABLE = (int, float, str, np.generic)


@contextmanager
def lean_stepping(env: VecEnv) -> Iterator[None]:
    """In this block, a plain ``DummyVecEnv`` under ``env`` takes the same steps faster."""
    base = env.unwrapped
    if type(base) is not DummyVecEnv or "step_wait" in vars(base):
        yield
        return
    vars(base)["step_wait"] = partial(_step_wait, base)
    try:
        yield
    finally:
        del vars(base)["step_wait"]


def _step_wait(venv: DummyVecEnv) -> Any:
    rewards, dones, infos = np.empty(venv.num_envs, np.float32), np.zeros(venv.num_envs, bool), []
    plain, actions = venv.buf_obs.get(None), venv.actions  # type: ignore[call-overload]
    for index, env in enumerate(venv.envs):
        obs, rewards[index], terminated, truncated, info = env.step(actions[index])
        info = _copy(info) if info else {}
        info["TimeLimit.truncated"] = truncated and not terminated
        infos.append(info)
        if terminated or truncated:
            dones[index] = True
            info["terminal_observation"] = _copy(obs)  # before the reset, which may write over it
            obs, venv.reset_infos[index] = env.reset()
        if plain is None:
            venv._save_obs(index, obs)
        else:
            plain[index] = obs
    venv.buf_rews, venv.buf_dones, venv.buf_infos = rewards, dones, infos
    return _copy(dict(venv.buf_obs)) if plain is None else plain.copy(), rewards, dones, infos


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {key: item if isinstance(item, IMMUTABLE) else _copy(item) for key, item in value.items()}
    return value.copy() if type(value) is np.ndarray else deepcopy(value)
