"""Baselines. A baseline leaves the gradient unbiased if it ignores the action that it judges."""

from typing import Protocol, runtime_checkable

import numpy as np

from sb3_reinforce.rollout import EpisodeBuffer


@runtime_checkable
class Baseline(Protocol):
    """
    What ``baseline=...`` takes. The object is pickled with the model.

    One that reads the batch's other episodes must set ``needs_other_episodes = True``. It then gets batches of a fixed
    number of episodes, because under ``n_steps`` an episode's length decides which others exist. One that sets
    ``needs_groups = True`` is refused without a ``group_size``. One that sets ``needs_greedy = True`` finds a greedy
    episode from each group's start in ``batch.greedy``.
    """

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

    needs_other_episodes = True

    def predict(self, batch: EpisodeBuffer) -> np.ndarray:
        groups = batch.episode_groups
        if len(groups) == groups.max() + 1:  # every episode has a start of its own
            return leave_one_out(batch.returns, batch.timesteps)
        n_others = np.bincount(groups)[groups].repeat(batch.episode_lengths) - 1
        outcomes = outcomes_seen_from(batch)
        return _baseline_leaving(batch, outcomes - (_sum_over_group(batch, batch) - outcomes) / n_others, outcomes)

    def update(self, batch: EpisodeBuffer) -> None:
        """It keeps nothing from one batch to the next."""


class Greedy:
    """``baseline="greedy"``: each episode is judged against a greedy one from the same start (Rennie et al., 2017)."""

    needs_greedy = True

    def predict(self, batch: EpisodeBuffer) -> np.ndarray:
        assert batch.greedy is not None
        outcomes = outcomes_seen_from(batch)
        return _baseline_leaving(batch, outcomes - _sum_over_group(batch, batch.greedy), outcomes)

    def update(self, batch: EpisodeBuffer) -> None:
        """It keeps nothing from one batch to the next."""


def outcomes_seen_from(batch: EpisodeBuffer) -> np.ndarray:
    """
    ``(n_steps,)``: the rewards before t, plus G_t. Where γ is 1, that is the episode's total at every step.

    Episodes from one start are compared by this. The rewards before t do not depend on a_t, so a baseline may use them.
    """
    before = batch.rewards.cumsum() - batch.rewards
    return before - before[batch.episode_starts].repeat(batch.episode_lengths) + batch.returns


def _sum_over_group(batch: EpisodeBuffer, members: EpisodeBuffer) -> np.ndarray:
    """For each row, the sum of its group's members' outcomes at the same t. One that has ended counts its total."""
    n_groups, longest = batch.episode_groups.max() + 1, max(batch.episode_lengths.max(), members.episode_lengths.max())
    totals = np.add.reduceat(members.rewards, np.flatnonzero(members.episode_starts))
    unfinished = outcomes_seen_from(members) - totals.repeat(members.episode_lengths)
    cells, own_cells = (x.episode_groups.repeat(x.episode_lengths) * longest + x.timesteps for x in (members, batch))
    by_group = np.bincount(members.episode_groups, totals, n_groups)[own_cells // longest]
    return by_group + np.bincount(cells, unfinished, n_groups * longest)[own_cells]


def _baseline_leaving(batch: EpisodeBuffer, advantages: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The b_t that leaves these advantages. Those that are only rounding become exactly zero."""
    rounding = 1e-13 * (np.abs(batch.rewards).sum() + np.abs(outcomes).max())
    return batch.returns - np.where(np.abs(advantages) > rounding, advantages, 0.0)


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


def checked_prediction(baseline: Baseline | None, batch: EpisodeBuffer) -> np.ndarray:
    """``(n_steps,)``: b_t, which is 0 without a baseline."""
    batch.check_column("returns")  # which most baselines read
    values = np.asarray(0.0 if baseline is None else baseline.predict(batch), float)
    if values.shape not in ((), (len(batch),)):
        raise ValueError(f"baseline.predict must give one number, or {len(batch)}, not the shape {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError("baseline.predict must give finite numbers, but gave None, NaN or infinity")
    return np.full(len(batch), values)
