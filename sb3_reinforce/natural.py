"""REINFORCE along the natural gradient (Kakade, 2001), with a step of bounded KL (Schulman et al., 2015)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from scipy.sparse.linalg import LinearOperator, cg
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_reinforce.trust_region import TrustRegion
from sb3_reinforce.with_baseline import ReinforceWithBaseline

FISHER_ROWS, CNN_FISHER_ROWS = 1024, 32


class NaturalReinforce(ReinforceWithBaseline):
    """
    :class:`ReinforceWithBaseline` with another step. With g the loss's gradient and F the Fisher matrix of π::

        x = (F + damping · I)⁻¹ g
        θ ← θ − √(2 · target_kl / xᵀFx) · x

    Since KL ≈ ½ ΔθᵀFΔθ, every update moves the policy about equally far, whatever the size of g.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a policy class
    :param env: An env, its id, a ``VecEnv`` or a Gymnasium ``VectorEnv``
    :param learning_rate: The policy has no optimiser here. As in sb3-contrib's TRPO, this rate, ``optimizer_class``
        and ``max_grad_norm`` go to the critic, so this is another name for ``value_learning_rate``.
    :param target_kl: The step size, as a number or a schedule. A step that turns out longer is shrunk.
    :param cg_damping: More turns the step towards the plain gradient, and makes it safer where F is poorly known
    :param cg_max_steps: The most conjugate-gradient iterations spent on x
    :param kwargs: The arguments of :class:`ReinforceWithBaseline`
    """

    ALGORITHM = "NaturalReinforce"
    MIN_STEPS, MIN_EPISODES = 1024, 4
    VALUE_LEARNING_RATE, MIN_VALUE_STEPS = 3e-3, 20

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: Any,
        learning_rate: float | Schedule | None = None,
        *,
        target_kl: float | Schedule = 0.01,
        cg_damping: float = 0.1,
        cg_max_steps: int = 10,
        **kwargs: Any,
    ) -> None:
        if learning_rate is not None and kwargs.setdefault("value_learning_rate", learning_rate) is not learning_rate:
            raise ValueError("Give learning_rate or value_learning_rate: in NaturalReinforce both are the critic's")
        self.cg_damping = cg_damping
        self.cg_max_steps = cg_max_steps
        super().__init__(policy, env, learning_rate, target_kl=target_kl, **kwargs)

    def _step(self, region: TrustRegion) -> None:
        """Follow the natural gradient. ``train`` then shrinks the step if its true KL is over the bound."""
        assert region.target_kl is not None
        parameters = [parameter for parameter in self.policy.parameters() if parameter.grad is not None]
        gradient = _flatten([parameter.grad for parameter in parameters])
        if not gradient.any():
            return
        fisher = self._fisher_product(parameters)
        damped = LinearOperator((len(gradient),) * 2, lambda v: fisher(v) + self.cg_damping * v, dtype=gradient.dtype)
        direction, _ = cg(damped, gradient / np.abs(gradient).max(), maxiter=self.cg_max_steps)
        curvature = float(direction @ fisher(direction))
        if curvature > 0:
            step = (2 * region.target_kl / curvature) ** 0.5 * direction
            for parameter, change in zip(parameters, _shaped_like(parameters, step), strict=True):
                parameter.detach().sub_(change)

    def _fisher_product(self, parameters: list[Any]) -> Callable[[np.ndarray], np.ndarray]:
        """v ↦ Fv on a sample of the batch. F is the Hessian of KL(π ‖ π_θ) at π_θ = π, and is never formed."""
        batch, networks = self.rollout_buffer, self._actor.networks
        steps = batch.steps(batch.sample_rows(CNN_FISHER_ROWS if networks.costly else FISHER_ROWS, self._rng))
        with th.no_grad():
            _, fixed = networks.evaluate(*steps)
        log_prob, moving = networks.evaluate(*steps)
        slopes = th.autograd.grad(kl_divergence(fixed, moving).sum() / len(log_prob), parameters, create_graph=True)
        return lambda v: _flatten(th.autograd.grad(slopes, parameters, _shaped_like(parameters, v), retain_graph=True))

    def _make_value_optimizer(self, groups: list[dict[str, Any]]) -> th.optim.Optimizer:
        return self.policy.optimizer_class(groups, **{"lr": 0.0, **self.policy.optimizer_kwargs})

    @classmethod
    def load(cls, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        if "learning_rate" in kwargs:
            kwargs.setdefault("value_learning_rate", kwargs["learning_rate"])
        return super().load(*args, **kwargs)

    def _check_arguments(self) -> None:
        if self.target_kl is None:
            raise ValueError("target_kl is NaturalReinforce's step size, so it must be a number or a schedule")
        super()._check_arguments()


def _flatten(tensors: Any) -> np.ndarray:
    return th.cat([tensor.reshape(-1) for tensor in tensors]).cpu().numpy()


def _shaped_like(parameters: list[Any], vector: np.ndarray) -> list[th.Tensor]:
    pieces = th.as_tensor(vector).to(parameters[0]).split([parameter.numel() for parameter in parameters])
    return [piece.view_as(parameter) for piece, parameter in zip(pieces, parameters, strict=True)]
