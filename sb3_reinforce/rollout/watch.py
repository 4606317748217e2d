"""
Noticing that someone else has used the training env, without putting anything on it.

Evaluating on the training env would otherwise splice two episodes into one return.
"""

from collections.abc import Iterable
from functools import partial
from operator import is_not

from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_reinforce.rollout.probes import local_envs
from sb3_reinforce.rollout.vector_env import layers

SHARED_ENV = (
    "A callback reset or stepped the training env in the middle of an episode. Give evaluation its own env, as in "
    "EvalCallback(gym.make(...)), instead of the one that the model trains on."
)
# The attributes that get a new value when an object is reset or stepped, and at no other time.
CLOCKS = {TimeLimit: ["_elapsed_steps"], Monitor: ["rewards", "total_steps"], VecEnv: ["reset_infos", "actions"]}


def _clocks(env: object) -> list[tuple[dict[str, object], str]]:
    found = [(layer, names) for layer in layers(env) for kind, names in CLOCKS.items() if isinstance(layer, kind)]
    return [(vars(layer), name) for layer, names in found for name in names]


class Watch:
    def __init__(self, env: VecEnv) -> None:
        base, members = env.unwrapped, local_envs(env)
        clocks = [_clocks(member) + _clocks(base) for member in members] or [_clocks(base)]
        self._readers = [partial(map, dict.get, *zip(*each or [({}, "")], strict=True)) for each in clocks]
        self._readings: list[list[object]] = [[] for _ in clocks]
        self._reset_infos = base.reset_infos if isinstance(base, DummyVecEnv) else [{}] * len(clocks)
        self._objects = [base, *layers(getattr(base, "vector_env", base)), *(x for y in members for x in layers(y))]
        self._n_envs, self._state = env.num_envs, [object()]

    def note(self, envs: Iterable[int] | None = None) -> None:
        """Read the clocks of these envs, or of all."""
        for env in range(len(self._readers)) if envs is None else envs:
            self._readings[env] = [self._reset_infos[env], *self._readers[env]()]

    def used(self, envs: Iterable[int] | None = None) -> dict[int, bool]:
        """The envs whose clocks have moved since, each with whether that was only a ``DummyVecEnv.reset``."""
        used = {}
        for env in range(len(self._readers)) if envs is None else envs:
            before, now = self._readings[env], [self._reset_infos[env], *self._readers[env]()]
            if any(map(is_not, before, now, strict=False)):
                used[env] = before[0] is not now[0] and before[-1] is now[-1]
        return dict.fromkeys(range(self._n_envs), False) if used and len(self._readers) < self._n_envs else used

    def changed_at_all(self) -> bool:
        """Whether any attribute of any layer is new since the last call, as when someone steps an inner env."""
        before, self._state = self._state, [x for layer in self._objects for x in vars(layer).values()]
        return len(before) != len(self._state) or any(map(is_not, before, self._state, strict=True))
