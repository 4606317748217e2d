"""Keeping the statistics by which a policy scales its observations up to date."""

from typing import Any

import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_reinforce.agents.pointer import ItemNetworks
from sb3_reinforce.observations import Observations
from sb3_reinforce.rollout.normalizer import Normalizer


def normalizers(policy: ActorCriticPolicy) -> list[Normalizer]:
    return [x for x in {policy.pi_features_extractor, policy.vf_features_extractor} if isinstance(x, Normalizer)]


def start_statistics(policy: ActorCriticPolicy, observations: Observations) -> None:
    """Only while the policy's last layer is still zero. Weights from elsewhere were made for the raw numbers."""
    for normalizer in normalizers(policy):
        if not normalizer.has_started and not any(x.any() for x in policy.action_net.parameters() if x.ndim > 1):
            normalizer.start(observations)


@th.no_grad()
def update_statistics(policy: ActorCriticPolicy, observations: Observations, must_start: bool) -> None:
    """
    Take the observations into the statistics. A new mean alone would move π and V, in a direction that no gradient
    chose. So the biases of the layers that read the scaled observations take up the difference.

    A new deviation is let through. As the observations narrow, the policy then tells them apart more finely.

    :param must_start: Whether to begin scaling even for weights that were made for the raw numbers
    """
    for normalizer in normalizers(policy):
        if normalizer.has_started:
            old_mean = normalizer.mean.clone()
            normalizer.update(observations)
            for weight, bias in _readers(policy, normalizer):
                bias += weight @ ((normalizer.mean - old_mean) / normalizer.std)
        elif must_start:
            normalizer.update(observations)


def _readers(policy: Any, normalizer: Normalizer) -> list[tuple[th.Tensor, th.Tensor]]:
    """The weights and biases that take the normalizer's outputs, where we know them and they are being trained."""
    extractors = policy.pi_features_extractor, policy.vf_features_extractor
    found: list[tuple[th.Tensor, th.Tensor]] = []
    for extractor, layer in zip(extractors, _first_layers(policy), strict=True):
        names = ("weight_ih_l0", "bias_ih_l0") if type(layer) is nn.LSTM else ("weight", "bias")
        if extractor is normalizer and type(layer) in (nn.Linear, nn.LSTM):
            weight, bias = (layer._parameters.get(name) for name in names)
            is_trained = all(x is not None and x.requires_grad for x in (weight, bias))
            if is_trained and weight.shape[1] == normalizer.features_dim and not any(weight is x for x, _ in found):
                found.append((weight, bias))
    return found


def _first_layers(policy: Any) -> list[Any]:
    """The actor's and the critic's, or ``None`` in a network of the user's own."""
    networks = policy.mlp_extractor
    if isinstance(networks, ItemNetworks):
        return [networks.embed, networks.critic_embed]
    if hasattr(policy, "lstm_actor"):
        return [policy.lstm_actor, policy.lstm_critic or policy.critic]
    if type(networks) is not MlpExtractor:
        return [None, None]
    return [next(iter(networks.policy_net), policy.action_net), next(iter(networks.value_net), policy.value_net)]
