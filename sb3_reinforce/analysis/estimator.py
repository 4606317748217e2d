"""The bias and variance of a model's gradient estimate, measured on a copy whose policy never moves."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize

from sb3_reinforce.analysis.exact import exact_gradient, has_table
from sb3_reinforce.compat.threads import few_threads
from sb3_reinforce.reinforce import Reinforce


@dataclass(frozen=True, repr=False)
class EstimatorReport:
    """
    Sizes are relative to the exact gradient's, so a bias of 0.1 is an error a tenth as long as the gradient.

    On an env with no transition table there is no exact gradient. Then there is no bias to read either, and the
    variance is in the gradient's own units.

    :param exact: ∇J, or ``None``
    :param mean: The average estimate
    :param standard_error: How far sampling alone would typically put ``mean`` from ``exact``
    :param variance: The mean squared distance of one batch's estimate from ``mean``
    :param episodes_per_batch: Multiply ``variance`` by this to compare batches of different sizes
    """

    exact: np.ndarray | None
    mean: np.ndarray
    standard_error: float
    variance: float
    episodes_per_batch: float

    def _known(self) -> np.ndarray:
        if self.exact is None:
            raise ValueError("This env has no transition table, so only the variance is known")
        return self.exact

    @property
    def bias(self) -> float:
        """|mean − exact| / |exact|. For an unbiased estimator this is near ``standard_error``, and not 0."""
        return float(np.linalg.norm(self.mean - self._known()) / np.linalg.norm(self._known()))

    @property
    def cosine(self) -> float:
        """Of the angle between ``mean`` and ``exact``."""
        return float(self.mean @ self._known() / (np.linalg.norm(self.mean) * np.linalg.norm(self._known()) or 1))

    @property
    def looks_unbiased(self) -> bool:
        """Whether the bias is within three standard errors."""
        return self.bias <= 3 * self.standard_error

    def __repr__(self) -> str:
        variance = f"variance {self.variance:.3g} at {self.episodes_per_batch:.3g} episodes a batch"
        if self.exact is None:
            return variance
        return f"bias {self.bias:.3f} (sampling error {self.standard_error:.3f}), cosine {self.cosine:.3f}, {variance}"


def measure_estimator(
    model: Reinforce, n_batches: int = 500, warmup: int = 50, env: Any = None, seed: int = 0
) -> EstimatorReport:
    """
    Measure the gradients that ``model.compute_gradient`` gives, beside :func:`exact_gradient`. The model is unchanged.

    Unless ``n_episodes`` is given, the estimate is ∇J times a positive factor, the mean episodes per ``divisor``,
    which is divided out. The baseline goes on learning throughout, as it does in training.

    :param warmup: Batches in which the baseline learns, before any is measured
    :param env: Where to play, by default the model's own env
    :param seed: As in SB3, it seeds the env and the global generators too
    """
    if not isinstance(model, Reinforce):
        raise TypeError(f"model must be one of sb3-reinforce's algorithms, not {type(model).__name__}")
    if n_batches < 2 or warmup < 0:
        raise ValueError(f"n_batches must be 2 or more and warmup 0 or more, not {n_batches} and {warmup}")
    frozen = _copy_on(model, env, seed)
    exact = exact_gradient(model, env) if has_table(model, env) else None
    if exact is not None and not exact.any():
        raise ValueError("The exact gradient is zero here, so there is nothing to measure the estimate against")

    # Running sums of each batch's gradient g and factor c, since the gradients themselves could fill the memory.
    sum_g, sum_cg, sum_gg, factors, n_episodes = np.zeros(1), np.zeros(1), 0.0, [], 0
    with few_threads(torch_too=frozen.agent.is_small), _standing_still(frozen.get_vec_normalize_env()):
        _, callback = frozen._setup_learn(0)
        for index in range(warmup + n_batches):
            frozen.collect_rollouts(frozen.env, callback, batch := frozen.rollout_buffer)
            if index >= warmup:
                gradient, factor = _ascent_direction(frozen), len(batch.episode_lengths) / batch.divisor
                sum_g, sum_cg, sum_gg = sum_g + gradient, sum_cg + factor * gradient, sum_gg + gradient @ gradient
                factors.append(factor)
                n_episodes += len(batch.episode_lengths)
            frozen.update_baseline(batch)

    mean = sum_g / np.sum(factors)
    squared_errors = sum_gg - 2 * mean @ sum_cg + mean @ mean * np.dot(factors, factors)  # Σ |g − c · mean|²
    unit = 1.0 if exact is None else exact @ exact
    variance = float(max(squared_errors, 0) / (n_batches - 1) / np.mean(factors) ** 2 / unit)
    return EstimatorReport(exact, mean, (variance / n_batches) ** 0.5, variance, n_episodes / n_batches)


@contextmanager
def _standing_still(wrapper: VecNormalize | None) -> Iterator[None]:
    """The wrapper is the user's own, and new statistics in it would change the policy."""
    if wrapper is None:
        yield
        return
    was_training, wrapper.training = wrapper.training, False
    try:
        yield
    finally:
        wrapper.training = was_training


def _copy_on(model: Reinforce, env: Any, seed: int) -> Any:
    """A silent copy of the model that plays on ``env``, or shares the model's own."""
    shared = [model.env, model.get_vec_normalize_env(), getattr(model, "_logger", None)]
    copy = deepcopy(model, {id(x): x for x in shared})
    if env is not None:
        copy.env = copy._wrap_env(env)
        copy.n_envs, copy._vec_normalize_env = copy.env.num_envs, unwrap_vec_normalize(copy.env)
    if copy.env is None:
        raise ValueError("This model has no env to play in, so pass one, as in env=gym.make(...)")
    copy._normalizes = False  # so that its statistics stand still
    copy._current_progress_remaining = 0.0  # where the default entropy bonus has ended
    copy.set_logger(Logger(None, []))
    copy.set_random_seed(seed)
    return copy


def _ascent_direction(model: Reinforce) -> np.ndarray:
    """−∇loss as the step would get it, laid out as ``policy.parameters_to_vector()``."""
    model.compute_gradient(model.rollout_buffer)
    pieces = [th.zeros_like(p) if p.grad is None else -p.grad for p in model.policy.parameters()]
    return th.cat([piece.flatten() for piece in pieces]).cpu().double().numpy()
