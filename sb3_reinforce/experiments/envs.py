"""Finding and making the env that the user named."""

import inspect
from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from reinforce_envs import Table, optimal_policy
from sb3_reinforce.experiments.names import unknown


def missing_extra(what: str, extra: str) -> ImportError:
    return ImportError(f'{what} needs an optional extra. In the sb3-reinforce folder, run: pip install ".[{extra}]"')


def find_spec(env_id: str) -> EnvSpec:
    """The spec of ``Id`` or ``module:Id``. Letter case may differ, and the version may be left out."""
    module, _, name = env_id.strip().rpartition(":")
    if module:
        try:
            import_module(module)
        except ImportError as error:
            raise ValueError(f"Cannot import {module!r} for the env {env_id!r}: {error}") from error
    if name in gym.registry:
        return gym.registry[name]
    matches = [spec for spec in gym.registry.values() if name.lower() in (spec.id.lower(), spec.name.lower())]
    matches = [spec for spec in matches if spec.namespace is None] or matches
    if len({(spec.namespace, spec.name) for spec in matches}) != 1:
        raise unknown("env", name, gym.registry)
    return max(matches, key=lambda spec: spec.version or 0)


def make_env(spec: EnvSpec, env_kwargs: dict[str, Any]) -> gym.Env:
    try:
        return gym.make(spec, **env_kwargs)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        for extra in ("box2d", "mujoco"):
            if f"envs.{extra}" in str(spec.entry_point):
                raise missing_extra(spec.id, extra) from error
        raise
    except TypeError as error:
        creator: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        known = [*inspect.signature(creator).parameters, "max_episode_steps"]
        for name in env_kwargs:
            if name not in known and repr(name) in str(error):
                raise unknown(f"{spec.id} argument", name, known) from error
        raise
    except (LookupError, AssertionError) as error:
        raise ValueError(f"{spec.id} refused the arguments {env_kwargs}: {error!r}") from error


def solved_threshold(env: gym.Env) -> float | None:
    """The env's own threshold, or else within 5% of the best return, where that can be computed."""
    if env.spec is not None and env.spec.reward_threshold is not None:
        return float(env.spec.reward_threshold)
    try:
        best = optimal_policy(Table.of(env)).expected_return
    except ValueError:
        return None
    return round(best - 0.05 * abs(best), 6)
