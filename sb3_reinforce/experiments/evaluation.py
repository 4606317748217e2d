"""Scoring a model: exactly where the env has a transition table, and otherwise by playing episodes."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

from reinforce_envs import Table, policy_value
from sb3_reinforce.agents.agent import State
from sb3_reinforce.analysis import action_probabilities
from sb3_reinforce.compat.signatures import parameters_of
from sb3_reinforce.experiments.envs import EnvMaker, seeded_globals
from sb3_reinforce.experiments.masking import MaskKeeper, offers_masks, random_action
from sb3_reinforce.observations import Observations

FINAL_EPISODES, CURVE_EPISODES = 50, 10
ENVS_AT_ONCE = 10  # a divisor of both
STATES_AT_ONCE = 4096
DIGITS = 10  # of an exact return, so that rounding does not break a tie between equally good policies

type Act = Callable[[Observations, State, np.ndarray], tuple[np.ndarray, State]]  # the third is episode_start


def episode_seeds(seed: int) -> tuple[list[int], list[int]]:
    """The reset seeds of a run's curve and of its final scores. They are hashed, so no two runs share episodes."""
    seeds = (np.random.SeedSequence(seed, spawn_key=[1]).generate_state(CURVE_EPISODES + FINAL_EPISODES) // 2).tolist()
    return seeds[:CURVE_EPISODES], seeds[CURVE_EPISODES:]


def play(act: Act, envs: Sequence[gym.Env], seeds: Sequence[int], horizon: int | None) -> tuple[np.ndarray, int]:
    """An episode in each env, side by side: their returns, and how many of them were cut at the ``horizon``."""
    space = envs[0].observation_space
    observations = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
    returns, playing = np.zeros(len(envs)), set(range(len(envs)))
    state, length = None, 0
    while playing and length != horizon:
        batch: Any = create_empty_array(space, len(envs))
        concatenate(space, observations, batch)
        actions, state = act(batch, state, np.full(len(envs), length == 0))
        for index in sorted(playing):
            observation, reward, terminated, truncated, _ = envs[index].step(actions[index])
            returns[index] += float(reward)
            if terminated or truncated:
                playing.remove(index)
            else:
                observations[index] = observation
        length += 1
    return returns, len(playing)


class Evaluator:
    """
    Scores one run's model on envs of its own.

    :param has_table: Whether the env's table gives exact returns. Policies with memory or masks are played anyway.
    """

    def __init__(self, model: BaseAlgorithm, maker: EnvMaker, seed: int, horizon: int | None, has_table: bool) -> None:
        self.model, self.horizon, self.seed = model, horizon, seed
        self.curve_seeds, self.final_seeds = episode_seeds(seed)
        self.n_cut = 0  # of the final scores' episodes

        def make() -> gym.Env:
            env = maker()
            return MaskKeeper(env) if getattr(model, "uses_masks", False) or offers_masks(env) else env

        self.envs = [env := make()]
        takes_masks = getattr(model, "uses_masks", "action_masks" in parameters_of(model.predict))
        self._masked = takes_masks and env.has_wrapper_attr("action_masks")
        self.ignores_masks = offers_masks(env) and not takes_masks
        self._last_exact: dict[bytes, float] = {}  # by the greedy policy, which often stays the same
        self.table = None
        if has_table and not isinstance(env, MaskKeeper):
            table = Table.of(gym.wrappers.TimeLimit(env, horizon) if horizon else env)
            if self._predict(table.observations[:1], None, np.ones(1, bool))[1] is None:
                self.table = table
        if self.table is None:
            self.envs += [make() for _ in range(ENVS_AT_ONCE - len(self.envs))]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def curve_point(self) -> float:
        """The greedy return, on the same episodes every time, so that only the policy moves the curve."""
        if self.table is not None:
            policy = self._greedy_policy(self.table)
            if (key := policy.tobytes()) not in self._last_exact:
                self._last_exact = {key: self._exact(self.table, policy)}
            return self._last_exact[key]
        return self._played(self._predict, self.curve_seeds)[0]

    def final(self, deterministic: bool) -> float:
        if self.table is not None and deterministic:
            return self.curve_point()
        if self.table is not None and self.knows_probabilities:
            return self._exact(self.table, action_probabilities(self.model, self.envs[0]))  # type: ignore[arg-type]
        score, n_cut = self._played(partial(self._predict, deterministic=deterministic), self.final_seeds)
        self.n_cut += n_cut
        return score

    @property
    def knows_probabilities(self) -> bool:
        """Whether ``sb3_reinforce.analysis`` can read what the model does in every state."""
        readable = isinstance(self.model, OnPolicyAlgorithm) and isinstance(self.model.policy, ActorCriticPolicy)
        plain_predict = type(self.model).predict.__module__.startswith(("stable_baselines3.", "sb3_reinforce."))
        return self.table is not None and readable and plain_predict

    def random_return(self) -> float | None:
        """What uniformly random actions earn, which is 0 on the scale that several envs share."""
        if self.table is not None:
            return self._exact(self.table, np.full(self.table.rewards.shape, 1 / self.table.rewards.shape[1]))
        space = deepcopy(self.envs[0].action_space)
        space.seed(self.seed)

        draw = partial(random_action, space)
        try:
            return self._played(lambda *_: (np.array(list(map(draw, self.envs))), None), self.final_seeds)[0]
        except Exception:  # an env may forbid some actions, which must not cost the trained run
            return None

    def _predict(
        self, observations: Observations, state: State, episode_start: np.ndarray, deterministic: bool = True
    ) -> tuple[np.ndarray, State]:
        if normalizer := self.model.get_vec_normalize_env():
            observations = normalizer.normalize_obs(observations)
        masks = {}
        if self._masked:
            masks["action_masks"] = np.array([env.get_wrapper_attr("action_masks")() for env in self.envs])
        return self.model.predict(observations, state, episode_start, deterministic, **masks)

    def _played(self, act: Act, seeds: list[int]) -> tuple[float, int]:
        width = len(self.envs)
        with seeded_globals(seeds[0]):
            rounds = [play(act, self.envs, seeds[at : at + width], self.horizon) for at in range(0, len(seeds), width)]
        score = float(np.mean([returns for returns, _ in rounds]))
        if not np.isfinite(score):
            raise ValueError(f"The evaluation return is {score} at step {self.model.num_timesteps}")
        return score, sum(n_cut for _, n_cut in rounds)

    def _greedy_policy(self, table: Table) -> np.ndarray:
        parts = np.array_split(table.observations, -(-len(table.observations) // STATES_AT_ONCE))
        actions = np.concatenate([self._predict(part, None, np.ones(len(part), bool))[0] for part in parts])
        return np.eye(table.rewards.shape[1])[actions]

    @staticmethod
    def _exact(table: Table, policy: np.ndarray) -> float:
        return float(f"{policy_value(table, policy).expected_return:.{DIGITS}g}")
