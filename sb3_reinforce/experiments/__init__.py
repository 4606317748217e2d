"""Many runs: comparing algorithms, tuned presets, the command line and RL Zoo."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_reinforce.experiments.comparison import Comparison, compare
    from sb3_reinforce.experiments.models import make_model

__all__ = ["Comparison", "compare", "make_model"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that ``--help`` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'models' if name == 'make_model' else 'comparison'}"), name)
