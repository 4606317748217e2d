"""A batch of whole episodes."""

from collections.abc import Callable
from contextvars import ContextVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim

from sb3_reinforce.observations import zeros

# While callbacks run in `on_rollout_end`, the model's `compute_advantages`.
estimator: ContextVar[Callable[[EpisodeBuffer], None]] = ContextVar("estimator")


class EpisodeBuffer:
    """
    Flat arrays with one row per step. Each episode is whole and its rows are adjacent.

    ====================== ========================= ==========================================================
    ``observations``       ``(n_steps, *obs_shape)`` s_t in the space's dtype, or a dict of such arrays
    ``actions``            ``(n_steps, action_dim)`` a_t as sampled, before any clipping
    ``action_masks``       ``(n_steps, n_options)``  which actions were allowed, or ``None``
    ``log_probs``          ``(n_steps,)``            log π(a_t|s_t) under the policy that acted
    ``rewards``            ``(n_steps,)``            r_t, the reward for a_t
    ``returns``            ``(n_steps,)``            G_t
    ``values``             ``(n_steps,)``            the baseline b_t
    ``advantages``         ``(n_steps,)``            A_t = G_t − b_t
    ``timesteps``          ``(n_steps,)``            t, from 0 in each episode
    ``episode_lengths``    ``(n_episodes,)``
    ``episode_envs``       ``(n_episodes,)``         which env played each episode
    ``episode_groups``     ``(n_episodes,)``         each episode's group, which without groups is its own
    ``episode_seeds``      ``(n_episodes,)``         the seed that we gave its reset, or −1
    ``truncated``          ``(n_episodes,)``         whether a time limit ended the episode
    ``final_observations`` ``(n_truncated, ...)``    where each truncated episode stopped
    ====================== ========================= ==========================================================

    ``divisor`` is what the loss is divided by. It is fixed before the batch is played. ``may_sample`` says that
    the user did not choose the batch's size, so its gradient may come from a sample of the rows. For a baseline that
    asks for it, ``greedy`` is another buffer, with a greedy episode from each group's start. Until the update is
    over, ``features`` may hold what a shared CNN made of each observation. The update leaves in ``entropy`` the mean
    entropy of the policy that played the batch.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.reset()

    def reset(self) -> None:
        self.observations = self.final_observations = zeros(self.observation_space, 0)
        self.actions: np.ndarray = np.empty((0, get_action_dim(self.action_space)))
        self.log_probs = self.rewards = self.returns = self.values = self.advantages = np.empty(0)
        self.episode_lengths = self.episode_envs = self.timesteps = np.empty(0, int)
        self.episode_groups = self.episode_seeds = np.empty(0, int)
        self.action_masks: np.ndarray | None = None
        self.features: np.ndarray | None = None
        self.greedy: EpisodeBuffer | None = None
        self.truncated = np.empty(0, bool)
        self.divisor, self.may_sample = 1.0, False
        self.entropy = 0.0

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

    def check_column(self, name: str) -> None:
        """For what a hook has filled in, where ``(n, 1)`` in place of ``(n,)`` would broadcast silently."""
        if (shape := np.shape(getattr(self, name))) != (len(self),):
            raise ValueError(
                f"After compute_{name}, batch.{name} must have one number for each of the {len(self)} rows, but its "
                f"shape is {shape}"
            )

    def compute_returns_and_advantage(self, last_values: object = None, dones: object = None) -> None:
        """For callbacks that have edited the rewards. Whole episodes need neither of SB3's two arguments."""
        if (estimate := estimator.get(None)) is None:
            raise ValueError("Outside on_rollout_end, call model.compute_advantages(rollout_buffer) instead")
        estimate(self)
