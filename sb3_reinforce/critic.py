"""Fitting V(s), without disturbing π and whatever the scale of the rewards."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor

from sb3_reinforce.rollout import EpisodeBuffer
from sb3_reinforce.rollout.networks import Networks
from sb3_reinforce.rollout.observations import Observations, join, n_rows, parts, take

MINIBATCH = 256
SCALE_DECAY = 0.9


class Critic:
    """
    Trains those of a policy's parameters that V depends on and π does not. A shared CNN belongs to π.

    Errors are divided by ``scale``, the running size of the returns, and the last layer's steps are multiplied by
    it. That is the same as fitting targets of unit scale with PopArt (van Hasselt et al., 2016), but the weights
    stay in reward units, so a change of scale moves no prediction.
    """

    def __init__(self, policy: Any, make_optimizer: Callable[[list[dict[str, Any]]], th.optim.Optimizer]) -> None:
        self.parameters = _critic_only(policy)
        self.layers = policy.value_net, policy.mlp_extractor
        own = set(self.parameters)
        self.head = own & set(policy.value_net.parameters())
        groups = [[p for p in self.parameters if (p in self.head) == in_head] for in_head in (True, False)]
        self.optimizer = make_optimizer([{"params": group} for group in groups])
        self.modules = [m for m in policy.modules() if (inside := set(m.parameters())) and inside <= own]
        self.scale = 0.0

    def start_at_zero(self, policy: Any) -> None:
        """A random V would drown small rewards in noise."""
        if isinstance(policy.value_net, th.nn.Linear):
            for parameter in self.head:
                th.nn.init.zeros_(parameter)

    @th.no_grad()
    def predict(self, networks: Networks, batch: EpisodeBuffer, observations: Observations) -> np.ndarray:
        values = np.empty(n_rows(observations))
        for rows in batch.chunks(len(values)):
            values[rows] = networks.values(take(observations, rows)).cpu().numpy()
        return values

    def fit(
        self,
        networks: Networks,
        batch: EpisodeBuffer,
        rng: np.random.Generator,
        learning_rate: float,
        n_steps: int,
        max_grad_norm: float | None,
    ) -> None:
        """Take ``n_steps`` steps down the mean of ((V(s_t) − G_t) / scale)²."""
        square = float(np.mean(batch.returns**2))
        self.scale = (SCALE_DECAY * self.scale**2 + (1 - SCALE_DECAY) * square if self.scale else square) ** 0.5
        if self.scale < 1e-20:  # no reward yet, or none for so long that float32 could not divide by it
            self.scale = 0.0
        scale = self.scale or 1.0
        head_group, body_group = self.optimizer.param_groups
        head_group["lr"], body_group["lr"] = learning_rate * scale, learning_rate
        # Only the critic's own layers train: a shared BatchNorm in training mode would move π.
        modal = self.modules if networks.vf is None and len(batch) > 1 else []
        for module in modal:
            module.train()
        size = MINIBATCH // 16 if networks.costly else MINIBATCH
        parameters = [parameter for parameter in self.parameters if parameter.requires_grad]
        for _ in range(n_steps if parameters else 0):
            rows = batch.sample_rows(size, rng)
            values = networks.values(take(batch.observations, rows))
            errors = (values.detach() - networks.tensor(batch.returns[rows])) / scale
            gradients = th.autograd.grad(values, parameters, errors * (2 / len(rows) / scale))
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient * scale if parameter in self.head else gradient
            if max_grad_norm is not None:
                th.nn.utils.clip_grad_norm_(parameters, max_grad_norm)
            self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None
        for module in modal:
            module.eval()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scale": self.scale}

    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.scale = state["scale"]


@th.enable_grad()
def _critic_only(policy: Any) -> list[th.Tensor]:
    """Ask autograd, since a custom policy may share any layer between the two."""
    policy.set_training_mode(False)
    obs = join({key: np.zeros((1, *x.shape), x.dtype) for key, x in parts(policy.observation_space).items()})
    action = np.zeros((1, *policy.action_space.shape), policy.action_space.dtype)
    parameters = [parameter for parameter in policy.parameters() if parameter.requires_grad]

    def reached(output: th.Tensor) -> list[bool]:
        return [gradient is not None for gradient in th.autograd.grad(output.sum(), parameters, allow_unused=True)]

    in_value = reached(policy.predict_values(obs_as_tensor(obs, policy.device)))
    in_policy = reached(Networks(policy).evaluate(obs, action)[0])
    return [p for p, value, actor in zip(parameters, in_value, in_policy, strict=True) if value and not actor]
