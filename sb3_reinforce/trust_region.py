"""How far an update moves the policy, and keeping that within a bound."""

import numpy as np
import torch as th
from stable_baselines3.common.distributions import Distribution, kl_divergence

from sb3_reinforce.rollout import EpisodeBuffer
from sb3_reinforce.rollout.networks import Networks

# The most states that KL is measured on, for an MLP and for a CNN.
LOGGED_ROWS, BOUNDED_ROWS = (256, 16), (32_768, 128)
MAX_SHRINKS = 10


def entropy(distribution: Distribution, log_prob: th.Tensor) -> th.Tensor:
    """``(n,)``. Where there is no formula, −log π of the sampled action stands in, as in A2C."""
    exact = distribution.entropy()
    return -log_prob if exact is None else exact


class TrustRegion:
    """
    Remembers the policy before an update. ``kl`` is the mean over the batch's states of KL(before ‖ after).

    :param target_kl: The bound, or ``None`` only to measure, which needs just a sample of the states
    """

    def __init__(
        self, networks: Networks, batch: EpisodeBuffer, rng: np.random.Generator, target_kl: float | None
    ) -> None:
        self.networks, self.batch, self.target_kl = networks, batch, target_kl
        self.kl = 0.0
        most = (LOGGED_ROWS if target_kl is None else BOUNDED_ROWS)[networks.costly]
        self._chunks: list = batch.chunks()
        if len(batch) > most:
            sample = rng.choice(len(batch), most, replace=False)
            self._chunks = [sample[rows] for rows in batch.chunks(most)]
        if target_kl is not None:
            self._weights = {p: p.detach().clone() for p in networks.policy.parameters()}
        self._before = self._evaluate()
        self.entropy = th.cat([entropy(policy, log_prob) for log_prob, policy in self._before]).mean().item()

    @th.no_grad()
    def _evaluate(self) -> list[tuple[th.Tensor, Distribution]]:
        return [self.networks.evaluate(*self.batch.steps(rows)) for rows in self._chunks]

    def _measure(self) -> float:
        return th.cat([_kl(*old, *new) for old, new in zip(self._before, self._evaluate(), strict=True)]).mean().item()

    @th.no_grad()
    def enforce(self) -> None:
        """Measure the step that was taken, and shrink it until it is within the bound."""
        self.kl = self._measure()
        attempts = 0
        while self.target_kl is not None and not self.kl <= self.target_kl and attempts <= MAX_SHRINKS:
            # KL grows with the square of a small step. The last resort is no step at all.
            kept = 0.95 * (self.target_kl / self.kl) ** 0.5 if np.isfinite(self.kl) else 0.1
            for parameter, before in self._weights.items():
                parameter.copy_(before.lerp(parameter, kept) if attempts < MAX_SHRINKS else before)
            self.kl, attempts = self._measure(), attempts + 1


def _kl(old_log_prob: th.Tensor, old: Distribution, new_log_prob: th.Tensor, new: Distribution) -> th.Tensor:
    """``(n,)``: exact for SB3's distributions, else estimated from the sampled actions, as PPO does."""
    try:
        return kl_divergence(old, new).reshape(len(old_log_prob), -1).sum(dim=1)
    except (NotImplementedError, AssertionError, AttributeError):
        log_ratio = new_log_prob - old_log_prob
        return log_ratio.expm1() - log_ratio
