"""What a comparison finds out about an env before any training, by reading its table and by playing it at random."""

import math
from collections.abc import Generator
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from scipy import sparse
from scipy.sparse import csgraph

from reinforce_envs import GridWorld, Table, optimal_policy
from reinforce_envs.maps import GOAL
from sb3_reinforce.experiments.envs import EnvMaker, seeded_globals
from sb3_reinforce.experiments.masking import MaskKeeper, offers_masks, random_action
from sb3_reinforce.experiments.sources import digest
from sb3_reinforce.rollout.vector_env import layers

DEFAULT_HORIZON = 10_000  # where evaluation cuts an episode in an env that declares no limit
LONGEST_PROBE = 200_000  # steps spent waiting for such an env to end an episode itself
SAMPLE_STEPS = 100
PROBE_SEED = 2**31 - 1  # far from the seeds that runs use


@dataclass(frozen=True)
class Facts:
    """
    :param horizon: The step at which evaluation cuts an episode, or ``None`` where the env has a limit of its own
    :param threshold: The env's own threshold for being solved, or else within 5% of ``best``
    :param best: The best expected return, where the env has a table that gives exact returns
    :param out_of_reach: Why no policy can reach the goal, if none can
    :param behaviour: A digest of some seeded random play, where that repeats. It shows changes that the env's code
        does not, such as those in a file that it reads.
    """

    horizon: int | None
    threshold: float | None
    best: float | None
    out_of_reach: str | None
    behaviour: str | None


class Step(NamedTuple):
    observation: np.ndarray  # flattened
    reward: float
    length: int  # of the episode so far
    terminated: bool
    truncated: bool


def probe(maker: EnvMaker, steps: int, longest_cap: int) -> Facts:
    """
    :param steps: The budget of a run
    :param longest_cap: The longest ``max_episode_steps`` that any of the algorithms trains with
    """
    with maker() as env, maker() as twin:
        for layer in layers(env):
            if isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward):
                raise ValueError(
                    f"{type(layer).__name__} keeps statistics that evaluation and the saved model would not share. "
                    "Give the algorithms the setting normalize=True instead."
                )
        sample, again = (list(_random_play(one, SAMPLE_STEPS)) for one in (env, twin))
        horizon = None if _has_limit(env) else max(_horizon(env, min(steps, LONGEST_PROBE)), longest_cap)
        table = _trusted_table(wrappers.TimeLimit(env, horizon) if horizon else env, sample)
        best = None if table is None else optimal_policy(table).expected_return
        out_of_reach = None if table is None else _out_of_reach(env, table)

    threshold = maker.spec.reward_threshold
    if any(isinstance(layer, gym.RewardWrapper) for layer in layers(env)):
        threshold = None  # it is for the env's own rewards
    if threshold is None and best is not None:
        threshold = _near(best)
    behaviour = _digest(sample, best) if sample and _digest(sample, best) == _digest(again, best) else None
    threshold = None if out_of_reach or threshold is None else float(threshold)
    return Facts(horizon, threshold, best, out_of_reach, behaviour)


def _near(best: float) -> float:
    """
    5% below the best return. A folder takes more runs only if their threshold equals its own, so this is rounded: to
    the six decimals that saved folders hold, or to four digits where that would leave too little of a tiny return.
    """
    threshold = best - 0.05 * abs(best)
    return round(threshold, 6) if abs(threshold) >= 1e-3 else float(f"{threshold:.4g}")


def _has_limit(env: gym.Env) -> bool:
    atari_limit = env.unwrapped.spec and env.unwrapped.spec.kwargs.get("max_num_frames_per_episode")
    return bool(atari_limit) or any(isinstance(layer, wrappers.TimeLimit) for layer in layers(env))


