"""π(·|s_t) at some steps, together with the actions that were taken there. Every result is ``(n_steps,)``."""

import math
from functools import cached_property
from typing import Any

import torch as th
from stable_baselines3.common import distributions as sb3
from torch.nn.functional import softplus

FORBIDDEN = -1e30  # the logit of an option that does not exist. Unlike −∞, it gives 0 when multiplied by 0.


class Distribution:
    """Any distribution. Where no formula is known, entropy and KL are estimated from the actions that were taken."""

    log_prob: th.Tensor  # log π(a_t|s_t)

    def entropy(self) -> th.Tensor:
        return -self.log_prob

    def kl(self, other: Distribution) -> th.Tensor:
        """KL(self ‖ other)"""
        log_ratio = other.log_prob - self.log_prob
        return log_ratio.expm1() - log_ratio


class Categorical(Distribution):
    """
    One or more independent choices.

    :param logits: ``(n_choices, n_options, n_steps)``. Torch is slow along a short last axis, so the steps come last.
    :param actions: ``(n_steps, n_choices)``
    """

    def __init__(self, logits: th.Tensor, actions: th.Tensor) -> None:
        self.log_p, self._actions = logits.log_softmax(1), actions

    @cached_property
    def log_prob(self) -> th.Tensor:  # type: ignore[override]
        return self.log_p.gather(1, self._actions.T[:, None]).sum((0, 1))

    def entropy(self) -> th.Tensor:
        return -(self.log_p.exp() * self.log_p).sum((0, 1))

    def kl(self, other: Categorical) -> th.Tensor:  # type: ignore[override]
        return (self.log_p.exp() * (self.log_p - other.log_p)).sum((0, 1))


class Bernoulli(Categorical):
    """Choices between 0, whose logit is 0, and 1. ``logits`` and ``actions`` are ``(n_steps, n_choices)``."""

    def __init__(self, logits: th.Tensor, actions: th.Tensor) -> None:
        super().__init__(th.stack([th.zeros_like(logits.T), logits.T], dim=1), actions.long())


class Gaussian(Distribution):
    """``mean`` and ``actions`` are ``(n_steps, action_dim)``, and ``log_std`` is ``(action_dim,)``."""

    def __init__(self, mean: th.Tensor, log_std: th.Tensor, actions: th.Tensor) -> None:
        self.mean, self.log_std, self._actions = mean, log_std.clone(), actions  # a step changes the parameter

    @cached_property
    def log_prob(self) -> th.Tensor:  # type: ignore[override]
        distance = (self._actions - self.mean) / self.log_std.exp()
        return -(distance.square() / 2 + (self.log_std + math.log(2 * math.pi) / 2)).sum(1)

    def entropy(self) -> th.Tensor:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum().expand(len(self.mean))

    def kl(self, other: Gaussian) -> th.Tensor:  # type: ignore[override]
        log_ratio, distance = 2 * (self.log_std - other.log_std), (self.mean - other.mean) / other.log_std.exp()
        return (distance.square() + (log_ratio.expm1() - log_ratio)).sum(1) / 2


class Reported(Distribution):
    """What a policy's own code reports, and the torch distribution that it used."""

    def __init__(self, log_prob: th.Tensor, entropy: th.Tensor | None, used: sb3.Distribution) -> None:
        self.log_prob, self._entropy = log_prob.flatten(), entropy
        inner: Any = getattr(used, "distribution", None)
        self.parts = inner if isinstance(inner, list) else [inner]

    def entropy(self) -> th.Tensor:
        return super().entropy() if self._entropy is None else self._entropy.flatten()

    def kl(self, other: Reported) -> th.Tensor:  # type: ignore[override]
        try:
            terms = [_kl(p, q).reshape(len(self.log_prob), -1) for p, q in zip(self.parts, other.parts, strict=True)]
        except NotImplementedError:
            return super().kl(other)
        return th.cat(terms, dim=1).sum(1)


def _kl(p: th.distributions.Distribution, q: th.distributions.Distribution) -> th.Tensor:
    """Torch's KL is infinite as soon as a probability rounds to 0 or 1, so use logits where there are some."""
    if isinstance(p, th.distributions.Bernoulli):
        return p.logits.sigmoid() * (p.logits - q.logits) - softplus(p.logits) + softplus(q.logits)  # type: ignore[attr-defined]
    if isinstance(p, th.distributions.Categorical):
        return p.logits.exp() * (p.logits.clamp(min=FORBIDDEN) - q.logits.clamp(min=FORBIDDEN))  # type: ignore[attr-defined]
    return th.distributions.kl_divergence(p, q)
