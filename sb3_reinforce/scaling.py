"""Keeping the statistics by which a policy scales its observations up to date."""

from typing import Any

import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_reinforce import defaults
from sb3_reinforce.agents.pointer import ItemNetworks
from sb3_reinforce.observations import Observations
from sb3_reinforce.rollout.normalizer import Normalizer


def normalizers(policy: ActorCriticPolicy) -> list[Normalizer]:
    return [x for x in {policy.pi_features_extractor, policy.vf_features_extractor} if isinstance(x, Normalizer)]


def is_blind(policy: ActorCriticPolicy) -> bool:
    """Whether its last layer is still zero, so that scaling the observations changes nothing that it does."""
    return not any(weights.any() for weights in policy.action_net.parameters() if weights.ndim > 1)


def start_statistics(policy: ActorCriticPolicy, observations: Observations) -> None:
    """Only while the policy is blind. Weights from elsewhere were made for the raw numbers."""
    for normalizer in normalizers(policy):
        if not normalizer.has_started and is_blind(policy):
            normalizer.start(observations)


@th.no_grad()
def update_statistics(policy: ActorCriticPolicy, observations: Observations, must_start: bool) -> None:
    """
    Take the observations into the statistics, unless the user has frozen a layer that reads them.

    A new mean alone moves π and V, in a direction that no gradient chose. Where ``defaults.undoes_shifts`` says so,
    the biases of the layers that read the scaled observations take up the difference.

    :param must_start: Whether to begin scaling even for weights that were made for the raw numbers
    """
    for normalizer in normalizers(policy):
        readers = _readers(policy, normalizer)
        if not normalizer.has_started:
            if must_start:
                normalizer.update(observations)
        elif not normalizer.count or all(weight.requires_grad and bias.requires_grad for weight, bias in readers):
            old_mean = normalizer.mean.clone()
            normalizer.update(observations)
            for weight, bias in readers if defaults.undoes_shifts(policy.action_space) else []:
                bias += weight @ ((normalizer.mean - old_mean) / normalizer.std)


def _readers(policy: Any, normalizer: Normalizer) -> list[tuple[th.Tensor, th.Tensor]]:
    """The weights and biases that take the normalizer's outputs, where we know them."""
    extractors = policy.pi_features_extractor, policy.vf_features_extractor
    layers = {layer for x, layer in zip(extractors, _first_layers(policy), strict=True) if x is normalizer}
    names = {nn.Linear: ("weight", "bias"), nn.LSTM: ("weight_ih_l0", "bias_ih_l0")}
    pairs = [map(layer._parameters.get, names[type(layer)]) for layer in layers if type(layer) in names]
    return [(w, b) for w, b in pairs if w is not None and b is not None and w.shape[1] == normalizer.features_dim]


def _first_layers(policy: Any) -> list[Any]:
    """The actor's and the critic's, or ``None`` in a network of the user's own."""
    networks = policy.mlp_extractor
    if isinstance(networks, ItemNetworks):
        return [networks.embed, networks.critic_embed]
    if hasattr(policy, "lstm_actor"):
        return [policy.lstm_actor, policy.lstm_critic or policy.critic]
    if type(networks) is not MlpExtractor:
        return [None, None]
    chains = (networks.policy_net, policy.action_net), (networks.value_net, policy.value_net)
    return [next(iter(hidden), last) if type(hidden) is nn.Sequential else hidden for hidden, last in chains]
