"""Baselines that need no network. A baseline leaves the gradient unbiased if it ignores the action that it judges."""

from typing import Protocol, runtime_checkable

import numpy as np

from sb3_reinforce.rollout import EpisodeBuffer


@runtime_checkable
class Baseline(Protocol):
    """What ``Reinforce(baseline=...)`` takes. The object is pickled with the model."""

    def predict(self, batch: EpisodeBuffer) -> np.ndarray | float:
        """b_t for each row of the batch, or one number for all. It must not use that row's action or what followed."""

    def update(self, batch: EpisodeBuffer) -> None:
        """Learn from the batch. This is called after the policy's step."""


def leave_one_out(returns: np.ndarray, timesteps: np.ndarray) -> np.ndarray:
    """The mean of G_t over the other episodes that reached the same t, or 0 where none did."""
    n_others = np.bincount(timesteps)[timesteps] - 1
    return (np.bincount(timesteps, returns)[timesteps] - returns) / np.maximum(n_others, 1)


class LeaveOneOut:
    """``baseline="leave_one_out"``"""

    def predict(self, batch: EpisodeBuffer) -> np.ndarray:
        return leave_one_out(batch.returns, batch.timesteps)

    def update(self, batch: EpisodeBuffer) -> None:
        """It keeps nothing from one batch to the next."""


class RunningMean:
    """``baseline="mean"``: the mean of G_t at the same t in earlier batches, in which old batches fade."""

    DECAY = 0.8

    def __init__(self) -> None:
        self.sums, self.counts = np.zeros(0), np.zeros(0)

    def predict(self, batch: EpisodeBuffer) -> np.ndarray:
        means = np.append(self.sums / np.maximum(self.counts, 1e-300), 0.0)  # 0 where no episode has been yet
        return means.take(batch.timesteps, mode="clip")

    def update(self, batch: EpisodeBuffer) -> None:
        sums = np.bincount(batch.timesteps, batch.returns, minlength=len(self.sums)).astype(float)
        counts = np.bincount(batch.timesteps, minlength=len(self.sums)).astype(float)
        sums[: len(self.sums)] += self.DECAY * self.sums
        counts[: len(self.counts)] += self.DECAY * self.counts
        self.sums, self.counts = sums, counts


BASELINES = {"mean": RunningMean, "leave_one_out": LeaveOneOut}
