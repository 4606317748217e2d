"""From the user's arguments, or from earlier batches, to the plan for the next one."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce import defaults
from sb3_reinforce.observations import by_key, zeros
from sb3_reinforce.rollout.buffer import EpisodeBuffer
from sb3_reinforce.rollout.collector import source_class
from sb3_reinforce.rollout.groups import Groups
from sb3_reinforce.rollout.plan import BatchPlan
from sb3_reinforce.rollout.source import Source


class Request(NamedTuple):
    """The model's arguments that shape a batch. A baseline says what it needs by its attributes."""

    n_steps: int | None
    n_episodes: int | None
    group_size: int | None
    baseline: object


class Progress(NamedTuple):
    steps: int
    total_steps: int
    episodes: int
    total_episodes: int | None  # where the budget is one of episodes

    @property
    def share_done(self) -> float:
        if self.total_episodes is not None:
            return self.episodes / self.total_episodes if self.total_episodes else 1.0
        return self.steps / self.total_steps if self.total_steps else 1.0

    @property
    def episodes_left(self) -> int | None:
        return max((self.total_episodes or 0) - self.episodes, 0) or None


def check_n_episodes(n_episodes: int | None, group_size: int | None, env: VecEnv) -> None:
    """Envs in lockstep all play. They take one seed for all, so each of them plays whole groups of its own."""
    n_playing = 1 if source_class(env).can_wait else env.num_envs
    if n_episodes is not None and n_episodes < n_playing:
        raise ValueError(f"These envs cannot wait, so n_episodes must be {n_playing} or more: one for each")
    if n_episodes is not None and group_size and n_episodes % (unit := group_size * n_playing):
        raise ValueError(f"n_episodes must be a multiple of {unit}, so that every group is whole, not {n_episodes}")


class Planner:
    """Plans the batches of one source."""

    def __init__(self, algorithm: defaults.Defaults, source: Source) -> None:
        self._algorithm, self._env, self._n_envs = algorithm, source.env, source.n_envs
        self._can_wait, self._together = source.can_wait, source.envs_together(source.env)
        row_bytes = sum(array.nbytes for array in by_key(zeros(source.space, 1)).values())
        self._most_steps = defaults.BATCH_BYTES / row_bytes
        self._last: defaults.LastBatch | None = None
        self._episodes_by_env, self._envs_differ = np.zeros(self._n_envs, int), False

    def plan(self, request: Request, progress: Progress, rng: np.random.Generator) -> BatchPlan | Groups:
        n_envs, n_episodes = self._n_envs, request.n_episodes
        if (greedy := getattr(request.baseline, "needs_greedy", False)) or request.group_size:
            size = request.group_size or 1
            return Groups.draw(self._count_groups(n_episodes, size), size, greedy, n_envs, rng)
        if n_episodes is None and getattr(request.baseline, "needs_other_episodes", False):
            n_episodes = max(defaults.OTHER_EPISODES, self._together)
        if request.n_steps is not None:
            return BatchPlan(n_envs, request.n_steps * n_envs, progress.episodes_left, request.n_steps)
        if n_episodes is not None:
            check_n_episodes(n_episodes, None, self._env)
            return BatchPlan(n_envs, n_episodes, n_episodes, turn=progress.episodes)
        plan = self._default_plan(progress)
        plan.may_sample = True
        return plan

    def _count_groups(self, n_episodes: int | None, size: int) -> int:
        if n_episodes is not None:
            check_n_episodes(n_episodes, size, self._env)
            return n_episodes // size
        if self._can_wait:
            return max(defaults.GROUPS, self._together // size)
        return self._n_envs * math.ceil(defaults.GROUPS / self._n_envs)

    def note(self, batch: EpisodeBuffer, n_played: int) -> None:
        n_rewards = np.count_nonzero(batch.rewards)
        steps_per_reward = len(batch) / n_rewards if n_rewards else math.inf
        self._episodes_by_env += np.bincount(batch.episode_envs, minlength=self._n_envs)
        if self._n_envs > 1 and not self._can_wait:
            self._envs_differ |= defaults.envs_differ(self._episodes_by_env)
        n_unused = 0 if self._envs_differ else n_played - len(batch)  # a larger batch would then waste no less
        self._last = defaults.LastBatch(len(batch) / len(batch.episode_envs), steps_per_reward, n_unused)

    def _default_plan(self, progress: Progress) -> BatchPlan:
        steps_done, budget, episodes_left = progress.steps, progress.total_steps, progress.episodes_left
        n_envs, together, last = self._n_envs, self._together, self._last
        aim = steps = min(defaults.batch_steps(self._algorithm, last, n_envs, steps_done, budget), self._most_steps)
        if episodes_left is None and steps_done < budget:
            steps = min(aim, max(budget - steps_done, self._algorithm.min_steps))

        # In a span of time, an env with short episodes starts more of them, and would count for more.
        if last is not None and together > 1 and (self._can_wait or self._envs_differ):
            playing = defaults.envs_playing(last, budget, self._most_steps) if self._can_wait else together
            n_episodes = math.ceil(max(steps / last.mean_length, min(playing, together)))
            n_episodes = n_episodes if n_episodes < together else round(n_episodes / together) * together
            divisor = n_episodes * last.mean_length  # in either plan, about the number of steps
            return BatchPlan(n_envs, divisor, min(n_episodes, episodes_left or n_episodes), turn=progress.episodes)
        if self._can_wait and n_envs > defaults.FIRST_EPISODES:
            episodes_left = min(defaults.FIRST_EPISODES, episodes_left or n_envs)
        divisor = n_envs * max(math.ceil(aim / n_envs), last.mean_length if last else 0)
        return BatchPlan(n_envs, divisor, episodes_left, math.ceil(steps / n_envs))


def warn_of_few_updates(n_updates: int, budget: int, steps: int, stopped: bool) -> None:
    """At the end of a ``learn`` that can hardly have learned. A small budget is taken to be meant."""
    if stopped and not n_updates:
        cause = "no update, because a callback stopped it before its first batch was complete"
        advice = "Let it run for longer, or make batches smaller with n_episodes."
    elif not stopped and budget >= defaults.TIMESTEPS and n_updates < defaults.FEW_UPDATES:
        cause = f"only {n_updates} update(s), because a batch of whole episodes took {steps // n_updates:,} steps"
        advice = f"Give it {defaults.ENOUGH_UPDATES * steps // n_updates:,} steps or more, or use fewer envs."
    else:
        return
    warnings.warn(f"learn made {cause}. {advice}", stacklevel=4)
