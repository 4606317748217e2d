"""The source for ``EpisodeWorkers``. On the tape, and to callbacks, its episodes look like those of one env."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor, VecTransposeImage

from sb3_reinforce import defaults
from sb3_reinforce.agents import Agent, NumpyAgent
from sb3_reinforce.observations import Observations, take, zeros
from sb3_reinforce.rollout.plan import BatchPlan
from sb3_reinforce.rollout.source import OnStep, Source
from sb3_reinforce.rollout.tape import TERMINATED, TRUNCATED, Tape
from sb3_reinforce.workers import shipping
from sb3_reinforce.workers.crew import parcel
from sb3_reinforce.workers.env import EpisodeWorkers
from sb3_reinforce.workers.player import Episode, Rules, Seeds
from sb3_reinforce.workers.remote import Parcel

THE_ENV = np.ones(1, bool)  # as a mask


class WorkerSource(Source):
    can_wait = True

    def __init__(self, env: VecEnv) -> None:
        inner = env
        self._monitors: list[VecMonitor] = []
        while isinstance(inner, VecEnvWrapper) and type(inner) in (VecTransposeImage, VecMonitor):  # we do their work
            self._monitors += [inner] if isinstance(inner, VecMonitor) else []
            inner = inner.venv
        if not isinstance(inner, EpisodeWorkers):
            raise ValueError(
                f"{type(inner).__name__} would see none of the steps that EpisodeWorkers plays. Wrap the env inside "
                "make_env, with Gymnasium's wrappers. Observations and rewards need no normalising here."
            )
        super().__init__(env)
        self._workers, self._observations = inner, zeros(self.space, 1)
        self._policy = parcel(b"")
        self._shipped_for: Agent | None = None
        self._mean_length, self._masked, self._has_warned = math.inf, False, False

    @classmethod
    def envs_together(cls, env: VecEnv) -> int:
        return defaults.WORKER_ENVS

    def use_masks(self, wanted: bool) -> None:
        self._masked = wanted

    def observations(self) -> Observations:
        return self._observations

    def abandon(self) -> None:
        self._workers.abandon()

    def play(self, agent: Agent, plans: Sequence[BatchPlan], tape: Tape, on_step: OnStep | None) -> bool:
        self.go_on, self.starts, log_probs = True, [], []
        for seeds, episode in self._episodes(agent, plans, with_infos=on_step is not None):
            rewards = episode.rewards.copy()
            if not self.go_on or (on_step is not None and not self._show(on_step, agent, episode, rewards)):
                return False
            self._record(episode, rewards, tape)
            tape.seeds.append(seeds.reset)
            log_probs.append(episode.log_probs)
        tape.log_probs, self._mean_length = np.concatenate(log_probs), tape.n_rows / len(log_probs)
        return True

    def _episodes(self, agent: Agent, plans: Sequence[BatchPlan], with_infos: bool) -> Iterator[tuple[Seeds, Episode]]:
        """
        The plans' episodes, in an order and from seeds that are fixed before any is played.

        Under ``n_steps`` their number is not. Workers then play about enough, and the plan admits them one by one, as
        it would on one env. Those that it does not admit are dropped unseen.
        """
        crew, plan, n_rows = self._workers.crew, plans[0], 0
        parcels = {"policy": self._structure(agent), "weights": parcel(shipping.pickled_weights(agent.policy))}
        keywords = tuple(key for monitor in self._monitors for key in monitor.info_keywords)
        rules = Rules(agent.greedy, self._masked, agent.sde_sample_freq, self.limits.max_steps, with_infos, keywords)
        rng = np.random.default_rng(agent.rng.integers(2**63))  # how much of this is used depends on the workers

        if plan.n_steps is None:
            seeds = _draw_seeds(rng, sum(each.n_episodes or 0 for each in plans))
            if plan.seeds is not None:
                resets = np.concatenate([each.seeds for each in plans if each.seeds is not None]).tolist()
                seeds = [Seeds(reset, drawn.actions) for reset, drawn in zip(resets, seeds, strict=True)]
            self._warn_if_idle(len(seeds), crew.size)
            yield from zip(seeds, crew.play(seeds, rules, parcels), strict=True)
            return
        plan.admit(THE_ENV, n_rows)
        while True:
            n_each = max(math.ceil((plan.n_steps - n_rows) / self._mean_length / crew.size), 1)
            seeds = _draw_seeds(rng, n_each * crew.size)
            for drawn, episode in zip(seeds, crew.play(seeds, rules, parcels), strict=True):
                yield drawn, episode
                n_rows += len(episode.rewards)
                self._mean_length = min(self._mean_length, n_rows)
                if not plan.admit(THE_ENV, n_rows).any():
                    return

    def _structure(self, agent: Agent) -> Parcel:
        """A callback may change any attribute, such as a temperature. Only a plain MLP has none that matters."""
        if agent is not self._shipped_for or not isinstance(agent, NumpyAgent):
            self._shipped_for, pickled = agent, shipping.pickled_structure(agent.policy)
            self._policy = self._policy if pickled == self._policy.pickled else parcel(pickled)
        return self._policy

    def _warn_if_idle(self, n_episodes: int, n_workers: int) -> None:
        if n_episodes < n_workers and not self._has_warned:
            warnings.warn(
                f"A batch of {n_episodes} episode(s) leaves some of the {n_workers} workers idle. To keep them busy, "
                f"pass n_episodes={defaults.EPISODES_PER_WORKER * n_workers}.",
                stacklevel=2,
            )
        self._has_warned = True  # a later batch may be small only because the budget ends

    def _show(self, on_step: OnStep, agent: Agent, episode: Episode, rewards: np.ndarray) -> bool:
        """Give callbacks the episode's steps, and keep their edits in ``rewards``. Return whether they saw them all."""
        actions, last = episode.actions.reshape(-1, *(agent.space.shape or ())), len(rewards) - 1
        clipped, dones = agent.for_env(actions), np.arange(len(rewards)) == last
        new_obs = take(episode.observations, slice(1))
        for t, info in enumerate(episode.infos):
            row, observations = slice(t, t + 1), new_obs
            new_obs = episode.final_observation if t == last else take(episode.observations, slice(t + 1, t + 2))
            step = {"actions": actions[row], "clipped_actions": clipped[row], "rewards": rewards[row]}
            step |= {"new_obs": new_obs, "dones": dones[row], "ended": dones[row], "counted": THE_ENV, "infos": [info]}  # type: ignore[dict-item]
            if episode.action_masks is not None:
                step["action_masks"] = episode.action_masks[row]
            self.go_on = on_step(observations, step, 1)
            rewards[row] = step["rewards"]
            if not self.go_on:
                return t == last
        return True

    def _record(self, episode: Episode, rewards: np.ndarray, tape: Tape) -> None:
        tape.add_choices(episode.observations, episode.actions)
        tape.end_episode(0, rewards, episode.rewards, TRUNCATED if episode.truncated else TERMINATED)
        tape.infos[tape.n_rows - 1] = episode.summary
        if episode.action_masks is not None:
            tape.masks.write(episode.action_masks)
        if episode.truncated:
            tape.final_observations.write(episode.final_observation)
        if "cut" in episode.summary:
            self.limits.warn_of_cut(len(rewards))
        for monitor in self._monitors:
            if monitor.results_writer is not None:
                row = {"r": episode.rewards.sum(), "l": len(rewards), "t": round(time.time() - monitor.t_start, 6)}
                monitor.results_writer.write_row(
                    row | {key: episode.summary.get(key, math.nan) for key in monitor.info_keywords}
                )
        self.starts.append(take(episode.observations, np.zeros(1, int)))
        self._observations = episode.final_observation


def _draw_seeds(rng: np.random.Generator, n_episodes: int) -> list[Seeds]:
    return [Seeds(*pair) for pair in (rng.random((n_episodes, 2)) * 2**31).astype(int).tolist()]
