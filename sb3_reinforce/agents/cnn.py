"""The agent for a CNN that π and V share. That is nearly all the work, so frames pass it as seldom as can be."""

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn

from sb3_reinforce.agents.agent import has_convolutions
from sb3_reinforce.agents.kernels import quick_linear
from sb3_reinforce.agents.torch_agent import TorchAgent, is_untouched
from sb3_reinforce.defaults import CRITIC_SAMPLE
from sb3_reinforce.observations import Observations, Rows
from sb3_reinforce.rollout.buffer import EpisodeBuffer

MOST_FEATURES = 4096  # wider ones would take about as much memory as the frames


class CnnAgent(TorchAgent):
    """It keeps the features that it acted on, and the critic reads those."""

    def __init__(self, policy: ActorCriticPolicy, rng: np.random.Generator, sde_sample_freq: int) -> None:
        super().__init__(policy, rng, sde_sample_freq)
        extractor = policy.pi_features_extractor
        self._scales_pixels = policy.normalize_images and is_image_space(policy.observation_space)
        is_plain = type(extractor) is NatureCNN and all(map(is_untouched, extractor.modules()))
        self._is_nature = is_plain and [type(layer) for layer in extractor.linear] == [nn.Linear, nn.ReLU]  # type: ignore[union-attr]

    @classmethod
    def suits(cls, policy: ActorCriticPolicy) -> bool:
        is_shared = policy.pi_features_extractor is policy.vf_features_extractor
        return super().suits(policy) and is_shared and has_convolutions(policy) and policy.features_dim <= MOST_FEATURES

    def begin_rollout(self, n_envs: int, greedy: bool = False) -> None:
        super().begin_rollout(n_envs, greedy)
        self._features: list[np.ndarray] = []

    def _act(self, observations: Observations, envs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        actions = super()._act(observations, envs, masks)
        self._features.append(self._last_features.numpy(force=True).copy())  # torch's small blocks would pin large ones
        return actions

    def acted_features(self) -> np.ndarray:
        features, self._features = np.concatenate(self._features), []
        return features

    def _actor_features(self, observations: Observations) -> th.Tensor:
        features = self._nature_features(observations) if self._is_nature else super()._actor_features(observations)
        self._last_features = features.detach()
        return features

    def _nature_features(self, observations: Observations) -> th.Tensor:
        """SB3's own steps, with the channels last, for a quicker backward pass."""
        extractor, frames = self.policy.pi_features_extractor, self.on_device(observations)
        assert isinstance(frames, th.Tensor) and isinstance(extractor, NatureCNN)
        layout = th.channels_last if th.is_grad_enabled() else th.preserve_format
        pixels = frames.to(th.float32, memory_format=layout, copy=True)
        if self._scales_pixels:
            pixels /= 255
        return quick_linear(extractor.cnn(pixels), extractor.linear[0]).relu()  # type: ignore[arg-type]

    def values(self, batch: EpisodeBuffer, rows: Rows) -> th.Tensor:
        if batch.features is None:
            return super().values(batch, rows)
        latent = self.policy.mlp_extractor.forward_critic(self.tensor(batch.features[rows]))
        return self.policy.value_net(latent).flatten()

    def value_sample(self, batch: EpisodeBuffer) -> Rows:
        if batch.features is None:
            return super().value_sample(batch)
        return self.rng.choice(len(batch), min(CRITIC_SAMPLE.mlp, len(batch)), replace=False)
