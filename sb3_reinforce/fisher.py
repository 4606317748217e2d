"""Products with the Fisher matrix, which is never formed."""

from collections.abc import Iterable

import numpy as np
import torch as th

from sb3_reinforce import defaults
from sb3_reinforce.agents import Agent
from sb3_reinforce.optimizing import Units
from sb3_reinforce.rollout import EpisodeBuffer

NUDGE = 1e-3  # the length of εv: small beside the weights, and large beside their rounding


class Fisher:
    """
    The Fisher matrix F of π on a sample of the batch. Vectors cover the parameters with a gradient, in ``units``.

    Nudge the weights by εv. The gradient of KL(π_nudged ‖ π) with respect to π's weights is then −εFv, to first order.
    That takes no second derivative, which fused attention and LSTM kernels lack.
    """

    def __init__(self, agent: Agent, batch: EpisodeBuffer, units: Units) -> None:
        self._agent, self._batch, self._rows = agent, batch, agent.sample(batch, defaults.FISHER_SAMPLE)[0]
        self._parameters = [parameter for parameter in agent.policy.parameters() if parameter.grad is not None]
        self._weights = [parameter.detach().clone() for parameter in self._parameters]
        self._units = _flatten(units.get(p, p.new_ones(())).expand_as(p) for p in self._parameters) if units else 1
        self._pi = agent.evaluate(batch, self._rows)

    def gradient(self) -> np.ndarray:
        """The gradient that the parameters hold."""
        return self._units * _flatten(parameter.grad for parameter in self._parameters if parameter.grad is not None)

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Fv"""
        epsilon = NUDGE / (float(np.linalg.norm(vector)) or 1.0)
        try:
            self.move(epsilon * vector)
            with th.no_grad():
                nudged = self._agent.evaluate(self._batch, self._rows)
        finally:
            for parameter, weights in zip(self._parameters, self._weights, strict=True):
                parameter.data.copy_(weights)
        kl = nudged.kl(self._pi).mean()
        slopes = th.autograd.grad(kl, self._parameters, retain_graph=True, materialize_grads=True)
        return _flatten(slopes) * (self._units / -epsilon)

    def move(self, step: np.ndarray) -> None:
        """Add a vector to the weights. Going through ``data`` leaves autograd's record of π usable."""
        pieces = self._agent.tensor(step * self._units).split([parameter.numel() for parameter in self._parameters])
        for parameter, piece in zip(self._parameters, pieces, strict=True):
            parameter.data.add_(piece.view(parameter.shape))


def _flatten(tensors: Iterable[th.Tensor]) -> np.ndarray:
    return th.cat([tensor.reshape(-1) for tensor in tensors]).cpu().numpy()
