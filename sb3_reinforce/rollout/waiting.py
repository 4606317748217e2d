"""
The source for a plain ``DummyVecEnv``. A ``VecEnv`` cannot pause, but the envs inside this one can.

So we step those ourselves, and an env that has finished its share of the batch waits. No step is wasted.
"""

from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, VecTransposeImage

from sb3_reinforce.observations import Observations, by_key, copied, take
from sb3_reinforce.rollout.infos import Info, copied_info, masks_in, statistics
from sb3_reinforce.rollout.moments import take_in
from sb3_reinforce.rollout.source import OnStep
from sb3_reinforce.rollout.stepping import SteppingSource
from sb3_reinforce.rollout.tape import RUNNING, TERMINATED, TRUNCATED
from sb3_reinforce.rollout.vector_env import layers
from sb3_reinforce.rollout.watch import SHARED_ENV


class WaitingSource(SteppingSource):
    can_wait = True

    @staticmethod
    def suits(env: VecEnv) -> bool:
        """Two of SB3's wrappers treat each env on its own, so we can do their work. Others need all envs in step."""
        for kind in VecTransposeImage, VecNormalize:
            if type(env) is kind:
                env = env.venv  # type: ignore[attr-defined]
        return type(env) is DummyVecEnv and vars(env).keys().isdisjoint(["step", "step_async", "step_wait"])

    def __init__(self, env: VecEnv) -> None:
        super().__init__(env)
        base: Any = env.unwrapped
        self._base, self._raw = base, base.buf_obs.get(None, base.buf_obs)  # the observations before any wrapper
        self._store = base._save_obs if isinstance(self._raw, dict) else self._raw.__setitem__
        self._all = np.arange(self.n_envs)
        self._infos: list[Info] = [{}] * self.n_envs  # from each env's last step
        self._finals: dict[int, Observations] = {}  # where each env's last episode stopped
        self._mask_methods: list[Callable[[], object]] = []
        self._ages, self._deadlines = self.limits.ages.data, self.limits.deadlines.data  # which give quicker ints

    def _play(self, lost: bool, on_step: OnStep | None) -> bool:
        if lost:
            for env in range(self.n_envs):
                self._finish_if_guarded(env)
            self._reset()
        if self.plan.seeds is not None:
            for env, seed in enumerate(self.plan.seeds.tolist()):
                self._reset_one(env, ended_itself=False, seed=seed)
            self.starts.append(take(self._raw, self._all[: len(self.plan.seeds)]))
        playing, n_rounds = self._admit(np.ones(self.n_envs, bool), 0), 0
        envs = playing.nonzero()[0]
        while len(envs) and self.go_on:
            n_rows = self.tape.n_rows
            is_alone = len(envs) == 1 and on_step is None and self.env is self._base
            endings = self._play_alone(envs) if is_alone else self._round(playing, envs, on_step)
            n_rounds += (self.tape.n_rows - n_rows) // len(envs)
            if any(endings.data):
                finished = np.zeros(self.n_envs, bool)
                finished[envs] = endings
                if np.count_nonzero(waiting := finished ^ self._admit(finished, n_rounds)):
                    self.watch.note(waiting.nonzero()[0].tolist())
                    playing = playing ^ waiting
                    envs = playing.nonzero()[0]
        return not len(envs)

    def _play_alone(self, envs: np.ndarray) -> np.ndarray:
        """Play one env to its episode's end. With nobody to show them to, its steps need no arrays of their own."""
        env, tape, for_env = envs.item(), self.tape, self.agent.for_env
        observations = take(self._raw, slice(env, env + 1))  # a view, which follows the env
        rewards, ending = array("d"), RUNNING
        while not ending:
            actions = self._act(observations, envs)
            tape.add_choices(observations, actions)
            reward, ending = self._step_one(env, for_env(actions)[0], tape.n_rows - 1)
            rewards.append(reward)
        if ending == TRUNCATED:
            tape.final_observations.write(self._finals[env])
        return tape.end_episode(env, np.array(rewards), np.array(rewards), ending)[-1:]

    def _round(self, playing: np.ndarray, envs: np.ndarray, on_step: OnStep | None) -> np.ndarray:
        """Play and record a step of the ``envs``, which ``playing`` marks. Return how each left its episode."""
        observations = self.observations(envs)
        before = self.observations() if on_step and len(envs) < self.n_envs else observations
        actions = self._act(observations, envs)
        clipped = self.agent.for_env(actions)
        raw_rewards, endings = np.empty(len(envs)), np.zeros(len(envs), np.int8)
        infos: list[Info] = []
        ended, first_row = {}, self.tape.n_rows
        for row, env in enumerate(envs.tolist()):
            raw_rewards[row], ending = self._step_one(env, clipped[row], first_row + row, infos if on_step else None)
            if ending:
                endings[row], ended[row] = ending, env
        rewards = raw_rewards if self.normalizer is None else self._normalize(envs, raw_rewards, endings)
        for row, env in ended.items():
            final = self._wrapped(self._finals[env])
            if endings[row] == TRUNCATED:
                self.tape.final_observations.write(final)
            if infos and not self.limits.in_pieces[env]:
                infos[row]["terminal_observation"] = take(final, 0)
        if on_step is not None:
            step = {
                "actions": actions,
                "clipped_actions": clipped,
                "rewards": rewards.copy(),
                "ended": endings.astype(bool),
            }
            if self.masks is not None:
                step["action_masks"] = self.masks
            rewards = self._show(on_step, before, self._full_width(step, infos, playing, envs), envs)
        self.tape.add_choices(observations, actions)
        self.tape.add_outcomes(envs, rewards, raw_rewards, endings)
        return endings

    def _step_one(self, env: int, action: Any, row: int, shown: list[Info] | None = None) -> tuple[Any, int]:
        """
        Step an env, and reset it if it finishes. Return the reward, and how the step leaves its episode.

        :param row: The step's row on the tape
        :param shown: A list to add the info to, as callbacks should see it
        """
        observation, reward, terminated, truncated, info = self._base.envs[env].step(action)
        self._infos[env] = info
        self._store(env, observation)
        self._ages[env] = age = self._ages[env] + 1
        cut = age >= self._deadlines[env] and not (terminated or truncated) and self.limits.cuts(env)
        done = terminated or truncated or (cut and self.limits.max_steps > 0)
        if shown is not None:
            shown.append(copied_info(info) if info else {})
            shown[-1]["TimeLimit.truncated"] = done and not terminated
        if not (done or cut):
            return reward, RUNNING
        self.tape.infos[row] = {"cut": True} if cut else statistics(info)
        self._finals[env] = take(self._raw, self._all[env : env + 1])
        if done:
            self._reset_one(env, ended_itself=not cut)
        return reward, TERMINATED if terminated else TRUNCATED

    def _full_width(self, step: Info, infos: list[Info], playing: np.ndarray, envs: np.ndarray) -> Info:
        """A round as callbacks see it, with zeros for the envs that wait."""
        if len(envs) < self.n_envs:
            for name, rows in step.items():
                step[name] = np.zeros((self.n_envs, *rows.shape[1:]), rows.dtype)
                step[name][envs] = rows
            played = iter(infos)
            infos = [next(played) if plays else {"TimeLimit.truncated": False} for plays in playing.tolist()]
        step["infos"], step["counted"], step["new_obs"] = infos, playing, self.observations()
        step["dones"] = step["ended"] & ~self.limits.in_pieces if self.limits.has_cut else step["ended"]
        return step

    def _show(self, on_step: OnStep, before: Observations, step: Info, envs: np.ndarray) -> np.ndarray:
        """Give callbacks a round, and return the rewards that they leave."""
        self.watch.note(played := envs.data)
        self.go_on = on_step(before, step, len(envs))
        for env, only_reset in self.watch.used(played).items():
            if not step["dones"][env]:
                raise ValueError(SHARED_ENV)
            if not only_reset:  # only the VecEnv's own `reset` tells us the new observation
                self._reset_one(env, ended_itself=False)
        rewards = np.ascontiguousarray(step["rewards"], float)
        return rewards if len(envs) == self.n_envs else rewards[envs]

    def _reset_one(self, env: int, ended_itself: bool, seed: int | None = None) -> None:
        if not ended_itself:
            self._finish_if_guarded(env)
        member = self._base.envs[env]
        observation, self._base.reset_infos[env] = member.reset() if seed is None else member.reset(seed=seed)
        self._store(env, observation)
        self.limits.restart(env, ended_itself)

    def use_masks(self, wanted: bool) -> None:
        super().use_masks(wanted)
        if self.masks_from == "method":
            self._mask_methods = [member.get_wrapper_attr("action_masks") for member in self._base.envs]

    def _ask_for_masks(self, envs: np.ndarray) -> object:
        return [self._mask_methods[env]() for env in envs.tolist()]

    def _masks_in_infos(self, envs: np.ndarray) -> object | None:
        infos = [self._infos[env] if self._ages[env] else self._base.reset_infos[env] for env in envs.tolist()]
        return masks_in(infos)

    def _finish_if_guarded(self, env: int) -> None:
        """``Monitor(allow_early_resets=False)`` refuses a reset until its episode is over, so play that out unused."""
        member = self._base.envs[env]
        guards = [x for x in layers(member) if isinstance(x, Monitor) and not x.allow_early_resets]
        for _ in range(self.limits.patience):
            if all(guard.needs_reset for guard in guards):
                return
            observations = self.observations(alone := self._all[env : env + 1])
            masks = None if self.masks_from is None else self._read_masks(observations, alone)
            actions = self.agent.predict(observations, False, masks)
            actions = self.agent.policy.predict(observations)[0] if actions is None else actions
            observation, *_, self._infos[env] = member.step(actions[0])
            self._store(env, observation)
            self._ages[env] += 1
        raise self.limits.never_ends()

    def observations(self, envs: np.ndarray | None = None) -> Observations:
        raw = take(self._raw, self._all if envs is None else envs)
        return raw if self.env is self._base else self._wrapped(raw)

    def _wrapped(self, observations: Observations) -> Observations:
        """What the wrappers make of some envs' observations."""
        if (wrapper := self.normalizer) is not None and isinstance(observations, dict):
            observations = wrapper.normalize_obs(observations)
        elif wrapper is not None and wrapper.norm_obs:  # the same, without its deep copy
            observations = wrapper._normalize_obs(observations, wrapper.obs_rms).astype(np.float32)  # type: ignore[arg-type]
        if type(self.env) is VecTransposeImage:
            observations = copied(self.env.transpose_observations(observations), self.space)
        return observations

    def _normalize(self, envs: np.ndarray, rewards: np.ndarray, endings: np.ndarray) -> np.ndarray:
        """``VecNormalize``'s step, for the envs that played alone. Return their normalised rewards."""
        wrapper: Any = self.normalizer
        wrapper.old_obs, wrapper.old_reward = take(self._raw, self._all), np.zeros(self.n_envs, np.float32)
        wrapper.old_reward[envs] = rewards
        if wrapper.training:
            observations = by_key(take(self._raw, envs))
            for key, running in by_key(wrapper.obs_rms if wrapper.norm_obs else {}).items():
                take_in(running, observations[key])
            wrapper.returns[envs] = returns = wrapper.returns[envs] * wrapper.gamma + rewards
            take_in(wrapper.ret_rms, returns)
        if any(endings.data):
            wrapper.returns[envs[endings > 0]] *= self.limits.in_pieces[envs[endings > 0]]
        return wrapper.normalize_reward(rewards).astype(float)
