"""The part of the three algorithms that runs the loop: collect whole episodes, update, log."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import ClassVar, Literal, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.arguments import check_values
from sb3_reinforce.base import BaseReinforce
from sb3_reinforce.callbacks import EpisodeProgressBar
from sb3_reinforce.rollout import EpisodeBuffer
from sb3_reinforce.rollout.batch_size import BatchPlan, default_n_steps
from sb3_reinforce.rollout.callback_locals import CallbackLocals
from sb3_reinforce.rollout.collector import Collector
from sb3_reinforce.rollout.networks import unvalidated
from sb3_reinforce.rollout.normalizer import NormalizingExtractor
from sb3_reinforce.rollout.observations import take
from sb3_reinforce.threads import few_threads
from sb3_reinforce.trust_region import TrustRegion

Model = TypeVar("Model", bound="EpisodicAlgorithm")

DEFAULT_TIMESTEPS = 100_000
LOGS_PER_RUN = 200


class EpisodicAlgorithm(BaseReinforce):
    """An on-policy algorithm whose batches are whole episodes. Subclasses supply ``_estimate`` and ``train``."""

    MIN_STEPS: ClassVar[int]  # the default batch has at least this many steps,
    MIN_EPISODES: ClassVar[int]  # and about this many episodes

    _collector: Collector | None = None
    _total_episodes: int | None = None

    def learn(  # type: ignore[override]
        self: Model,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | Literal["auto"] | None = "auto",
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        total_episodes: int | None = None,
    ) -> Model:
        """
        Train for a budget of steps or of episodes, by default 100,000 steps. Schedules follow that budget.

        Episodes are never cut to fit, so a run ends less than one batch past its budget.

        :param log_interval: The updates between logs. ``"auto"`` logs about 200 times a run, and ``None`` never.
        :param tb_log_name: The run's name in TensorBoard, by default the class's
        :param total_episodes: A budget of episodes, in place of ``total_timesteps``
        """
        check_values(locals())
        if total_timesteps is not None and total_episodes is not None:
            raise ValueError("Give total_timesteps or total_episodes, not both")
        if self.env is None:
            raise ValueError("This model has no env to learn in. Pass one to load, or call set_env.")
        if total_timesteps is None:
            total_timesteps = DEFAULT_TIMESTEPS if total_episodes is None else 0
        tb_log_name = tb_log_name or type(self).__name__
        total_timesteps, callback = self._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name)
        if total_episodes is not None:
            self._total_episodes = self._episode_num + total_episodes
        if progress_bar:
            bar = [] if total_episodes is None else [EpisodeProgressBar()]
            callback = self._init_callback(CallbackList([callback, *bar]), progress_bar=not bar)

        callback.on_training_start(CallbackLocals(locals(), iteration=0), globals())
        with few_threads(torch_too=self._actor.networks.pi is not None):
            self._run(self.env, callback, log_interval)
        callback.on_training_end()
        return self

    def _run(self, env: VecEnv, callback: BaseCallback, log_interval: int | Literal["auto"] | None) -> None:
        iteration = logged = 0
        first = next_log = self._progress()
        while (progress := self._progress()) < 1:
            # Read before the rollout: the last one overshoots the budget, and a schedule would give it no step.
            self._current_progress_remaining = 1 - progress
            callback.update_locals({"iteration": iteration})
            if not self.collect_rollouts(env, callback, self.rollout_buffer, self.n_steps):
                break
            self.train()
            iteration += 1
            if self._progress() >= next_log if log_interval == "auto" else iteration % (log_interval or math.inf) == 0:
                self._dump_if_watched(iteration)
                logged, next_log = iteration, self._progress() + (1 - first) / LOGS_PER_RUN
        if log_interval is not None and logged < iteration:
            self._dump_if_watched(iteration)
        self._current_progress_remaining = max(1 - self._progress(), 0.0)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        assert self.env is not None
        collector = self._collector_for(self.env)
        resets = reset_num_timesteps or self._last_obs is None
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        if resets:
            collector.note_reset()
        self._total_episodes = None
        return result

    def _progress(self) -> float:
        done, total = self.num_timesteps, self._total_timesteps
        if self._total_episodes is not None:
            done, total = self._episode_num, self._total_episodes
        return done / total if total else 1.0

    def _collector_for(self, env: VecEnv) -> Collector:
        if self._collector is None or self._collector.env is not env:
            self._collector = Collector(env)
        return self._collector

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: EpisodeBuffer, n_rollout_steps: int | None = None
    ) -> bool:
        """
        Fill the buffer with whole episodes, their returns and their advantages.

        :param n_rollout_steps: Start episodes for this many steps per env. ``None`` gives the model's own batch.
        :return: ``False`` if the callback stopped the rollout, which leaves the buffer empty
        """
        plan = self._plan(rollout_buffer, n_rollout_steps)
        rollout_buffer.reset()
        rollout_buffer.estimate, rollout_buffer.evaluate_log_probs = self._estimate, self._log_probs
        callback.update_locals({"rollout_buffer": rollout_buffer, "n_rollout_steps": n_rollout_steps})
        if self.policy.training:
            self.policy.set_training_mode(False)
        callback.on_rollout_start()

        listening = type(callback) is not ConvertCallback or callback.callback is not None
        actor, start = self._actor, self.num_timesteps
        actor.networks.follow_weights()
        collect = self._collector_for(env).collect
        if not collect(self, actor, rollout_buffer, plan, self.max_episode_steps, callback if listening else None):
            return False
        self.logger.record_mean("rollout/unused_fraction", rollout_buffer.n_unused / (self.num_timesteps - start))
        self.logger.record_mean("rollout/truncated_fraction", float(rollout_buffer.truncated.mean()))
        self.logger.record("time/episodes", self._episode_num)

        with np.errstate(under="ignore"):
            rollout_buffer.compute_returns_and_advantage()
        with rollout_buffer.following_edits() if listening else nullcontext():
            callback.on_rollout_end()
        return True

    def _plan(self, last: EpisodeBuffer, n_steps: int | None) -> BatchPlan:
        n_steps = n_steps or self.n_steps
        if n_steps is None and self.n_episodes is not None:
            if self.n_episodes < self.n_envs:
                self._refuse_idle_envs()
            return BatchPlan(self.n_envs, None, self.n_episodes, divisor=self.n_episodes, turn=self._episode_num)
        window = n_steps
        if n_steps is None:
            n_steps = window = default_n_steps(last, self)
            if self._total_episodes is None and self.num_timesteps < self._total_timesteps:
                steps_left = max(self._total_timesteps - self.num_timesteps, self.MIN_STEPS)
                window = min(n_steps, math.ceil(steps_left / self.n_envs))
        episodes_left = max((self._total_episodes or 0) - self._episode_num, 0) or None
        return BatchPlan(self.n_envs, window, episodes_left, divisor=n_steps * self.n_envs)

    def _estimate(self, batch: EpisodeBuffer) -> None:
        raise NotImplementedError

    @th.no_grad()
    def _log_probs(self, batch: EpisodeBuffer) -> np.ndarray:
        chunks = [self._actor.networks.evaluate(*batch.steps(rows))[0].cpu().numpy() for rows in batch.chunks()]
        return np.concatenate([np.empty(0, np.float32), *chunks])

    @contextmanager
    def _updating(self) -> Iterator[None]:
        if not len(self.rollout_buffer):
            raise ValueError("The rollout buffer is empty: collect_rollouts must finish before train")
        with unvalidated(), np.errstate(under="ignore"):
            yield

    @contextmanager
    def _training_mode(self, enabled: bool) -> Iterator[None]:
        """For BatchNorm and Dropout, as in A2C. A plain MLP has neither, and skips the cost of switching."""
        if not enabled or self._actor.networks.pi is not None:
            yield
            return
        self.policy.set_training_mode(True)
        try:
            yield
        finally:
            self.policy.set_training_mode(False)

    def _current_target_kl(self) -> float | None:
        return None if self.target_kl is None else FloatSchedule(self.target_kl)(self._current_progress_remaining)

    def _gradient_norm(self) -> float:
        gradients = [p.grad for group in self.policy.optimizer.param_groups for p in group["params"]]
        norm = float(th.linalg.vector_norm(th.stack(th._foreach_norm([g for g in gradients if g is not None]))))
        if not math.isfinite(norm):
            raise ValueError(
                f"The policy gradient is NaN or infinite at step {self.num_timesteps}, so no weight was changed. "
                "Look for very large rewards or observations, or lower the learning rate."
            )
        return norm

    def _update_observation_statistics(self, batch: EpisodeBuffer) -> None:
        if self.normalize_observations:
            for extractor in {self.policy.pi_features_extractor, self.policy.vf_features_extractor}:
                assert isinstance(extractor, NormalizingExtractor)
                for rows in batch.chunks():
                    extractor.update(take(batch.observations, rows))

    def _record_update(self, batch: EpisodeBuffer, region: TrustRegion) -> None:
        self._n_updates += 1
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/entropy", region.entropy)
        self.logger.record("train/entropy_loss", -region.entropy)
        self.logger.record("train/approx_kl", region.kl)
        self.logger.record("train/advantage_std", float(batch.advantages.std()))
        if isinstance(self.action_space, spaces.Box) and hasattr(self.policy, "log_std"):
            self.logger.record("train/std", self.policy.log_std.exp().mean().item())

    def _dump_if_watched(self, iteration: int) -> None:
        if self._custom_logger or self.logger.output_formats:
            self.dump_logs(iteration)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_collector"]
