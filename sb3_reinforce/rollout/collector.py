"""
Playing whole episodes on a ``VecEnv``.

Whether an episode counts is decided when it starts, and it then runs to its end. Keeping the first episodes to
finish would favour short ones, and bias the gradient. A ``VecEnv`` cannot pause, so an env with nothing left to
count plays surplus steps, which are never trained on.
"""

import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.rollout.actor import Actor, NotANumber
from sb3_reinforce.rollout.batch_size import BatchPlan
from sb3_reinforce.rollout.buffer import EpisodeBuffer
from sb3_reinforce.rollout.callback_locals import publish
from sb3_reinforce.rollout.episode_log import EpisodeLog
from sb3_reinforce.rollout.infos import truncations
from sb3_reinforce.rollout.lean_step import lean_stepping
from sb3_reinforce.rollout.observations import copier, first_invalid, take
from sb3_reinforce.rollout.tape import Tape
from sb3_reinforce.rollout.vec_envs import (
    UseCounter,
    can_reset_early,
    declared_time_limit,
    delivered_space,
    resets_on_next_step,
)

DEFAULT_MAX_EPISODE_STEPS = 10_000


class Collector:
    """Keeps track of where each env of one ``VecEnv`` stands, from one rollout to the next."""

    def __init__(self, env: VecEnv) -> None:
        self.env = env
        self.space = delivered_space(env)
        self.copy = copier(self.space)
        self.default_cap = declared_time_limit(env) or DEFAULT_MAX_EPISODE_STEPS
        self.can_reset, self.next_step_mode = can_reset_early(env), resets_on_next_step(env)
        self.log = EpisodeLog(env)
        self._uses = UseCounter(env)
        self._warned = False
        self._nobody = np.zeros(env.num_envs, bool)
        # `fresh` envs show an episode's first observation. `restarting` ones will after a filler step.
        self.fresh = self.restarting = self._nobody
        self._uses_when_left = -1  # differs from `_uses()` whenever the two masks cannot be trusted

    def note_reset(self) -> None:
        self.fresh, self.restarting, self._uses_when_left = ~self._nobody, self._nobody, self._uses()

    def _reset(self, model: BaseAlgorithm) -> None:
        model._last_obs = self.env.reset()  # type: ignore[assignment]
        self.note_reset()
        model._last_episode_starts, self._uses_when_left = self.fresh, -1

    def collect(
        self,
        model: BaseAlgorithm,
        actor: Actor,
        buffer: EpisodeBuffer,
        plan: BatchPlan,
        cap: int | None,
        callback: BaseCallback | None,
    ) -> bool:
        """Fill the buffer and the model's episode statistics. Return ``False`` if the callback stopped that."""
        if self._uses() != self._uses_when_left:  # someone else used the env, or the last rollout was interrupted
            self.fresh = self.restarting = self._nobody
        self._uses_when_left = -1
        if self.can_reset and not (self.fresh | self.restarting).all():
            self._reset(model)

        tape = Tape(self.space, self.env.num_envs, model.num_timesteps)
        self.log.clear()
        with lean_stepping(self.env):
            finished = self._play(model, actor, tape, plan, cap, callback)
        self._uses_when_left = self._uses()
        if finished:
            cells = tape.unload(buffer, actor.dtype)
            buffer.divisor = plan.divisor
            self.log.report(model, buffer, tape, cells, actor.rng)
        return finished

    def _play(
        self,
        model: BaseAlgorithm,
        actor: Actor,
        tape: Tape,
        plan: BatchPlan,
        own_cap: int | None,
        callback: BaseCallback | None,
    ) -> bool:
        env, n_envs, copy, normalizer = self.env, self.env.num_envs, self.copy, self.log.normalizer
        counted = np.zeros(n_envs, bool)  # inside an episode that counts
        began = np.zeros(n_envs, int)
        deadline = cap = own_cap or self.default_cap
        t, at_boundary = 0, True
        obs = model._last_obs = copy(model._last_obs)
        while True:
            if at_boundary:
                began[self.fresh] = t
                counted |= plan.admit(self.fresh, t)
                n_counted = np.count_nonzero(counted)
                if not n_counted:
                    if not plan.wants_more():
                        return True
                    if self.can_reset and not self.restarting.any():  # every env still wanted was cut at the cap
                        self._reset(model)
                        obs = model._last_obs = copy(model._last_obs)
                        continue
                rows = None if n_counted == n_envs else counted.nonzero()[0]

            try:
                actions = actor.sample(obs, t)
            except NotANumber as error:
                where = first_invalid(obs, env.observation_space) or (error.row, "policy's logits or means are NaN")
                raise tape.error(t * n_envs + where[0], where[1]) from None
            clipped_actions = actor.for_env(actions)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            model.num_timesteps += n_envs
            if normalizer is not None or callback is not None:  # the log wants the rewards before either edits them
                tape.raw_rewards.write(np.ascontiguousarray(normalizer.old_reward if normalizer else rewards, float))

            go_on = True
            if callback is not None:
                step = {"env": env, "n_steps": t, "actions": actions, "clipped_actions": clipped_actions}
                step.update(new_obs=new_obs, rewards=rewards, dones=dones, infos=infos)
                step.update(counted=counted, max_episode_steps=cap)
                go_on, rewards = self._call(callback, step, actor, obs)

            tape.observations.write(obs if rows is None else take(obs, rows))
            tape.actions.write(actions)
            tape.rewards.write(np.ascontiguousarray(rewards, float))
            tape.counted.write(counted)
            obs = model._last_obs = copy(new_obs)
            model._last_episode_starts = dones

            any_done = bool(np.count_nonzero(dones))
            at_boundary = any_done or self.restarting is not self._nobody or t + 1 >= deadline
            ended = np.array(dones, bool) if any_done else self._nobody
            self.fresh, self.restarting = (self.restarting, ended) if self.next_step_mode else (ended, self._nobody)
            if any_done and len(finished := (ended & counted).nonzero()[0]):
                self._end(tape, t, finished, *truncations(infos, finished))
                self.log.note(t, finished, infos)
                counted[finished] = False
            t += 1
            if t >= deadline:
                playing = ~(self.fresh | self.restarting) & (counted | (not self.can_reset))
                if own_cap is None and (playing & (t - began >= cap)).any():  # a curriculum may have raised the limit
                    cap = self.default_cap = max(cap, declared_time_limit(env) or 0)
                self._cut(tape, t - 1, playing & (t - began >= cap), counted, obs, cap)
                began[t - began >= cap] = t
                deadline = began.min() + cap
            if not go_on:
                return False

    def _call(self, callback: BaseCallback, step: dict[str, Any], actor: Actor, obs: Any) -> tuple[bool, np.ndarray]:
        """Run ``on_step``. Return whether to go on, and the rewards as the callback left them."""
        uses = self._uses()
        publish(callback, step, actor.networks, obs)
        go_on = bool(callback.on_step())
        if self._uses() != uses:
            raise ValueError(
                "A callback reset or stepped the training env in the middle of an episode. Give evaluation its own "
                "env, as in EvalCallback(gym.make(...)), instead of the one that the model trains on."
            )
        actor.networks.follow_weights()
        return go_on, callback.locals.get("rewards", step["rewards"])

    def _end(self, tape: Tape, t: int, ended: np.ndarray, truncated: np.ndarray, final_observations: Any) -> None:
        tape.ends.append(ended + t * tape.n_envs)
        if len(truncated):
            tape.truncations.append(truncated + t * tape.n_envs)
            tape.final_observations.write(self.copy(final_observations))

    def _cut(self, tape: Tape, t: int, overdue: np.ndarray, counted: np.ndarray, obs: Any, cap: int) -> None:
        """End the episodes that reached the cap. What their envs play next is a tail, and does not count."""
        if (overdue & ~counted).any():
            raise ValueError(
                f"An unused episode ran for max_episode_steps={cap} steps, and this env cannot be reset early. "
                "Give it a TimeLimit, or raise max_episode_steps."
            )
        if len(cut := overdue.nonzero()[0]):
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"An episode was cut at max_episode_steps={cap} and counts as truncated. To set the limit "
                    "yourself, wrap the env in gymnasium.wrappers.TimeLimit.",
                    stacklevel=2,
                )
            self._end(tape, t, cut, cut, take(obs, cut))
            self.log.cut.update((cut + t * tape.n_envs).tolist())
            counted[cut] = False
