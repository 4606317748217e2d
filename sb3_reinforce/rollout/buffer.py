"""A batch of whole episodes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim, get_flattened_obs_dim

from sb3_reinforce.rollout.observations import Observations, join, parts, take

# A chunk's activations should fit in the CPU's cache, and its preprocessed observations in about 8 MB.
CHUNK_ROWS, CHUNK_NUMBERS = 4096, 2**21


class EpisodeBuffer:
    """
    Flat arrays with one row per step. Each episode is whole and its rows are adjacent.

    ====================== ========================= ==========================================================
    ``observations``       ``(n_steps, *obs_shape)`` s_t in the space's dtype, or a dict of such arrays
    ``actions``            ``(n_steps, action_dim)`` a_t as sampled, before any clipping
    ``rewards``            ``(n_steps,)``            r_t, the reward for a_t
    ``returns``            ``(n_steps,)``            G_t
    ``values``             ``(n_steps,)``            the baseline b_t
    ``advantages``         ``(n_steps,)``            A_t = G_t − b_t
    ``timesteps``          ``(n_steps,)``            t, from 0 in each episode
    ``episode_lengths``    ``(n_episodes,)``
    ``truncated``          ``(n_episodes,)``         whether a time limit ended the episode
    ``final_observations`` ``(n_truncated, ...)``    where each truncated episode stopped
    ====================== ========================= ==========================================================

    ``divisor`` is what the loss is divided by. It is fixed before the batch is collected. ``n_unused`` counts
    the steps that were played beside the batch, and left out.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        width = sum(get_flattened_obs_dim(space) for space in parts(observation_space).values())
        self.chunk_rows = int(np.clip(CHUNK_NUMBERS // width, 8, CHUNK_ROWS))
        # The model that owns the buffer supplies these two.
        self.estimate: Callable[[EpisodeBuffer], None]
        self.evaluate_log_probs: Callable[[EpisodeBuffer], np.ndarray]
        self.reset()

    def reset(self) -> None:
        spaces_by_key = parts(self.observation_space)
        self.observations: Observations = join({k: np.empty((0, *s.shape), s.dtype) for k, s in spaces_by_key.items()})
        self.final_observations: Observations = self.observations
        self.actions = np.empty((0, get_action_dim(self.action_space)))
        self.rewards = self.returns = self.values = self.advantages = np.empty(0)
        self.episode_lengths = self.timesteps = np.empty(0, int)
        self.truncated = np.empty(0, bool)
        self.divisor, self.n_unused = 1, 0

    def __len__(self) -> int:
        return len(self.rewards)

    size = __len__

    @property
    def episode_starts(self) -> np.ndarray:
        """``(n_steps,)``: whether each row is the first of its episode."""
        return self.timesteps == 0

    @property
    def last_rows(self) -> np.ndarray:
        """``(n_episodes,)``: the row of each episode's last step."""
        return self.episode_lengths.cumsum() - 1

    @property
    def log_probs(self) -> np.ndarray:
        """``(n_steps,)``: log π(a_t|s_t) under the model's present weights, computed when read."""
        return self.evaluate_log_probs(self)

    def steps(self, rows: slice | np.ndarray) -> tuple[Observations, np.ndarray]:
        """The observations and actions in these rows."""
        return take(self.observations, rows), self.actions[rows]

    def chunks(self, n_rows: int | None = None) -> list[slice]:
        """Split the rows into runs, so that an update's memory does not grow with the batch."""
        n_rows = len(self) if n_rows is None else n_rows
        starts = range(0, n_rows - (n_rows > 1), self.chunk_rows)  # BatchNorm cannot train on one left-over row
        return [slice(start, end) for start, end in zip(starts, [*starts[1:], n_rows], strict=False)]

    def sample_rows(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Up to ``n_rows`` different rows, and no more than one chunk."""
        n_rows = min(n_rows, self.chunk_rows)
        return np.arange(len(self)) if len(self) <= n_rows else rng.choice(len(self), n_rows, replace=False)

    def compute_returns_and_advantage(self, last_values: Any = None, dones: Any = None) -> None:
        """Fill ``returns``, ``values`` and ``advantages``. Whole episodes need neither of SB3's two arguments."""
        self.estimate(self)

    @contextmanager
    def following_edits(self) -> Iterator[None]:
        """Carry edits made in this block along the chain rewards → returns → advantages."""
        rewards, returns, advantages = self.rewards.copy(), self.returns.copy(), self.advantages.copy()
        yield
        for name in ("rewards", "returns", "advantages"):
            array = getattr(self, name)
            if np.shape(array) != rewards.shape or not np.isfinite(array).all():
                raise ValueError(f"A callback left rollout_buffer.{name} NaN, infinite or not of shape {rewards.shape}")
        edit = self.advantages - advantages
        if not np.array_equal(self.returns, returns):
            if not edit.any():
                self.advantages = advantages + (self.returns - returns)
        elif not np.array_equal(self.rewards, rewards):
            self.compute_returns_and_advantage()
            self.advantages = self.advantages + edit
