"""Playing episodes in a worker. Each depends only on the weights and its two seeds, and so not on who plays it."""

import gc
import random
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecTransposeImage

from sb3_reinforce import defaults
from sb3_reinforce.agents import make_agent
from sb3_reinforce.compat.threads import few_threads
from sb3_reinforce.observations import Observations
from sb3_reinforce.rollout.buffer import EpisodeBuffer
from sb3_reinforce.rollout.infos import Info
from sb3_reinforce.rollout.plan import BatchPlan
from sb3_reinforce.rollout.probes import declared_time_limit
from sb3_reinforce.rollout.tape import Tape
from sb3_reinforce.rollout.vector_env import layers
from sb3_reinforce.rollout.waiting import WaitingSource
from sb3_reinforce.workers.shipping import set_weights


class Seeds(NamedTuple):
    reset: int
    actions: int


class Rules(NamedTuple):
    """How all the episodes of a batch are played."""

    greedy: bool
    masked: bool
    sde_sample_freq: int
    max_episode_steps: int  # or 0
    with_infos: bool
    info_keywords: tuple[str, ...]  # what to add to the summary from the last info


class Job(NamedTuple):
    seeds: list[Seeds]
    rules: Rules


class Episode(NamedTuple):
    """The arrays are as in the buffer."""

    observations: Observations
    actions: np.ndarray
    action_masks: np.ndarray | None
    log_probs: np.ndarray
    rewards: np.ndarray
    truncated: bool
    final_observation: Observations  # as a batch of one
    summary: Info  # for the episode log
    infos: list[Info]  # of each step, if the rules ask for them
    seconds: float


class SeededSource(WaitingSource):
    """Every episode starts from a seed, so the reset that follows an episode's end would be wasted."""

    def _reset_one(self, env: int, ended_itself: bool, seed: int | None = None) -> None:
        if seed is not None:
            super()._reset_one(env, ended_itself=True, seed=seed)

    def _reset(self) -> None:
        pass

    @property
    def last_info(self) -> Info:
        return self._infos[0]


def monitored(make_env: Callable[[], gym.Env]) -> gym.Env:
    env = make_env()
    if not isinstance(env, gym.Env):
        raise ValueError(f"make_env must return one Gymnasium env, not a {type(env).__name__}")
    if any(isinstance(layer, Monitor) and layer.results_writer for layer in layers(env)):
        env.close()
        raise ValueError(
            "The workers' Monitors would overwrite each other's file. Leave it out of make_env, and train on "
            "VecMonitor(EpisodeWorkers(...), filename)."
        )
    return env if is_wrapped(env, Monitor) else Monitor(env)


class Player:
    """:param spec: The env's entry in the registry. A worker never ran the script that may have put it there."""

    def __init__(self, make_env: Callable[[], gym.Env], spec: EnvSpec | None) -> None:
        self._make_env, self._spec = make_env, spec
        self._env: DummyVecEnv | None = None
        self._set_up_for: tuple[object, ...] = ()
        self._weights: list[np.ndarray] = []
        self.whereabouts = ""  # to go before a traceback

    def play(
        self, job: Job | None, policy: ActorCriticPolicy | None = None, weights: list[np.ndarray] | None = None
    ) -> Iterator[Episode]:
        """With no job, only make the env."""
        if self._env is None:
            if self._spec is not None:
                gym.registry.setdefault(self._spec.id, self._spec)
            with warnings.catch_warnings():  # making the env may import a module that registers it as well
                warnings.filterwarnings("ignore", ".*Overriding environment")
                self._env = DummyVecEnv([lambda: monitored(self._make_env)])
            inner = self._env.envs[0].unwrapped
            spaces = self._env.action_space, inner.action_space, inner.observation_space
            self._spaces = list({id(space): space for space in spaces}.values())
            gc.freeze()  # loky collects garbage every second, and going through all of torch's objects is slow
        if job is None or policy is None or weights is None:
            return
        if self._set_up_for != (needs := (policy, job.rules.masked, job.rules.sde_sample_freq)):
            self._set_up(self._env, policy, job.rules)
            self._set_up_for, self._weights = needs, []
        if weights is not self._weights:
            set_weights(policy, weights)
            self._weights = weights
        with few_threads(torch_too=True):  # sums come out alike only on the same number of threads
            for seeds in job.seeds:
                yield self._episode(seeds, job.rules)

    def _set_up(self, env: VecEnv, policy: ActorCriticPolicy, rules: Rules) -> None:
        self._agent = make_agent(policy, sde_sample_freq=rules.sde_sample_freq, masked=rules.masked)
        self._source = SeededSource(
            env if env.observation_space == policy.observation_space else VecTransposeImage(env)
        )
        self._source.use_masks(rules.masked)
        self._source.limits.has_warned = True  # the model's own process does that
        self._longest = max(declared_time_limit(env) + 1, defaults.LONGEST_ON_WORKERS)
        self._buffer = EpisodeBuffer(env.observation_space, env.action_space)

    def _episode(self, seeds: Seeds, rules: Rules) -> Episode:
        source, agent, buffer, start = self._source, self._agent, self._buffer, time.perf_counter()
        infos: list[Info] = []

        def keep_info(_: Observations, step: dict[str, Any], n_played: int) -> bool:
            infos.append(step["infos"][0])
            return True

        random.seed(seeds.reset)  # for envs that do not draw from their own generator
        np.random.seed(seeds.reset)
        for offset, space in enumerate(self._spaces, start=1):
            space.seed(seeds.reset + offset)
        th.default_generator.manual_seed(seeds.actions)
        agent.use_rng(np.random.default_rng(seeds.actions))
        agent.begin_rollout(1, rules.greedy)
        source.limits.choose(rules.max_episode_steps or self._longest)
        tape, plan = Tape(source.space, 1, 0), BatchPlan(1, 1, 1, seeds=np.array([seeds.reset]))
        self.whereabouts = f"In the episode that began with reset(seed={seeds.reset}):\n"
        source.play(agent, [plan], tape, keep_info if rules.with_infos else None)
        tape.unload(buffer, agent.dtype)
        summary = tape.infos[len(buffer) - 1]
        summary |= {key: source.last_info[key] for key in rules.info_keywords if key in source.last_info}
        if "cut" in summary and not rules.max_episode_steps:
            raise ValueError(
                f"Workers play whole episodes, and one has not ended after {len(buffer):,} steps. Wrap the env in "
                "gymnasium.wrappers.TimeLimit, or give the algorithm max_episode_steps."
            )
        steps = buffer.observations, buffer.actions, buffer.action_masks, buffer.log_probs, buffer.rewards
        ending = bool(buffer.truncated[0]), source.observations(), summary
        return Episode(*steps, *ending, infos, time.perf_counter() - start)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
