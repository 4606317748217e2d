"""The formulas from rewards to advantages. Arrays are ``(n_steps,)``, with episodes laid end to end."""

import numpy as np
from scipy.linalg import blas

LONGEST_LOOP = 20_000  # beyond this many rows, a Python loop would slow the whole run


def discounted_returns(rewards: np.ndarray, episode_starts: np.ndarray, gamma: float) -> np.ndarray:
    """
    G_t = r_t + γ G_{t+1}, from the last step of each episode back to its first.

    >>> discounted_returns(np.array([1, 2, 3]), np.array([True, False, False]), gamma=0.1).round(9).tolist()
    [1.23, 2.3, 3.0]
    """
    if np.ndim(rewards) != 1 or np.shape(rewards) != np.shape(episode_starts):
        raise ValueError(f"Expected two (n_steps,) arrays, not {np.shape(rewards)} and {np.shape(episode_starts)}")
    if len(rewards) > LONGEST_LOOP:
        return _by_back_substitution(rewards, episode_starts, gamma)
    returns, following = [], 0.0
    for reward, is_start in zip(rewards[::-1].tolist(), episode_starts[::-1].tolist(), strict=True):
        following = reward + gamma * following
        returns.append(following)
        if is_start:  # the row before this one ends another episode, and nothing follows it
            following = 0.0
    return np.array(returns[::-1])


def _by_back_substitution(rewards: np.ndarray, episode_starts: np.ndarray, gamma: float) -> np.ndarray:
    """The same loop, run by BLAS: the equations G_t − γ G_{t+1} = r_t have one band above a diagonal of ones."""
    bands = np.ones((2, len(rewards)), order="F")
    bands[0] = np.where(episode_starts, 0.0, -gamma)
    return blas.dtbsv(1, bands, np.asarray(rewards, np.float64), diag=1)


def generalized_advantages(
    rewards: np.ndarray, values: np.ndarray, episode_starts: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """A_t = Σ_k (γλ)^k δ_{t+k}, with δ_t = r_t + γ V(s_{t+1}) − V(s_t) (Schulman et al., 2016)."""
    next_values = np.append(np.where(episode_starts[1:], 0.0, values[1:]), 0.0)
    return discounted_returns(rewards + gamma * next_values - values, episode_starts, gamma * gae_lambda)


def whiten(advantages: np.ndarray) -> np.ndarray:
    """(A − mean) / standard deviation. Advantages that differ by no more than rounding become zero."""
    std = advantages.std()
    if std <= 1e-6 * np.abs(advantages).max():
        return np.zeros(len(advantages))
    return (advantages - advantages.mean()) / std
