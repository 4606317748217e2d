"""REINFORCE along the natural gradient (Kakade, 2001), with a step of bounded KL (Schulman et al., 2015)."""

from typing import Any

import numpy as np
import torch as th
from scipy.sparse.linalg import LinearOperator, cg
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_reinforce import defaults
from sb3_reinforce.base import Env
from sb3_reinforce.compat.threads import full_precision
from sb3_reinforce.fisher import Fisher
from sb3_reinforce.optimizing import parameter_units
from sb3_reinforce.policy_setup import network_kind
from sb3_reinforce.rollout import EpisodeBuffer
from sb3_reinforce.with_baseline import ReinforceWithBaseline


class NaturalReinforce(ReinforceWithBaseline):
    """
    :class:`ReinforceWithBaseline` with another step. With g the loss's gradient and F the Fisher matrix of π::

        x = (F + damping · I)⁻¹ g
        θ ← θ − √(2 · target_kl / max(xᵀFx, its running mean)) · x

    Since KL ≈ ½ ΔθᵀFΔθ, an update moves the policy by about ``target_kl``, whatever the scale of the rewards. One whose
    gradient is fainter than usual, as from a batch that met no reward, moves it less.

    :param learning_rate: The policy has no optimiser here. As in sb3-contrib's TRPO, this rate and
        ``optimizer_class`` go to the critic, so this is another name for ``value_learning_rate``.
    :param target_kl: The step size, as a number or a schedule. A step that turns out longer is shrunk. By default
        it falls over the budget.
    :param cg_damping: More turns the step towards the plain gradient, and makes it safer where F is poorly known. By
        default it suits the spaces, the network and how rare the rewards are.
    :param cg_max_steps: The most conjugate-gradient iterations spent on x. By default they stop as soon as x is
        roughly right.
    """

    ALGORITHM, DEFAULTS = "NaturalReinforce", defaults.NATURAL
    SYNONYMS = {"learning_rate": "value_learning_rate"}  # noqa: RUF012
    _mean_curvature = 0.0  # the running mean of xᵀFx

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: Env,
        learning_rate: float | Schedule | None = None,
        *,
        target_kl: float | Schedule | None = None,
        cg_damping: float | None = None,
        cg_max_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        if learning_rate is not None and kwargs.setdefault("value_learning_rate", learning_rate) is not learning_rate:
            raise ValueError("Give learning_rate or value_learning_rate: in NaturalReinforce both are the critic's")
        self.cg_damping = cg_damping
        self.cg_max_steps = cg_max_steps
        super().__init__(policy, env, learning_rate, target_kl=target_kl, **kwargs)

    def take_step(self, batch: EpisodeBuffer) -> None:
        """Follow the natural gradient. ``train`` then shrinks the step if its true KL is over the bound."""
        target_kl, damping = self.current_target_kl, self.current_damping  # δ and λ
        with full_precision(self.device):
            fisher = Fisher(self.agent, batch, parameter_units(self.policy, self._action_unit))
            gradient = fisher.gradient()
            if not (target_kl and gradient.any()):
                return
            shape = len(gradient), len(gradient)
            damped = LinearOperator(shape, lambda v: fisher.times(v) + damping * v, dtype=gradient.dtype)
            scale = float(np.abs(gradient).max())  # which keeps float32's squares in range
            direction, _ = cg(damped, gradient / scale, **self._cg_limits)  # x
            curvature = float(direction @ fisher.times(direction))  # xᵀFx
        decay = defaults.curvature_decay(self._total_timesteps)
        self._mean_curvature += (1 - decay) * (curvature * scale**2 - self._mean_curvature)  # m
        curvature = max(curvature, self._mean_curvature / scale**2)
        if curvature > 0:
            fisher.move(-((2 * target_kl / curvature) ** 0.5) * direction)

    @property
    def current_target_kl(self) -> float | None:
        if self.target_kl is None:
            return defaults.target_kl(self._step.first_kl, self._current_progress_remaining, self._total_timesteps)
        return super().current_target_kl

    @property
    def current_damping(self) -> float:
        return self._step.damping if self.cg_damping is None else self.cg_damping

    @property
    def _cg_limits(self) -> dict[str, float]:
        if self.cg_max_steps is None:
            return {"maxiter": self.agent.affordable(defaults.CG_STEPS), "rtol": defaults.CG_TOLERANCE}
        return {"maxiter": self.cg_max_steps}

    @property
    def _step(self) -> defaults.NaturalStep:
        return defaults.step_for_batch(self._usual_step, self.rollout_buffer.rewards)

    @property
    def _exploration(self) -> defaults.Exploration:
        return self._step.exploration

    def make_value_optimizer(self, groups: list[dict[str, Any]]) -> th.optim.Optimizer:
        return self.policy.optimizer_class(groups, **{"lr": 0.0, **self.policy.optimizer_kwargs})

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.value_learning_rate is not None:
            self.learning_rate = self.value_learning_rate
        self._usual_step = defaults.natural_step(self.observation_space, self.action_space, network_kind(self.policy))

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_usual_step"]
