"""What callbacks find in ``self.locals``."""

from collections.abc import Iterator
from typing import Any

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor

from sb3_reinforce.rollout.networks import Networks
from sb3_reinforce.rollout.observations import Observations

TENSORS = ("obs_tensor", "values", "log_probs")


class CallbackLocals(dict):
    """A dict that computes A2C's three tensors when one is read, since acting does not need them."""

    pending: tuple[Networks, Observations, Any] | None = None

    def _complete(self) -> dict:
        if self.pending is not None:
            (networks, obs, actions), self.pending = self.pending, None
            self.update(_tensors(networks, obs, actions))
        return self

    def __getitem__(self, key: str) -> Any:
        return dict.__getitem__(self._complete() if key in TENSORS else self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return dict.get(self._complete() if key in TENSORS else self, key, default)

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self._complete() if key in TENSORS else self, key)

    def __iter__(self) -> Iterator:
        return dict.__iter__(self._complete())

    def keys(self) -> Any:
        return dict.keys(self._complete())

    def values(self) -> Any:
        return dict.values(self._complete())

    def items(self) -> Any:
        return dict.items(self._complete())


@th.no_grad()
def _tensors(networks: Networks, obs: Observations, actions: Any) -> dict[str, Any]:
    tensors = (
        obs_as_tensor(obs, networks.device),
        networks.values(obs).reshape(-1, 1),
        networks.evaluate(obs, actions)[0],
    )
    return dict(zip(TENSORS, tensors, strict=True))


def publish(callback: BaseCallback, step: dict[str, Any], networks: Networks, obs: Observations) -> None:
    """Show one step to a callback and its children, which all share the mapping that ``learn`` gave them."""
    if isinstance(callback.locals, CallbackLocals):
        callback.locals.pending = (networks, obs, step["actions"])
    else:
        step.update(_tensors(networks, obs, step["actions"]))
    callback.update_locals(step)
