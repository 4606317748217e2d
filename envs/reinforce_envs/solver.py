"""Exact answers by dynamic programming, for any env with a transition table."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from reinforce_envs.table import Table

MAX_SWEEPS = 100_000


@dataclass(frozen=True)
class Solution:
    """
    :param policy: ``(n_states, n_actions)``, the probability of each action
    :param values: ``(n_states,)``, the expected return from each state, with the whole time limit ahead
    :param expected_return: The same from the start
    """

    policy: np.ndarray
    values: np.ndarray
    expected_return: float


def optimal_policy(env: gym.Env | Table, gamma: float = 1.0) -> Solution:
    """
    The best that an agent can do when it knows the state and the time left, by value iteration.

    Under a time limit the best action can change as time runs out. ``policy`` is the one for the first step,
    and takes the quickest of equally good actions.
    """
    table = _checked(env, gamma)
    states = np.arange(len(table.start))
    values, actions = np.zeros(len(states)), np.zeros(len(states), int)
    for _ in range(table.time_limit or MAX_SWEEPS):
        q = table.action_values(values, gamma)
        best = q.argmax(axis=1)
        previous, values = values, q[states, best]
        # Change action only for a gain: when waiting is free it ties with moving on, and would never arrive.
        rounding = 1e-13 * np.abs(values)
        actions = np.where(values > q[states, actions] + rounding, best, actions)
        if np.all(np.abs(values - previous) <= rounding):
            break
    else:
        if table.time_limit is None:
            raise ValueError("The best return does not converge: give the env a time limit, or use gamma below 1")
    return Solution(np.eye(table.rewards.shape[1])[actions], values, float(table.start @ values))


def policy_value(env: gym.Env | Table, policy: np.ndarray, gamma: float = 1.0) -> Solution:
    """
    The value of any policy.

    :param policy: Probabilities as ``(n_states, n_actions)``, or as ``(n_actions,)`` for all states alike
    """
    table = _checked(env, gamma)
    policy = np.asarray(policy, float)
    shape = table.rewards.shape
    if policy.shape not in (shape, shape[1:]) or (policy < 0).any() or not np.allclose(policy.sum(axis=-1), 1):
        raise ValueError(f"policy must hold probabilities that sum to 1 over the actions, as {shape} or {shape[1:]}")
    policy = np.broadcast_to(policy / policy.sum(axis=-1, keepdims=True), shape)
    chain, rewards = gamma * table.under(policy), (policy * table.rewards).sum(axis=1)
    if table.time_limit is None:
        values = sum_of_powers(chain, rewards)
    else:
        values = np.zeros(len(rewards))
        for _ in range(table.time_limit):
            values = rewards + chain @ values
    return Solution(policy, values, float(table.start @ values))


def sum_of_powers(chain: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Σ_t chain^t vector = (I − chain)⁻¹ vector, for a sparse ``chain``."""
    from scipy import sparse
    from scipy.sparse import csgraph, linalg

    # Solve only where the sum can be non-zero: a loop that pays nothing is worth 0, but makes I − chain singular.
    distance = csgraph.dijkstra(chain.T > 0, indices=np.flatnonzero(vector), min_only=True, unweighted=True)
    live = np.flatnonzero(np.isfinite(distance))
    system = sparse.csc_array(sparse.eye_array(len(live)) - chain[live][:, live])
    endless = ValueError("Some episodes never end under this policy: give the env a time limit, or use gamma below 1")
    try:
        solve = linalg.splu(system).solve
    except RuntimeError as error:
        raise endless from error
    if np.abs(solve(np.ones(len(live)))).max(initial=0) > 1e12:  # singular but for rounding
        raise endless
    total = np.zeros(len(vector))
    total[live] = solve(vector[live])
    return total


def _checked(env: gym.Env | Table, gamma: float) -> Table:
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be from 0 to 1, not {gamma!r}")
    return Table.of(env)
