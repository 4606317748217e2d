"""The agents for gSDE (Raffin, Kober and Stulp, 2021), whose noise is the last hidden layer times a random matrix."""

import numpy as np
import torch as th
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_reinforce.agents.agent import without_nan
from sb3_reinforce.agents.distributions import Distribution, Reported
from sb3_reinforce.agents.mlp import Mlp
from sb3_reinforce.agents.numpy_agent import NumpyAgent, is_plain
from sb3_reinforce.agents.recurrent import RecurrentAgent
from sb3_reinforce.agents.torch_agent import TorchAgent, is_standard
from sb3_reinforce.observations import Observations


def uses_sde(policy: ActorCriticPolicy) -> bool:
    return type(policy.action_dist) is StateDependentNoiseDistribution


class StateDependentNoise(TorchAgent):
    """For agents whose outputs are the last hidden layer, and not the means."""

    def follow_weights(self) -> None:
        super().follow_weights()
        self._last_layer = [tensor.numpy(force=True) for tensor in self.policy.action_net.parameters()]

    def _choose(self, outputs: np.ndarray, envs: np.ndarray) -> np.ndarray:
        if self._sde_noise_is_due():
            with th.no_grad():
                self.policy.reset_noise(self._n_envs)
            self._matrices = self.policy.action_dist.exploration_matrices.numpy(force=True)  # type: ignore[attr-defined]
        weight, bias = self._last_layer
        actions = outputs.dot(weight.T) + bias
        if not self.greedy:
            actions += (outputs[:, None] @ self._matrices.take(envs, 0))[:, 0]
        actions = np.tanh(without_nan(actions)) if self.policy.squash_output else without_nan(actions)
        return actions.reshape(-1, *self.space.shape)  # type: ignore[misc]

    @th.no_grad()
    def _predicted(self, outputs: np.ndarray, deterministic: bool) -> np.ndarray:
        actions = self.policy._get_action_dist_from_latent(self.tensor(outputs)).get_actions(deterministic)
        return actions.cpu().numpy().reshape(-1, *self.space.shape)  # type: ignore[misc]

    def _distribution_from(self, outputs: th.Tensor, actions: np.ndarray) -> Distribution:
        used = self.policy._get_action_dist_from_latent(outputs)
        return Reported(used.log_prob(self._actions_on_device(actions)), used.entropy(), used)


class SdeAgent(StateDependentNoise, NumpyAgent):
    @classmethod
    def suits(cls, policy: ActorCriticPolicy) -> bool:
        return uses_sde(policy) and is_standard(policy) and is_plain(policy)

    def _numpy_outputs(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray:
        return self._actor.latent(observations)

    def _torch_outputs(self, observations: Observations, masks: np.ndarray | None) -> th.Tensor:
        return self._actor.torch_latent(observations)


class RecurrentSdeAgent(StateDependentNoise, RecurrentAgent):
    @classmethod
    def suits(cls, policy: ActorCriticPolicy) -> bool:
        return RecurrentAgent.suits(policy) and uses_sde(policy)

    def _numpy_head(self, actor: Mlp, latent: np.ndarray) -> np.ndarray:
        return latent.copy()  # with no hidden layers it is the memory itself, which the next step overwrites

    def _actor_head(self, latent: th.Tensor) -> th.Tensor:
        return self.policy.mlp_extractor.forward_actor(latent)
