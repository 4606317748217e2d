"""A task's transition table as arrays."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

# These leave the table true. Monitor is named, because this package does not import SB3.
HARMLESS_WRAPPERS = {
    "HumanRendering",
    "Monitor",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
}

# What these show depends on more than the observation that they are given.
STATEFUL_WRAPPERS = (
    wrappers.AddRenderObservation,
    wrappers.DelayObservation,
    wrappers.NormalizeObservation,
    wrappers.TimeAwareObservation,
)


@dataclass(frozen=True)
class Table:
    """
    :param transitions: Sparse ``(n_states * n_actions, n_states)``: the chance of going on from each next state.
        What a row lacks of 1 is the chance of terminating.
    :param rewards: ``(n_states, n_actions)``, the expected reward
    :param start: ``(n_states,)``, the chance of starting in each state
    :param observations: ``(n_states, ...)``, what the agent sees in each state
    :param time_limit: The most steps in an episode, or ``None``
    :param masks: ``(n_states, n_actions)``, the allowed actions, where the env has Taxi's ``action_mask(state)``
    """

    transitions: Any
    rewards: np.ndarray
    start: np.ndarray
    observations: np.ndarray
    time_limit: int | None
    masks: np.ndarray | None = None

    @classmethod
    def of(cls, env: gym.Env | Table) -> Table:
        """Read an env that has ``P`` and ``initial_state_distrib``, through its time limit and observation wrappers."""
        from scipy import sparse

        if isinstance(env, Table):
            return env
        task: Any = env.unwrapped
        if not (hasattr(task, "P") and hasattr(task, "initial_state_distrib")):
            raise ValueError(
                f"{type(task).__name__} has no transition table: exact answers need `P` and `initial_state_distrib`, "
                "as GridWorld, ShortCorridor and Gymnasium's toy-text envs have"
            )
        if getattr(task, "fickle_passenger", False):
            raise ValueError("Taxi's table leaves out fickle_passenger, so it gives no exact answers with that option")
        n_states, n_actions = len(task.P), int(task.action_space.n)
        outcomes = [task.P[state][action] for state in range(n_states) for action in range(n_actions)]
        rows = np.repeat(np.arange(len(outcomes)), [len(row) for row in outcomes])
        chance, to, reward, terminated = np.array([outcome for row in outcomes for outcome in row], float).T
        transitions = sparse.csr_array((chance * (1 - terminated), (rows, to.astype(int))), (len(outcomes), n_states))
        rewards = np.bincount(rows, chance * reward).reshape(n_states, n_actions)
        start, masks = np.asarray(task.initial_state_distrib, float), None
        if callable(getattr(task, "action_mask", None)):
            masks = np.array([task.action_mask(state) for state in range(n_states)], bool)
            masks[~masks.any(axis=1)] = True  # a final state may allow nothing
        return cls(transitions, rewards, start, *_seen_through(env, n_states), masks)

    def action_values(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Q(s, a) = r(s, a) + γ Σ P(s'|s, a) V(s')"""
        return self.rewards + gamma * (self.transitions @ values).reshape(self.rewards.shape)

    def under(self, policy: np.ndarray) -> Any:
        """Sparse ``(n_states, n_states)``: the chance of going on from each next state, when ``policy`` acts."""
        from scipy import sparse

        pairs = np.arange(policy.size)
        return sparse.csr_array((policy.ravel(), (pairs // policy.shape[1], pairs))) @ self.transitions


def _seen_through(env: gym.Env, n_states: int) -> tuple[np.ndarray, int | None]:
    """Each state's observation, and the time limit, outside all of the env's wrappers."""
    if not isinstance(env, gym.Wrapper):
        return getattr(env, "observations", np.arange(n_states)), None
    observations, limit = _seen_through(env.env, n_states)
    if isinstance(env, wrappers.TimeLimit):
        return observations, min(env._max_episode_steps, limit or env._max_episode_steps)
    if isinstance(env, gym.ObservationWrapper) and not isinstance(env, STATEFUL_WRAPPERS):
        return np.array([env.observation(observation) for observation in observations]), limit
    if type(env).__name__ not in HARMLESS_WRAPPERS:
        raise ValueError(f"The transition table does not describe the env inside {type(env).__name__}: remove that")
    return observations, limit
