"""Between a model and its source of episodes: fills the buffer, and keeps the model's counts and statistics."""

import time
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.agents import Agent
from sb3_reinforce.compat.callbacks import StepReporter
from sb3_reinforce.observations import Observations
from sb3_reinforce.rollout.buffer import EpisodeBuffer
from sb3_reinforce.rollout.groups import Groups, check_starts, group_of_each_episode
from sb3_reinforce.rollout.lockstep import LockstepSource, NextStepSource
from sb3_reinforce.rollout.plan import BatchPlan
from sb3_reinforce.rollout.source import Source
from sb3_reinforce.rollout.tape import Tape
from sb3_reinforce.rollout.waiting import WaitingSource
from sb3_reinforce.workers.env import EpisodeWorkers
from sb3_reinforce.workers.source import WorkerSource

type Played = tuple[Tape, np.ndarray]  # the tape, and its row for each of the buffer's


def source_class(env: VecEnv) -> type[Source]:
    if isinstance(env.unwrapped, EpisodeWorkers):
        return WorkerSource
    if WaitingSource.suits(env):
        return WaitingSource
    return NextStepSource if getattr(env.unwrapped, "next_step_mode", False) else LockstepSource


class Collector:
    """One rollout. It leaves the buffer empty if the callback stops it before it is complete."""

    def __init__(self, model: BaseAlgorithm, source: Source, agent: Agent, callback: BaseCallback | None) -> None:
        self._model, self._source, self._agent, self._first_step = model, source, agent, model.num_timesteps
        self._reporter = None if callback is None else StepReporter(callback, agent, source.env)
        self._waves: list[np.ndarray] = []
        self._starts: list[Observations] = []

    def collect(self, plan: BatchPlan | Groups, buffer: EpisodeBuffer) -> None:
        played = self._play([plan], buffer) if isinstance(plan, BatchPlan) else self._play_groups(plan, buffer)
        if played is not None:
            model, n_played = self._model, self._model.num_timesteps - self._first_step
            _log_episodes(model, self._source, *played, buffer, self._agent.rng)
            model.logger.record_mean("rollout/unused_fraction", 1 - len(buffer) / n_played)
            model.logger.record_mean("rollout/truncated_fraction", buffer.truncated.sum() / len(buffer.truncated))
            model.logger.record("time/episodes", model._episode_num)

    def _play(self, plans: list[BatchPlan], buffer: EpisodeBuffer, greedy: bool = False) -> Played | None:
        """Play one plan after another into the buffer."""
        model, source, agent = self._model, self._source, self._agent
        tape = Tape(source.space, source.n_envs, model.num_timesteps)
        agent.begin_rollout(source.n_envs, greedy)
        try:
            if not source.play(agent, plans, tape, self._on_step if self._reporter else None):
                return None
        finally:
            model.num_timesteps = max(model.num_timesteps, tape.first_step + tape.n_rows)
        model._last_obs = source.observations()
        buffer.divisor, buffer.may_sample = sum(plan.divisor for plan in plans), plans[0].may_sample
        return tape, tape.unload(buffer, agent.dtype)

    def _play_groups(self, groups: Groups, buffer: EpisodeBuffer) -> Played | None:
        if (wrapper := self._source.normalizer) and wrapper.norm_reward and wrapper.training:
            raise ValueError(
                "VecNormalize would give the episodes of a group different scales of reward. Pass norm_reward=False: "
                "these algorithms do not depend on that scale."
            )
        greedy = EpisodeBuffer(buffer.observation_space, buffer.action_space) if groups.with_greedy else None
        if greedy is not None and not (self._play_waves(groups, greedy, greedy=True) and self._source.go_on):
            return None
        if played := self._play_waves(groups, buffer, greedy=False):
            check_starts(self._waves, self._starts)
            buffer.greedy = greedy
        return played

    def _play_waves(self, groups: Groups, buffer: EpisodeBuffer, greedy: bool) -> Played | None:
        """Each group's sampled episodes, or else its greedy one."""
        n_envs = self._source.n_envs
        waves = list(groups.waves(n_envs, 1 if greedy else groups.size))
        plans = [BatchPlan(n_envs, len(wave), len(wave), seeds=groups.seeds[wave]) for wave in waves]
        if played := self._play(plans, buffer, greedy):
            buffer.episode_groups = group_of_each_episode(waves)
            buffer.episode_seeds = groups.seeds[buffer.episode_groups]
            self._waves += waves
            self._starts += self._source.starts
        return played

    def _on_step(self, observations: Observations, step: dict[str, Any], n_played: int) -> bool:
        assert self._reporter is not None
        model, shown = self._model, step
        model.num_timesteps, model._last_obs = model.num_timesteps + n_played, observations
        if self._agent.greedy:  # these steps enter no gradient
            shown = step | dict.fromkeys(["counted", "ended"], np.zeros(self._source.n_envs, bool))
        go_on = self._reporter.report(observations, shown, n_played)
        model._last_episode_starts, step["rewards"] = step["dones"], shown["rewards"]
        return go_on


def _log_episodes(
    model: BaseAlgorithm, source: Source, tape: Tape, rows: np.ndarray, buffer: EpisodeBuffer, rng: np.random.Generator
) -> None:
    """Feed ``rollout/ep_rew_mean``: with the ``Monitor``'s figures where there is one, else with the raw rewards."""
    assert model.ep_info_buffer is not None and model.ep_success_buffer is not None
    lengths, room = buffer.episode_lengths, model.ep_info_buffer.maxlen or 0
    chosen = np.arange(len(lengths))[-room:]
    if source.n_envs > 1:  # a window that is too small for them all gets a fair sample
        chosen = rng.choice(len(lengths), len(chosen), replace=False)
    seconds = round((time.time_ns() - model.start_time) / 1e9, 6)
    for end, length in zip(buffer.last_rows[chosen].tolist(), lengths[chosen].tolist(), strict=True):
        info = tape.infos.get(rows.item(end), {})
        own_rows = rows[end + 1 - length : end + 1]
        if (episode := info.get("episode")) is not None:
            while model.ep_info_buffer and "piece" in model.ep_info_buffer[-1]:  # the whole replaces its pieces
                model.ep_info_buffer.pop()
            if abs(episode["r"]) < 1e-2:  # a Monitor rounds to six decimals, which leaves little of a tiny return
                total = float(tape.raw_rewards()[own_rows].sum())
                episode = episode | {"r": total} if round(total, 6) == episode["r"] else episode
            model.ep_info_buffer.append(episode)
        elif "cut" in info or not source.monitored:  # a Monitor is silent when only an Atari life has ended
            total = float(tape.raw_rewards()[own_rows].sum())
            piece = {"piece": True} if "cut" in info and not source.limits.max_steps else {}
            model.ep_info_buffer.append({"r": total, "l": length, "t": seconds} | piece)
        if info.get("is_success") is not None:
            model.ep_success_buffer.append(info["is_success"])
    model._episode_num += len(lengths)
