"""REINFORCE for Stable-Baselines3. Importing this package also registers its environments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import reinforce_envs  # noqa: F401

if TYPE_CHECKING:
    from sb3_reinforce.agents.pointer import PointerPolicy
    from sb3_reinforce.callbacks import StopTrainingOnMeanReward
    from sb3_reinforce.natural import NaturalReinforce
    from sb3_reinforce.reinforce import Reinforce
    from sb3_reinforce.with_baseline import ReinforceWithBaseline
    from sb3_reinforce.workers.env import EpisodeWorkers

__all__ = [
    "EpisodeWorkers",
    "NaturalReinforce",
    "PointerPolicy",
    "Reinforce",
    "ReinforceWithBaseline",
    "StopTrainingOnMeanReward",
]

# Loaded on first use, so that `sb3-reinforce --help` does not wait for torch.
_MODULES = {
    "EpisodeWorkers": "workers.env",
    "NaturalReinforce": "natural",
    "PointerPolicy": "agents.pointer",
    "Reinforce": "reinforce",
    "ReinforceWithBaseline": "with_baseline",
    "StopTrainingOnMeanReward": "callbacks",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("sb3-reinforce")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
