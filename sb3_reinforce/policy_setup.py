"""Building a policy whose start does not depend on the env's units."""

import math
from typing import TYPE_CHECKING, Any, cast

import torch as th
from gymnasium import spaces
from sb3_contrib.ppo_recurrent import MlpLstmPolicy, MultiInputLstmPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import FloatSchedule
from torch import nn

from sb3_reinforce import defaults
from sb3_reinforce.agents.agent import has_convolutions
from sb3_reinforce.agents.mlp import FLAT_EXTRACTORS
from sb3_reinforce.agents.pointer import PointerPolicy
from sb3_reinforce.compat.arguments import is_dict
from sb3_reinforce.observations import by_key
from sb3_reinforce.rollout.normalizer import NormalizingDictExtractor, NormalizingExtractor, measured_keys
from sb3_reinforce.scaling import is_blind

if TYPE_CHECKING:
    from sb3_reinforce.base import BaseReinforce

PLAIN_POLICIES = ActorCriticPolicy, MultiInputActorCriticPolicy, MlpLstmPolicy, MultiInputLstmPolicy


def make_policy(model: BaseReinforce, with_normalizer: bool) -> ActorCriticPolicy:
    space, kwargs = model.observation_space, copy_dicts(model.policy_kwargs)
    combines = (
        model.policy_class in (MultiInputActorCriticPolicy, MultiInputLstmPolicy)
        and "features_extractor_class" not in kwargs
    )
    if combines and "items" in by_key(space):
        raise ValueError("SB3's Dict policies cannot take the key 'items'. Use 'PointerPolicy', or rename the key.")
    if with_normalizer and not is_pointer(model.policy_class):
        kwargs["features_extractor_class"] = (
            NormalizingDictExtractor if isinstance(space, spaces.Dict) else NormalizingExtractor
        )
    schedule = FloatSchedule(model.DEFAULTS.learning_rate if model.learning_rate is None else model.learning_rate)
    policy = model.policy_class(space, model.action_space, schedule, use_sde=model.use_sde, **kwargs)
    if not isinstance(policy, ActorCriticPolicy):
        raise ValueError(f"policy must be a subclass of ActorCriticPolicy, not {model.policy_class.__name__}")
    if start := first_layer(model, policy):
        start_first_layers(policy, start)
    if policy.ortho_init:  # otherwise the user has asked for torch's own start
        if is_recurrent(type(policy)):
            start_lstms(policy)
        if with_normalizer:  # a policy that is blind plays its first batch alike in any units
            nn.init.zeros_(policy.action_net.weight)  # type: ignore[arg-type]
    return policy


def wants_normalizer(model: BaseReinforce) -> bool:
    """By default only SB3's own policies get one, with the start that we choose. Others may need the raw numbers."""
    kwargs = model.policy_kwargs
    possible = bool(measured_keys(model.observation_space)) and "features_extractor_class" not in kwargs
    if model.normalize_observations and (not possible or _brings_own_extractor(model)):
        raise ValueError(
            "normalize_observations needs Box observations that are not images, and the default features extractor. "
            "Otherwise use VecNormalize."
        )
    if model.normalize_observations is not None:
        return bool(model.normalize_observations)
    if is_pointer(model.policy_class):
        return True
    is_plain = model.policy_class in PLAIN_POLICIES and kwargs.get("ortho_init", True)
    return possible and is_plain and not _under_vec_normalize(model)


def _brings_own_extractor(model: BaseReinforce) -> bool:
    """A policy class may choose one in its constructor, so only a policy of that class can tell."""
    if model.policy_class in PLAIN_POLICIES or is_pointer(model.policy_class):
        return False
    return type(make_policy(model, with_normalizer=False).features_extractor) not in FLAT_EXTRACTORS


def is_pointer(policy_class: object) -> bool:
    return isinstance(policy_class, type) and issubclass(policy_class, PointerPolicy)


def is_recurrent(policy_class: object) -> bool:
    return isinstance(policy_class, type) and issubclass(policy_class, MlpLstmPolicy)


def network_kind(policy: ActorCriticPolicy) -> defaults.Network:
    if is_pointer(type(policy)):
        return "pointer"
    return "other" if is_recurrent(type(policy)) or has_convolutions(policy) else "mlp"


def without_own_masks[T](policy: T) -> T | str:
    """sb3-contrib's maskable policies are SB3's with masks added, and here the agent adds those."""
    names = {"MaskableActorCriticPolicy": "Mlp", "MaskableActorCriticCnnPolicy": "Cnn"}
    names["MaskableMultiInputActorCriticPolicy"] = "MultiInput"
    is_contribs = getattr(policy, "__module__", None) == "sb3_contrib.common.maskable.policies"
    return f"{names[policy.__name__]}Policy" if is_contribs and isinstance(policy, type) else policy


def _under_vec_normalize(model: BaseReinforce) -> bool:
    return getattr(model.get_vec_normalize_env(), "norm_obs", False)


def check_can_learn(policy: ActorCriticPolicy) -> None:
    last_layer = getattr(policy, "action_net", None)
    if isinstance(last_layer, nn.Linear) and not last_layer.weight.requires_grad and is_blind(policy):
        raise ValueError(
            "policy.action_net is frozen while it is still zero, so no gradient can pass it. Give it weights first, "
            "or build the model with normalize_observations=False."
        )


