"""
SB3's standard action distributions as "add noise to the network's output, then decide".

The noise does not depend on the output, so it can be drawn in blocks, and greedy actions are those with no noise.
"""

from typing import Any

import numpy as np
from scipy import special
from stable_baselines3.common import distributions


class Categorical:
    """The Gumbel-max trick: the largest of logits plus Gumbel noise is a sample from their softmax."""

    dtype: np.dtype = np.dtype(np.int64)

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    def noise(self, uniform: np.ndarray) -> np.ndarray:
        return -np.log(-np.log(uniform))

    def perturb(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return outputs + noise

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(1)

    def outputs(self, distribution: Any) -> np.ndarray:
        """The network's output, read back from a torch distribution."""
        return distribution.logits.cpu().numpy()


class MultiCategorical(Categorical):
    def __init__(self, policy: Any) -> None:
        ends = np.cumsum(policy.action_dist.action_dims).tolist()
        self.slices = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        actions = np.empty((len(outputs), len(self.slices)), self.dtype)
        for index, columns in enumerate(self.slices):
            actions[:, index] = outputs[:, columns].argmax(1)
        return actions

    def outputs(self, distribution: Any) -> np.ndarray:
        return np.concatenate([part.logits.cpu().numpy() for part in distribution], axis=1)


class Bernoulli(Categorical):
    dtype = np.dtype(np.float32)

    def noise(self, uniform: np.ndarray) -> np.ndarray:
        return special.logit(uniform)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(self.dtype)


class Gaussian(Categorical):
    dtype = np.dtype(np.float32)

    def noise(self, uniform: np.ndarray) -> np.ndarray:
        return special.ndtri(uniform)

    def perturb(self, outputs: np.ndarray, noise: np.ndarray, std: np.ndarray | None = None) -> np.ndarray:
        if std is None:
            std = np.exp(self.policy._parameters["log_std"].detach().numpy())
        return outputs + std * noise

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.astype(self.dtype, copy=False).reshape(-1, *self.policy.action_space.shape)

    def outputs(self, distribution: Any) -> np.ndarray:
        return distribution.loc.cpu().numpy()


SAMPLERS: dict[type, type[Categorical]] = {
    distributions.CategoricalDistribution: Categorical,
    distributions.MultiCategoricalDistribution: MultiCategorical,
    distributions.BernoulliDistribution: Bernoulli,
    distributions.DiagGaussianDistribution: Gaussian,
}
