"""
The sources for envs that must all take each step together.

An env that has finished its share of the batch plays on until the slowest is done. Those surplus steps are never
trained on.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecMonitor, is_vecenv_wrapped

from sb3_reinforce.observations import MASK_KEY, Observations, by_key, copied, take
from sb3_reinforce.rollout.infos import Info, final_observations, masks_in, reported_statistics, truncations
from sb3_reinforce.rollout.probes import batched_masks, can_reset_early
from sb3_reinforce.rollout.source import OnStep
from sb3_reinforce.rollout.stepping import SteppingSource
from sb3_reinforce.rollout.tape import TERMINATED, TRUNCATED
from sb3_reinforce.rollout.vector_env import VectorEnvAdapter
from sb3_reinforce.rollout.watch import SHARED_ENV


class LockstepSource(SteppingSource):
    """For any ``VecEnv``."""

    can_wait = False

    def __init__(self, env: VecEnv) -> None:
        super().__init__(env)
        self._can_reset, self._all, self._none = (
            can_reset_early(env),
            np.arange(self.n_envs),
            np.zeros(self.n_envs, bool),
        )
        self._observations: Observations | None = None
        self._infos: Sequence[Info] = []  # from the last step
        self.starting = self._none  # the envs that show an episode's first observation
        self.restarting = self._none  # those that will after the next step

    def observations(self) -> Observations:
        assert self._observations is not None
        return self._observations

    def note_reset(self, observations: Observations) -> None:
        super().note_reset(observations)
        self._infos, self._dones = [], ~self._none
        self._observations, self.starting, self.restarting = copied(observations, self.space), ~self._none, self._none

    def _play(self, lost: bool, on_step: OnStep | None) -> bool:
        if lost:
            self.starting = self.restarting = self._none
        if self.plan.seeds is not None:
            self._start_from(self.plan.seeds)
        ready = (self.starting | self.restarting).all() or (self.limits.in_pieces.any() and not lost)
        if self._observations is None or (self._can_reset and not ready):
            self._reset()
        counted, n_rounds = self._admit(self.starting, 0), 0  # the envs whose present episode counts
        while self.go_on and (np.count_nonzero(counted) or self.plan.wants_more()):
            counted = self._step(counted, on_step)
            n_rounds += 1
            if np.count_nonzero(self.starting):
                counted |= self._admit(self.starting, n_rounds)
            if (
                not np.count_nonzero(counted)
                and self._can_reset
                and self.plan.wants_more()
                and not self.restarting.any()
            ):
                self._reset()  # every env that is still wanted has been cut
                counted = self._admit(self.starting, n_rounds)
        self.watch.note()
        return not (counted.any() or self.plan.wants_more())

    def _step(self, counted: np.ndarray, on_step: OnStep | None) -> np.ndarray:
        """Play and record a round. Return the envs whose counted episode goes on."""
        observations = self.observations()
        actions = self._act(observations, self._all)
        clipped = self.agent.for_env(actions)
        new_obs, rewards, dones, infos = self.env.step(clipped)
        raw_rewards = np.array(self.normalizer.old_reward if self.normalizer else rewards, float)
        self._infos, self._dones = infos, dones
        self._observations = copied(new_obs, self.space)  # type: ignore[arg-type]
        endings = self._end_episodes(counted, np.array(dones, bool), infos)
        if on_step is not None:
            step: dict[str, Any] = {"actions": actions, "clipped_actions": clipped, "new_obs": new_obs}
            step.update(rewards=rewards, dones=dones, infos=infos, counted=counted, ended=endings > 0)
            if self.masks is not None:
                step["action_masks"] = self.masks
            rewards = self._show(on_step, observations, step)
        envs = self._all
        if np.count_nonzero(counted) < self.n_envs:
            envs, observations = np.where(counted, envs, self.n_envs), take(observations, counted.nonzero()[0])
        self.tape.add_choices(observations, actions)
        self.tape.add_outcomes(envs, np.ascontiguousarray(rewards, float), raw_rewards, endings)
        return counted > endings  # here and below, `a > b` is "a and not b" in one NumPy call

    def _end_episodes(self, counted: np.ndarray, dones: np.ndarray, infos: Any) -> np.ndarray:
        """Note how this round leaves each counted episode."""
        tape, endings = self.tape, np.zeros(self.n_envs, np.int8)
        self.limits.ages += 1
        self._follow_resets(dones)
        if len(ended := (dones & counted).nonzero()[0]):
            endings[ended] = TERMINATED
            endings[truncations(infos, ended)] = TRUNCATED
            tape.infos.update({tape.n_rows + env: info for env, info in reported_statistics(infos, ended).items()})
        if np.count_nonzero(overdue := self.limits.ages >= self.limits.deadlines):
            for env in (overdue & ~dones & (counted | (not self._can_reset))).nonzero()[0].tolist():
                if self.limits.cuts(env) and counted[env]:
                    endings[env], tape.infos[tape.n_rows + env] = TRUNCATED, {"cut": True}
                elif self.limits.max_steps:
                    raise self.limits.never_ends()
        if self.limits.has_cut:
            self.starting = self.starting | (
                self.limits.in_pieces > ((counted > endings) | dones)
            )  # a piece starts anywhere
        if np.count_nonzero(truncated := endings == TRUNCATED):
            finals = take(self.observations(), envs := truncated.nonzero()[0])
            if dones[envs].any():
                reported = by_key(final_observations(infos, envs[dones[envs]]))
                for key, array in by_key(finals).items():
                    array[dones[envs]] = reported[key]
            tape.final_observations.write(finals)
        return endings

    def _start_from(self, seeds: np.ndarray) -> None:
        if not self._can_reset:
            raise ValueError("A group starts from a reset with its own seed, but these envs cannot be reset early")
        self.env.seed(int(seeds[0]))
        self._reset()
        if not self.starting.all():
            raise ValueError("An AsyncVectorEnv needs shared_memory=True or same-step mode to start from a given seed")
        raw = self.normalizer.get_original_obs() if self.normalizer else self.observations()
        self.starts.append(take(raw, self._all))

    def _ask_for_masks(self, envs: np.ndarray) -> object:
        method = batched_masks(self.env)
        return self.env.env_method("action_masks") if method is None else method()

    def _masks_in_infos(self, envs: np.ndarray) -> object | None:
        if isinstance(base := self.env.unwrapped, VectorEnvAdapter):
            return base.last_info.get(MASK_KEY)
        return masks_in([base.reset_infos[env] if done else self._infos[env] for env, done in enumerate(self._dones)])

    def _follow_resets(self, dones: np.ndarray) -> None:
        """A ``VecEnv`` resets an env in the step that ends its episode."""
        self.starting = dones
        if np.count_nonzero(dones):
            self.limits.restart(dones, ended_itself=True)

    def _show(self, on_step: OnStep, observations: Observations, step: dict[str, Any]) -> np.ndarray:
        """Give callbacks a round, and return the rewards that they leave."""
        self.watch.note()
        self.go_on = on_step(observations, step, self.n_envs)
        if used := self.watch.used():
            touched = np.isin(self._all, list(used))
            if (touched & (step["counted"] > step["ended"])).any():
                raise ValueError(SHARED_ENV)
            self.starting, self.restarting = self.starting > touched, self.restarting > touched
        return step["rewards"]


class NextStepSource(LockstepSource):
    """
    For a Gymnasium vector env in next-step mode.

    The step after an episode's end is a filler: it ignores its action, and shows the next episode's first observation.
    """

    def __init__(self, env: VecEnv) -> None:
        if is_vecenv_wrapped(env, VecFrameStack) or is_vecenv_wrapped(env, VecMonitor):
            raise ValueError(
                "VecFrameStack and VecMonitor would take a next-step vector env's filler step for part of an episode. "
                "Use Gymnasium's own wrappers, or autoreset_mode=SAME_STEP."
            )
        super().__init__(env)
        self._adapter = cast(VectorEnvAdapter, env.unwrapped)

    def note_reset(self, observations: Observations) -> None:
        super().note_reset(observations)
        self.starting = ~self._adapter.may_reset_again

    def _play(self, lost: bool, on_step: OnStep | None) -> bool:
        with self._adapter.ending_at_once():
            return super()._play(lost, on_step)

    def _follow_resets(self, dones: np.ndarray) -> None:
        super()._follow_resets(self.restarting)
        self.restarting = dones

    def _ignores_actions(self) -> np.ndarray:
        return self.restarting
