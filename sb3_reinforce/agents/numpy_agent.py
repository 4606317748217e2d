"""The agents for plain MLPs on the CPU, which act in NumPy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_reinforce.agents.mlp import Mlp
from sb3_reinforce.agents.torch_agent import TorchAgent
from sb3_reinforce.observations import Observations, build, by_key, first_invalid
from sb3_reinforce.rollout.buffer import EpisodeBuffer


class NumpyAgent(TorchAgent):
    is_small = True

    def __init__(self, policy: ActorCriticPolicy, rng: np.random.Generator, sde_sample_freq: int) -> None:
        super().__init__(policy, rng, sde_sample_freq)
        self._actor, self._critic = (Mlp(policy, *modules) for modules in _networks(policy))

    @classmethod
    def suits(cls, policy: ActorCriticPolicy) -> bool:
        return super().suits(policy) and is_plain(policy)

    def follow_weights(self) -> None:
        self._actor.follow_weights()

    def _numpy_outputs(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray:
        return self._actor.outputs(observations)

    def _torch_outputs(self, observations: Observations, masks: np.ndarray | None) -> th.Tensor:
        return self._actor(observations)

    def state_values(self, observations: Observations) -> th.Tensor:
        return self._critic(observations).flatten()

    def training(self, batch: EpisodeBuffer, modules: Sequence[nn.Module] | None = None) -> AbstractContextManager:  # type: ignore[override]
        return nullcontext()  # these layers do the same in either mode

    def _as_batch(self, observation: Observations, needed: bool) -> tuple[Observations, int | None] | None:
        space, given = self.policy.observation_space, by_key(observation)
        batch_shapes = {_batch_shape(given.get(key), subspace) for key, subspace in by_key(space).items()}
        if len(batch_shapes) > 1 or (batch_shape := batch_shapes.pop()) is None:
            return super()._as_batch(observation, needed)  # SB3 knows what to make of it, or what to say
        batch = build(space, lambda key, x: np.asarray(given[key]).reshape(-1, *x.shape))  # type: ignore[misc]
        return batch, batch_shape[0] if batch_shape else None


def is_plain(policy: ActorCriticPolicy) -> bool:
    return all(Mlp.suits(*modules) for modules in _networks(policy))


def _networks(policy: ActorCriticPolicy) -> list[tuple[nn.Module, nn.Sequential, nn.Module]]:
    """The features extractor, hidden layers and last layer of the actor, and of the critic."""
    return [
        (policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net),
        (policy.vf_features_extractor, policy.mlp_extractor.value_net, policy.value_net),
    ]


def _batch_shape(given: object, space: spaces.Space) -> tuple[int, ...] | None:
    """``()`` for one valid observation, ``(n,)`` for a batch of them, and ``None`` for anything else."""
    if not isinstance(given, np.ndarray | np.generic | int):
        return None
    array, shape = np.asarray(given), space.shape or ()
    n_leading = array.ndim - len(shape)
    if n_leading not in (0, 1) or array.shape[n_leading:] != shape or not array.size:
        return None
    if not isinstance(space, spaces.Box) and (array.dtype.kind == "f" or first_invalid(array[None], space)):
        return None
    return array.shape[:n_leading]
