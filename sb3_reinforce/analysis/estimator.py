"""The bias and variance of a model's gradient estimate, measured by training a copy whose policy never moves."""

from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import torch as th

from sb3_reinforce.analysis.exact import exact_gradient
from sb3_reinforce.natural import NaturalReinforce
from sb3_reinforce.reinforce import Reinforce


@dataclass(frozen=True, repr=False)
class EstimatorReport:
    """
    Sizes are relative to the exact gradient's, so a bias of 0.1 is an error a tenth as long as the gradient.

    :param exact: ∇J
    :param mean: The average estimate
    :param standard_error: How far sampling alone would typically put ``mean`` from ``exact``
    :param variance: The mean squared distance of one batch's estimate from ``mean``
    :param episodes_per_batch: Multiply ``variance`` by this to compare batches of different sizes
    """

    exact: np.ndarray
    mean: np.ndarray
    standard_error: float
    variance: float
    episodes_per_batch: float

    @property
    def bias(self) -> float:
        """|mean − exact| / |exact|. For an unbiased estimator this is near ``standard_error``, and not 0."""
        return float(np.linalg.norm(self.mean - self.exact) / np.linalg.norm(self.exact))

    @property
    def cosine(self) -> float:
        """Of the angle between ``mean`` and ``exact``."""
        return float(self.mean @ self.exact / (np.linalg.norm(self.mean) * np.linalg.norm(self.exact) or 1))

    @property
    def looks_unbiased(self) -> bool:
        """Whether the bias is within three standard errors."""
        return self.bias <= 3 * self.standard_error

    def __repr__(self) -> str:
        return (
            f"bias {self.bias:.3f} (sampling error {self.standard_error:.3f}), cosine {self.cosine:.3f}, "
            f"variance {self.variance:.3g} at {self.episodes_per_batch:.3g} episodes a batch"
        )


def measure_estimator(
    model: Reinforce, n_batches: int = 500, warmup: int = 50, env: Any = None, seed: int = 0
) -> EstimatorReport:
    """
    Compare the gradients that ``train`` hands to the optimiser with :func:`exact_gradient`. The model is unchanged.

    Under ``n_steps`` the estimate is ∇J times a positive factor, the mean episodes per ``divisor``, which is divided
    out. The baseline goes on learning throughout, as it does in training.

    :param warmup: Batches in which the baseline learns, before any is measured
    :param env: Where to play, by default the model's own env
    """
    if not isinstance(model, Reinforce):
        raise TypeError(f"model must be one of sb3-reinforce's algorithms, not {type(model).__name__}")
    if n_batches < 2 or warmup < 0:
        raise ValueError(f"n_batches must be 2 or more and warmup 0 or more, not {n_batches} and {warmup}")
    exact = exact_gradient(model, env)
    if not exact.any():
        raise ValueError("The exact gradient is zero here, so there is nothing to measure the estimate against")
    model.save(file := BytesIO())
    frozen: Any = type(model).load(file, env or model.get_env(), model.device, seed=seed, verbose=0)
    frozen.tensorboard_log, frozen.normalize_observations = None, False
    gradients: list[np.ndarray] = []

    def record(*_: Any) -> None:
        pieces = [th.zeros_like(p) if p.grad is None else -p.grad for p in frozen.policy.parameters()]
        gradients[:] = [th.nn.utils.parameters_to_vector(pieces).double().cpu().numpy()]

    frozen.policy.optimizer.step = record
    if isinstance(frozen, NaturalReinforce):
        vars(frozen)["_step"] = record

    _, callback = frozen._setup_learn(0)
    # Running sums of each batch's gradient g and factor c, since the gradients themselves could fill the memory.
    sum_g, sum_cg, sum_gg, factors, n_episodes = np.zeros_like(exact), np.zeros_like(exact), 0.0, [], 0
    for index in range(warmup + n_batches):
        frozen.collect_rollouts(frozen.env, callback, batch := frozen.rollout_buffer)
        frozen.train()
        if index >= warmup:
            (gradient,), factor = gradients, len(batch.episode_lengths) / batch.divisor
            sum_g, sum_cg, sum_gg = sum_g + gradient, sum_cg + factor * gradient, sum_gg + gradient @ gradient
            factors.append(factor)
            n_episodes += len(batch.episode_lengths)

    mean = sum_g / np.sum(factors)
    squared_errors = sum_gg - 2 * mean @ sum_cg + mean @ mean * np.dot(factors, factors)  # Σ |g − c · mean|²
    variance = float(max(squared_errors, 0) / (n_batches - 1) / np.mean(factors) ** 2 / (exact @ exact))
    return EstimatorReport(exact, mean, (variance / n_batches) ** 0.5, variance, n_episodes / n_batches)
