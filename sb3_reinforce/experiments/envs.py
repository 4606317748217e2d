"""Finding and making the env that the user named."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sb3_reinforce.compat.signatures import parameters_of
from sb3_reinforce.experiments.masking import MaskKeeper, offers_masks
from sb3_reinforce.experiments.names import Settings, import_for, unknown
from sb3_reinforce.extras import missing_extra

type Wrapper = tuple[Callable[..., gym.Env], Settings]  # what to call on an env, and its other arguments


def find_spec(env_id: str) -> EnvSpec:
    """The spec of ``Id`` or ``module:Id``. Letter case may differ, and the version may be left out."""
    module, _, name = env_id.strip().rpartition(":")
    if module:
        import_for(module, f"the env {env_id!r}")
    if name in gym.registry:
        return gym.registry[name]
    matches = [spec for spec in gym.registry.values() if name.lower() in (spec.id.lower(), spec.name.lower())]
    matches = [spec for spec in matches if spec.namespace is None] or matches
    if len({(spec.namespace, spec.name) for spec in matches}) != 1:
        advice = "" if module else f" If a module of yours registers it, write module:{name}."
        raise ValueError(f"{unknown('env', name, gym.registry)}{advice}")
    return max(matches, key=lambda spec: spec.version or 0)


def creator(entry_point: Callable[..., object] | str | None) -> Callable[..., object]:
    if entry_point is None:
        raise ValueError("The env was registered with no entry point for a single env")
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def make_env(spec: EnvSpec, env_kwargs: Settings) -> gym.Env:
    try:
        return gym.make(spec, **env_kwargs)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        for extra in ("box2d", "mujoco"):
            if f"envs.{extra}" in str(spec.entry_point):
                raise missing_extra(spec.id, extra) from error
        raise
    except TypeError as error:
        known = [*parameters_of(creator(spec.entry_point)), "max_episode_steps"]
        for name in env_kwargs:
            if name not in known and repr(name) in str(error):
                raise unknown(f"{spec.id} argument", name, known) from error
        raise
    except (LookupError, AssertionError) as error:
        raise ValueError(f"{spec.id} refused the arguments {env_kwargs}: {error!r}") from error


@dataclass(frozen=True)
class EnvMaker:
    """Makes the env that every algorithm trains on and is scored on."""

    spec: EnvSpec
    kwargs: Settings = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()

    def __call__(self) -> gym.Env:
        return self._wrap(make_env(self.spec, self.kwargs))

    def _wrap(self, env: gym.Env) -> gym.Env:
        for wrapper, kwargs in self.wrappers:
            env = wrapper(env, **kwargs)
            if not isinstance(env, gym.Env):
                raise ValueError(f"A wrapper must return an env, but {wrapper!r} returned {env!r}")
        if not _nested(env.observation_space):
            return env
        return gym.wrappers.FlattenObservation(MaskKeeper(env) if offers_masks(env) else env)  # which keeps it a mask

    def batched(self, n_envs: int) -> gym.vector.VectorEnv:
        """The env's own batched form, or where it has wrappers, which fit one env each, a loop over such envs."""
        with self() as single:
            expected = single.observation_space, single.action_space
            wrapped = self.wrappers or isinstance(single, gym.wrappers.FlattenObservation)
        if wrapped:
            return gym.vector.SyncVectorEnv([self] * n_envs)
        env = gym.make_vec(self.spec, n_envs, **self.kwargs)
        found = env.single_observation_space, env.single_action_space
        if found != expected:
            env.close()
            raise ValueError(
                f"The batched form of {self.spec.id} is another task than the env that scores it: its spaces are "
                f"{found}, and not {expected}. Leave out --batched."
            )
        return env


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """For envs that draw from the global generators: seed those, and afterwards put them back as they were."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _nested(space: spaces.Space) -> bool:
    """Whether it has a Tuple, or a Dict in a Dict, neither of which SB3's policies read."""
    if isinstance(space, spaces.Dict):
        return any(isinstance(part, spaces.Tuple | spaces.Dict) for part in space.values())
    return isinstance(space, spaces.Tuple)
