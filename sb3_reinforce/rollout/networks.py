"""One way to ask any SB3 actor-critic policy for π and V, by the quickest route that gives the policy's own answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor, NatureCNN
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_reinforce.rollout.mlp import MANY_ROWS, Mlp, is_untouched
from sb3_reinforce.rollout.observations import Observations, n_rows

POLICY_METHODS = (
    "__call__",
    "_get_action_dist_from_latent",
    "_predict",
    "evaluate_actions",
    "extract_features",
    "forward",
    "get_distribution",
    "obs_to_tensor",
    "predict",
    "predict_values",
)


@contextmanager
def unvalidated() -> Iterator[None]:
    """Skip torch's checks on distributions, which are slow and do not say where a NaN came from."""
    before = th.distributions.Distribution._validate_args
    th.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        th.distributions.Distribution.set_default_validate_args(before)


def has_convolutions(policy: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) for module in policy.modules())


class Networks:
    """
    ``standard`` policies are wired as SB3 wires them, so the actor can run without the critic. Of those, plain MLPs
    have a ``pi`` and a ``vf`` that run in NumPy. Any other policy is called just as A2C calls it.
    """

    def __init__(self, policy: Any) -> None:
        self.policy, self.device = policy, policy.device
        self._modules = list(policy.modules())
        self._structure = self._describe()
        self.standard = (
            all(getattr(type(policy), name, None) is getattr(ActorCriticPolicy, name) for name in POLICY_METHODS)
            and not any(name in vars(policy) for name in POLICY_METHODS)
            and type(policy.mlp_extractor) is MlpExtractor
            and not any(name.startswith("forward") for name in vars(policy.mlp_extractor))
            and is_untouched(policy)
            and is_untouched(policy.mlp_extractor)
            and not (nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks)
        )
        self.costly = has_convolutions(policy)  # so optional passes over the batch take smaller samples
        self.pi = self.vf = None
        if self.standard:
            hidden = policy.mlp_extractor
            self.pi = Mlp.of(policy, policy.pi_features_extractor, hidden.policy_net, policy.action_net)
            self.vf = Mlp.of(policy, policy.vf_features_extractor, hidden.value_net, policy.value_net)

    def _describe(self) -> list[Any]:
        return [
            (len(x), len(x["_forward_hooks"]), len(x["_forward_pre_hooks"]), *x["_modules"].values())
            for x in map(vars, self._modules)
        ]

    def describes(self, policy: Any) -> bool:
        """Whether the policy still has the modules, and no more hooks, than it had."""
        return policy is self.policy and self._describe() == self._structure

    def follow_weights(self) -> None:
        if self.pi is not None:
            self.pi.follow_weights()

    def tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, dtype=th.float32, device=self.device)

    def evaluate(self, observations: Observations, actions: np.ndarray) -> tuple[th.Tensor, Distribution]:
        """log π(a|s) as ``(n,)``, and π(·|s)."""
        policy = self.policy
        if isinstance(policy.action_space, spaces.Discrete):
            taken = th.as_tensor(actions.reshape(-1), device=self.device)
        else:
            taken = self.tensor(actions.reshape(len(actions), -1))
        if self.standard:
            distribution = self.distribution(observations)
            return distribution.log_prob(taken), distribution
        # A custom `evaluate_actions` may differ from `get_distribution`, as when it masks actions. It leaves the
        # distribution that it used in `action_dist`.
        policy.action_dist.distribution = None
        _, log_prob, _ = policy.evaluate_actions(obs_as_tensor(observations, self.device), taken)
        used = policy.action_dist.distribution is not None
        return log_prob.flatten(), copy(policy.action_dist) if used else self.distribution(observations)

    def distribution(self, observations: Observations) -> Distribution:
        # SB3 reuses one object for every call, hence the copy.
        if self.pi is None:
            tensor: Any = obs_as_tensor(observations, self.device)
            if type(self.policy.features_extractor) is NatureCNN and th.is_grad_enabled():
                tensor = tensor.contiguous(memory_format=th.channels_last)  # for a quicker backward pass
            return copy(self.policy.get_distribution(tensor))
        self.pi.follow_weights()
        return copy(self.policy._get_action_dist_from_latent(self.pi.latent(observations)))

    def values(self, observations: Observations) -> th.Tensor:
        """V(s) as ``(n,)``."""
        if self.vf is None:
            return self.policy.predict_values(obs_as_tensor(observations, self.device)).flatten()
        self.vf.follow_weights()
        if th.is_grad_enabled() or n_rows(observations) >= MANY_ROWS:
            return self.policy.value_net(self.vf.latent(observations)).flatten()
        return th.from_numpy(self.vf(observations).ravel())
