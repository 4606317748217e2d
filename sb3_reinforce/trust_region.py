"""Measuring how far a step moves the policy, and keeping that within a bound."""

import math

import torch as th
from stable_baselines3.common.logger import Logger

from sb3_reinforce import defaults
from sb3_reinforce.agents import Agent, Distribution
from sb3_reinforce.rollout import EpisodeBuffer
from sb3_reinforce.scaling import normalizers

MAX_SHRINKS = 10


class TrustRegion:
    """
    A block in which a step is taken. Its KL is the mean of KL(π before ‖ π after) over the batch's states.

    :param target_kl: A step with more KL than this is shrunk. ``None`` only logs it, from a small sample of the states.
    """

    def __init__(self, agent: Agent, batch: EpisodeBuffer, target_kl: float | None, logger: Logger) -> None:
        self._agent, self._batch, self._target_kl, self._logger = agent, batch, target_kl, logger
        self._parts = agent.sample(batch, defaults.LOGGED_KL_SAMPLE if target_kl is None else defaults.BOUND_KL_SAMPLE)

    @th.no_grad()
    def __enter__(self) -> None:
        self._before = self._evaluate()
        if self._target_kl is not None:
            statistics = [x for each in normalizers(self._agent.policy) for x in (each.mean, each.std)]
            self._weights = {x: x.clone() for x in [*self._agent.policy.parameters(), *statistics]}
        self._batch.entropy = entropy = th.cat([pi.entropy() for pi in self._before]).mean().item()
        self._logger.record("train/entropy", entropy)
        self._logger.record("train/entropy_loss", -entropy)

    @th.no_grad()
    def __exit__(self, *_: object) -> None:
        kl, attempts = self._kl(), 0
        while self._target_kl is not None and not kl <= self._target_kl and attempts <= MAX_SHRINKS:
            # KL grows with the square of a small step. The last resort is no step at all.
            kept = 0.95 * (self._target_kl / kl) ** 0.5 if math.isfinite(kl) else 0.1
            for parameter, before in self._weights.items():
                parameter.copy_(before.lerp(parameter, kept) if attempts < MAX_SHRINKS else before)
            kl, attempts = self._kl(), attempts + 1
        self._logger.record("train/approx_kl", kl)

    def _evaluate(self) -> list[Distribution]:
        return [self._agent.evaluate(self._batch, rows) for rows in self._parts]

    def _kl(self) -> float:
        return th.cat([old.kl(new) for old, new in zip(self._before, self._evaluate(), strict=True)]).mean().item()