def _random_play(env: gym.Env, n_steps: int) -> Generator[Step]:
    """Seeded steps, up to any error. An env may forbid some actions, and if it is broken its runs will say how."""
    actions, length = deepcopy(env.action_space), 0
    actions.seed(PROBE_SEED)
    env = MaskKeeper(env) if offers_masks(env) else env
    with seeded_globals(PROBE_SEED), suppress(Exception):
        env.reset(seed=PROBE_SEED)
        for _ in range(n_steps):
            observation, reward, terminated, truncated, _ = env.step(random_action(actions, env))
            length += 1
            yield Step(_numbers(observation), float(reward), length, bool(terminated), bool(truncated))
            if terminated or truncated:
                env.reset()
                length = 0


def _numbers(observation: object) -> np.ndarray:
    parts = tuple(observation.values()) if isinstance(observation, dict) else observation
    return np.concatenate(list(map(_numbers, parts))) if isinstance(parts, tuple) else np.array(parts, float).ravel()


def _digest(sample: list[Step], best: float | None) -> str:
    """Of four significant digits, so that another machine's rounding seldom shows."""
    numbers = [best or 0]
    for observation, *rest in sample:
        numbers += [observation @ np.linspace(1, 2, len(observation)), *rest]
    return digest(" ".join(f"{number:.3e}" for number in numbers).encode())


def _horizon(env: gym.Env, n_steps: int) -> int:
    """Room for twice a random episode, if the env ends that itself."""
    with closing(_random_play(env, n_steps)) as steps:
        length = next((step.length for step in steps if step.terminated or step.truncated), 0)
    return DEFAULT_HORIZON * max(math.ceil(2 * length / DEFAULT_HORIZON), 1)


def _trusted_table(env: gym.Env, sample: list[Step]) -> Table | None:
    """The env's table, unless there is a sign that playing the env would give other returns."""
    ancestors = [owner for owner in type(env.unwrapped).__mro__ if owner is not gym.Env]
    if any(sum(method in vars(owner) for owner in ancestors) > 1 for method in ("step", "reset")):
        return None  # a subclass that changes the rules inherits a table of the old ones
    try:
        table = Table.of(env)
    except ValueError, LookupError, TypeError:  # no table, or an attribute P that is something else
        return None
    space = env.observation_space
    if isinstance(space, spaces.Dict) or table.observations.shape[1:] != space.shape:
        return None
    rows = table.observations.reshape(len(table.observations), -1)
    seen = {step.observation.tobytes(): step.observation for step in sample}.values()
    if not all((rows == flat).all(axis=1).any() for flat in seen):
        return None
    return None if any(step.truncated and step.length != table.time_limit for step in sample) else table


def _out_of_reach(env: gym.Env, table: Table) -> str | None:
    """The goal is a gridworld's G, or elsewhere the end that pays most."""
    task = env.unwrapped
    moves = [
        (state, to, reward, ends)
        for state in range(len(table.start))
        for action in range(table.rewards.shape[1])
        for chance, to, reward, ends in task.P[state][action]  # type: ignore[attr-defined]
        if chance > 0 and to != state
    ]
    source, target, reward, ends = np.array(moves, float).reshape(-1, 4).T
    if isinstance(task, GridWorld):
        goals = np.flatnonzero(task.grid == GOAL)
    else:
        goals = target[(ends == 1) & (reward == reward[ends == 1].max(initial=-np.inf))].astype(int)
    if not len(goals):
        return None
    on = (ends == 0) | np.isin(target, goals)
    graph = sparse.csr_array((np.ones(on.sum()), np.array([source[on], target[on]], np.int32)), (len(table.start),) * 2)
    distance = csgraph.dijkstra(graph, indices=np.flatnonzero(table.start), min_only=True, unweighted=True)[goals].min()
    if np.isinf(distance):
        return "The goal is out of reach: no path leads to it."
    if distance > (table.time_limit or np.inf):
        return (
            f"The goal is out of reach: it is {distance:,.0f} steps away, and the time limit is {table.time_limit:,}. "
            "Raise that with --env-kwargs max_episode_steps=N."
        )
    return None
