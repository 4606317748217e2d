"""What the collector needs to find out about a ``VecEnv``."""

from collections.abc import Callable, Iterator
from functools import update_wrapper
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecFrameStack,
    VecMonitor,
    is_vecenv_wrapped,
    unwrap_vec_normalize,
)

from sb3_reinforce.rollout.observations import parts
from sb3_reinforce.rollout.vector_env import VectorEnvAdapter


def _layers(env: Any) -> Iterator[Any]:
    """An env's wrappers from the outside in, then the env itself."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from _layers(env.env)


def _local_envs(env: VecEnv) -> list[Any]:
    """The Gymnasium envs that live in this process."""
    base: Any = env.unwrapped
    if isinstance(base, VectorEnvAdapter):
        return getattr(base.vector_env.unwrapped, "envs", [])
    return base.envs if isinstance(base, DummyVecEnv) else []


def _is_wrapped(env: VecEnv, wrapper: type[gym.Wrapper]) -> bool:
    try:
        return any(env.env_is_wrapped(wrapper))
    except (AttributeError, NotImplementedError, TypeError):  # hand-written VecEnvs often leave this method a stub
        return False


def is_monitored(env: VecEnv) -> bool:
    return is_vecenv_wrapped(env, VecMonitor) or _is_wrapped(env, Monitor)


def delivered_space(env: VecEnv) -> spaces.Space:
    """The observation space with the dtypes that really arrive: ``VecNormalize`` turns integers into floats."""
    normalizer, by_key = unwrap_vec_normalize(env), parts(env.observation_space)
    if normalizer is not None and normalizer.norm_obs:
        for key in by_key.keys() & {None, *(normalizer.norm_obs_keys or [])}:
            by_key[key] = spaces.Box(-np.inf, np.inf, by_key[key].shape, np.float32)
    return by_key[None] if None in by_key else spaces.Dict(list(by_key.items()))  # type: ignore[arg-type]


def can_reset_early(env: VecEnv) -> bool:
    """Whether ``reset()`` in the middle of an episode is allowed, and starts a new one."""
    if layers := [layer for local in _local_envs(env) for layer in _layers(local)]:
        return all(vars(x).get("allow_early_resets", True) and not isinstance(x, EpisodicLifeEnv) for x in layers)
    if _is_wrapped(env, EpisodicLifeEnv):
        return False
    return not (_is_wrapped(env, Monitor) and env.has_attr("allow_early_resets")) or all(
        env.get_attr("allow_early_resets")
    )


def resets_on_next_step(env: VecEnv) -> bool:
    next_step_mode = isinstance(env.unwrapped, VectorEnvAdapter) and env.unwrapped.next_step_mode
    if next_step_mode and (is_vecenv_wrapped(env, VecFrameStack) or is_vecenv_wrapped(env, VecMonitor)):
        raise ValueError(
            "VecFrameStack and VecMonitor would take a next-step vector env's filler step for part of an episode. "
            "Use Gymnasium's own wrappers, or autoreset_mode=SAME_STEP."
        )
    return next_step_mode


def declared_time_limit(env: VecEnv) -> int | None:
    base: Any = env.unwrapped
    if isinstance(base, VectorEnvAdapter) and not _local_envs(env):
        batched = base.vector_env.unwrapped
        spec = getattr(batched, "spec", None)
        # Asking Gymnasium's worker processes for an attribute that they lack would kill them, so ask for `spec`.
        specs = batched.get_attr("spec") if hasattr(batched, "get_attr") else [getattr(spec, "config", spec)]
        owners = [batched] if hasattr(batched, "max_episode_steps") else specs  # envpool's is in spec.config
        limits = [getattr(owner, "max_episode_steps", None) for owner in owners]
    else:
        limits = [_attribute(env, "_max_episode_steps", index) for index in range(env.num_envs)]
        limits = [x or getattr(_attribute(env, "spec", i), "max_episode_steps", None) for i, x in enumerate(limits)]
    if not any(limits) or not all(isinstance(limit, int) and limit > 0 for limit in limits):
        return None
    return max(limits)  # type: ignore[type-var]


def _attribute(env: VecEnv, name: str, index: int) -> Any:
    try:
        if local := _local_envs(env):
            return local[index].get_wrapper_attr(name)
        return env.get_attr(name, index)[0] if env.has_attr(name) else None
    except (AttributeError, NotImplementedError, TypeError, IndexError):
        return None


class _Counted:
    """A method that counts its calls."""

    def __init__(self, method: Callable) -> None:
        update_wrapper(self, method)
        self.method, self.calls = method, 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.calls += 1
        return self.method(*args, **kwargs)


class UseCounter:
    """
    Counts the resets of an env, whoever makes them, and the steps of its ``VecEnv``.

    Evaluating on the training env would otherwise splice two episodes into one return, and nothing in the env's
    interface would show it. So the methods are wrapped on the env objects themselves.
    """

    def __init__(self, env: VecEnv) -> None:
        base: Any = env.unwrapped
        methods = [(base, "reset"), (base, "step_async")]
        if isinstance(base, VectorEnvAdapter):
            methods.append((base.vector_env.unwrapped, "reset"))
        else:
            methods += [(local.unwrapped, "reset") for local in _local_envs(env)]
        for owner, name in methods:
            if not isinstance(getattr(owner, name), _Counted):
                setattr(owner, name, _Counted(getattr(owner, name)))
        self._methods = [getattr(owner, name) for owner, name in methods]

    def __call__(self) -> int:
        return sum([method.calls for method in self._methods])
