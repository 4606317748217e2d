"""What callbacks find in ``self.locals``, and what becomes of their edits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback, ProgressBarCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.agents import Agent
from sb3_reinforce.callbacks import EpisodeProgressBar, StopTrainingOnMeanReward
from sb3_reinforce.observations import Observations
from sb3_reinforce.rollout.buffer import EpisodeBuffer, estimator
from sb3_reinforce.rollout.probes import local_envs
from sb3_reinforce.rollout.watch import SHARED_ENV

TENSORS = ("obs_tensor", "values", "log_probs")


@th.no_grad()
def _tensors(agent: Agent, observations: Observations, step: dict[str, Any]) -> dict[str, Any]:
    if not agent.knows_single_steps:
        return {"obs_tensor": agent.on_device(observations)}
    masks = step.get("action_masks")
    values, log_probs = (
        agent.state_values(observations),
        agent.distribution(observations, step["actions"], masks).log_prob,
    )
    return dict(zip(TENSORS, (agent.on_device(observations), values[:, None], log_probs), strict=True))


def _completing(method: Callable) -> Callable:
    def completed(self: CallbackLocals, *args: Any) -> Any:
        if self.pending is not None and (not args or args[0] in TENSORS):
            pending, self.pending = self.pending, None
            self.update(_tensors(*pending))
        return method(self, *args)

    return completed


class CallbackLocals(dict):
    """A dict that computes A2C's three tensors when one is read, since acting does not need them."""

    pending: tuple[Agent, Observations, dict[str, Any]] | None = None
    __getitem__, __contains__, get = map(_completing, [dict.__getitem__, dict.__contains__, dict.get])  # type: ignore
    __iter__, keys, values, items = map(_completing, [dict.__iter__, dict.keys, dict.values, dict.items])  # type: ignore


def family(callback: object) -> Iterator[BaseCallback]:
    """A callback and all those inside it."""
    if isinstance(callback, BaseCallback):
        yield callback
        for child in [*getattr(callback, "callbacks", []), getattr(callback, "callback", None)]:
            yield from family(child)


def hears_steps(callback: BaseCallback) -> bool:
    """Showing each step costs a fifth of a quick env's time. Some callbacks are known to need only one call a batch."""
    return not all(
        type(x) in (CallbackList, StopTrainingOnMeanReward, EpisodeProgressBar)
        or (type(x) is ConvertCallback and x.callback is None)
        for x in family(callback)
    )


def refuse_shared_env(callback: BaseCallback, env: VecEnv) -> None:
    """An env with no wrappers would show no sign of being used, so look at what ``EvalCallback`` was given."""
    others = [x.eval_env for x in family(callback) if isinstance(getattr(x, "eval_env", None), VecEnv)]  # type: ignore[attr-defined]
    ours = {id(member.unwrapped) for member in local_envs(env)}
    if any(id(member.unwrapped) in ours for other in others for member in local_envs(other)):
        raise ValueError(SHARED_ENV)


class StepReporter:
    """Shows the rounds of one rollout to a callback and its children, which share the mapping that ``learn`` gave."""

    def __init__(self, callback: BaseCallback, agent: Agent, env: VecEnv) -> None:
        self._callback, self._agent, self._env, self._n_rounds = callback, agent, env, 0
        self._bars = [x for x in family(callback) if type(x) is ProgressBarCallback and hasattr(x, "pbar")]

    def report(self, observations: Observations, step: dict[str, Any], n_played: int) -> bool:
        """Run ``on_step``, and return whether to go on. ``step`` gets the rewards as the callback left them."""
        callback, step["env"], step["n_steps"] = self._callback, self._env, self._n_rounds
        self._n_rounds += 1
        if isinstance(callback.locals, CallbackLocals):
            callback.locals.pending = self._agent, observations, step
        else:
            step.update(_tensors(self._agent, observations, step))
        callback.update_locals(step)
        go_on = bool(callback.on_step())
        for bar in self._bars:  # SB3's has just counted every env, also those that wait
            bar.pbar.update(n_played - self._env.num_envs)
        self._agent.follow_weights()
        step["rewards"] = dict.get(callback.locals, "rewards", step["rewards"])
        return go_on


@contextmanager
def following_edits(batch: EpisodeBuffer, compute_advantages: Callable[[EpisodeBuffer], None]) -> Iterator[None]:
    """Carry edits made in this block along the chain rewards → returns → advantages."""
    rewards, returns, advantages = batch.rewards.copy(), batch.returns.copy(), batch.advantages.copy()
    token = estimator.set(compute_advantages)
    try:
        yield
    finally:
        estimator.reset(token)
    for name in ("rewards", "returns", "advantages"):
        array = getattr(batch, name)
        if np.shape(array) != rewards.shape or not np.isfinite(array).all():
            raise ValueError(f"A callback left rollout_buffer.{name} NaN, infinite or not of shape {rewards.shape}")
    edit = batch.advantages - advantages
    if not np.array_equal(batch.returns, returns):
        if not edit.any():
            batch.advantages = advantages + (batch.returns - returns)
    elif not np.array_equal(batch.rewards, rewards):
        compute_advantages(batch)
        batch.advantages = batch.advantages + edit