def widest_layer(policy: nn.Module) -> int:
    widths = [module.out_features for module in policy.modules() if isinstance(module, nn.Linear)]
    return max(widths + [module.hidden_size for module in policy.modules() if isinstance(module, nn.LSTM)], default=0)


def gains_from_gpu(policy: ActorCriticPolicy, n_envs: int) -> bool:
    """The first layer does not count, since for a discrete observation it only looks up a row."""
    layers = [module for module in policy.mlp_extractor.modules() if isinstance(module, nn.Linear)]
    work = sum(layer.weight.numel() for layer in layers if layer.in_features != policy.features_dim)
    return has_convolutions(policy) or n_envs * work >= defaults.GPU_WORK


@th.no_grad()
def start_lstms(policy: nn.Module) -> None:
    """Torch's cells forget half of what they hold at each step. Give ours short and long memories from the start."""
    for lstm in (module for module in policy.modules() if isinstance(module, nn.LSTM)):
        size, layers = lstm.hidden_size, cast(list[list[th.Tensor]], lstm.all_weights)
        for from_input, from_hidden, *biases in layers:
            nn.init.normal_(from_input, std=from_input.shape[1] ** -0.5)
            for gate in from_hidden.split(size):
                nn.init.orthogonal_(gate)
            if biases:
                forget = th.linspace(math.log(defaults.MEMORY_SPANS[0]), math.log(defaults.MEMORY_SPANS[1]), size)
                biases[0].copy_(th.cat([-forget, forget, th.zeros(2 * size)]))  # one that keeps long takes in little
                biases[1].zero_()


def first_layer(model: BaseReinforce, policy: ActorCriticPolicy) -> defaults.FirstLayer | None:
    """The start that we give a first layer, where its inputs are numbers of a known size."""
    is_flat = all(type(module) in FLAT_EXTRACTORS for module in policy.features_extractor.modules())
    has_images = any(map(is_image_space, by_key(policy.observation_space).values()))
    is_plain_mlp = is_flat and not has_images and not is_recurrent(type(policy))
    if not (policy.ortho_init and is_plain_mlp and _first_hidden_layers(policy)):
        return None
    if not measured_keys(policy.observation_space):
        return defaults.ONE_HOT_FIRST_LAYER
    return model.DEFAULTS.first_layer if model._normalizes or _under_vec_normalize(model) else None


@th.no_grad()
def start_first_layers(policy: ActorCriticPolicy, start: defaults.FirstLayer) -> None:
    """Size the first layer by the number of its inputs."""
    subspaces = by_key(policy.observation_space).values()
    n_inputs = sum(math.prod(space.shape or ()) for space in subspaces)  # a one-hot vector counts as one
    for layer in _first_hidden_layers(policy):
        layer.weight *= start.std / (n_inputs * layer.weight.square().mean()).sqrt()
        if start.bias_std and layer.bias is not None:  # a constant input is scaled to 0, and must not silence all units
            layer.bias.normal_(0, start.bias_std)


def _first_hidden_layers(policy: ActorCriticPolicy) -> list[nn.Linear]:
    networks = [getattr(policy.mlp_extractor, name, None) for name in ("policy_net", "value_net")]
    return [x[0] for x in networks if isinstance(x, nn.Sequential) and len(x) and isinstance(x[0], nn.Linear)]


@th.no_grad()
def start_across_action_box(policy: Any, keep_std: bool) -> list[float] | None:
    """
    Start a Gaussian in the middle of its box, and as wide. Outside, all actions are clipped to the same one.

    :param keep_std: Whether the user has chosen the width, which then also says how large a step should be
    :return: The unit of each of the action's components, where the last layer gives those in the env's own units
    """
    space, layer = policy.action_space, getattr(policy, "action_net", None)
    if not isinstance(space, spaces.Box) or policy.squash_output or not isinstance(layer, nn.Linear):
        return None
    low, high = (layer.weight.new_tensor(bound.ravel() / 2) for bound in (space.low, space.high))
    if layer.bias is None or layer.bias.shape != low.shape or not hasattr(policy, "log_std"):
        return None
    is_bounded = th.as_tensor(defaults.bounds_are_meant(space).ravel())
    given_std = max(math.exp(policy.log_std_init), 1) if keep_std else 1.0
    unit = (high - low).clamp(min=1e-12).where(is_bounded, given_std)
    if keep_std:
        unit = unit.clamp(max=given_std)
    else:
        policy.log_std += unit.log() if policy.log_std.shape[-1:] == unit.shape else unit.log().mean()
    layer.weight *= unit[:, None]
    layer.bias.mul_(unit).add_((low + high).where(is_bounded, th.zeros_like(low).clamp(2 * low, 2 * high)))
    return unit.tolist()


@th.no_grad()
def draw_sde_noise(policy: ActorCriticPolicy) -> None:
    """SB3 draws it with a graph attached, and a policy that holds a graph cannot be copied."""
    if policy.use_sde:
        policy.reset_noise()


def copy_dicts(value: Any) -> Any:
    """Copy nested dicts and nothing in them, because SB3 writes into those that it is given."""
    return {key: copy_dicts(item) for key, item in value.items()} if is_dict(value) else value
