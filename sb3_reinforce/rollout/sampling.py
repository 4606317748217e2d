"""
SB3's standard action distributions as "add noise to the network's output, then decide".

The noise does not depend on the output, so it can be drawn in blocks, and greedy actions are those with no noise.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special
from stable_baselines3.common import distributions


class Sampler(ABC):
    def __init__(self, policy: Any) -> None:
        self.policy = policy

    @abstractmethod
    def noise(self, uniform: np.ndarray) -> np.ndarray:
        """The noise, from numbers that are uniform between 0 and 1."""

    def perturb(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return outputs + noise

    @abstractmethod
    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """One action per row."""

    def outputs(self, distribution: Any) -> np.ndarray:
        """The network's output, read back from a torch distribution."""
        return distribution.logits.cpu().numpy()


class Categorical(Sampler):
    """The Gumbel-max trick: the largest of logits plus Gumbel noise is a sample from their softmax."""

    def noise(self, uniform: np.ndarray) -> np.ndarray:
        return -np.log(-np.log(uniform))

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(1)


class MultiCategorical(Categorical):
    def __init__(self, policy: Any) -> None:
        ends = np.cumsum(policy.action_dist.action_dims).tolist()
        self.slices = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        actions = np.empty((len(outputs), len(self.slices)), np.int64)
        for index, columns in enumerate(self.slices):
            actions[:, index] = outputs[:, columns].argmax(1)
        return actions

    def outputs(self, distribution: Any) -> np.ndarray:
        return np.concatenate([part.logits.cpu().numpy() for part in distribution], axis=1)


class Bernoulli(Sampler):
    def noise(self, uniform: np.ndarray) -> np.ndarray:
        return special.logit(uniform)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(np.float32)


class Gaussian(Sampler):
    def noise(self, uniform: np.ndarray) -> np.ndarray:
        return special.ndtri(uniform)

    def perturb(self, outputs: np.ndarray, noise: np.ndarray, std: np.ndarray | None = None) -> np.ndarray:
        if std is None:
            std = np.exp(self.policy._parameters["log_std"].detach().numpy())
        return outputs + std * noise

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.astype(np.float32, copy=False).reshape(-1, *self.policy.action_space.shape)

    def outputs(self, distribution: Any) -> np.ndarray:
        return distribution.loc.cpu().numpy()


SAMPLERS: dict[type, type[Sampler]] = {
    distributions.CategoricalDistribution: Categorical,
    distributions.MultiCategoricalDistribution: MultiCategorical,
    distributions.BernoulliDistribution: Bernoulli,
    distributions.DiagGaussianDistribution: Gaussian,
}
