"""Where a new policy runs, where it starts, and its default optimiser."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

# An observation's bounds say something of its spread only when they are about this close together.
WIDEST_BOUNDS = 100.0


def width_factor(policy: nn.Module) -> float:
    """Adam moves each weight by about the rate, so a wide layer's output moves further. 1 for SB3's 64 × 64."""
    return 64 / max([64] + [module.out_features for module in policy.modules() if isinstance(module, nn.Linear)])


@th.no_grad()
def start_inside_action_box(policy: Any, keep_std: bool) -> None:
    """Outside the box every action is clipped to the same one, and there is no gradient to follow."""
    space = policy.action_space
    if not isinstance(space, spaces.Box) or policy.squash_output or not isinstance(policy.action_net, nn.Linear):
        return
    low, high = (th.as_tensor(bound.ravel() / 2).to(policy.action_net.weight) for bound in (space.low, space.high))
    if policy.action_net.bias is not None and policy.action_net.bias.shape == low.shape:
        policy.action_net.bias.add_(low + high)
    if not keep_std and hasattr(policy, "log_std") and policy.log_std.shape[-1:] == low.shape:
        policy.log_std += (high - low).clamp(1e-6, 1).log()


@th.no_grad()
def spread_over_observation_box(policy: Any) -> None:
    """
    Start the first hidden layers as if bounded observations ran from −1 to 1.

    SB3's start suits inputs of about that size. A velocity of 0.01 barely registers in it, and a gridworld's far
    corner saturates it. Only the first weights differ: the network is still SB3's, and reads raw observations.
    ``ortho_init=False`` asks for torch's own start, and gets it.
    """
    space = policy.observation_space
    if not (
        policy.ortho_init and isinstance(space, spaces.Box) and type(policy.features_extractor) is FlattenExtractor
    ):
        return
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    telling = (high / 2 - low / 2 <= WIDEST_BOUNDS / 2) & (high > low)
    low, high = np.where(telling, low, -1), np.where(telling, high, 1)
    gain = np.clip(np.sqrt(32 / len(low)), 1, 4)  # few inputs need larger weights to reach tanh's bend
    for name in ("policy_net", "value_net"):
        hidden = getattr(policy.mlp_extractor, name, None)
        layer = hidden[0] if isinstance(hidden, nn.Sequential) and len(hidden) else None
        if isinstance(layer, nn.Linear) and layer.bias is not None and layer.in_features == len(low):
            layer.weight.mul_(th.as_tensor(np.where(telling, gain, 1) * 2 / (high - low)).to(layer.weight))
            layer.bias.sub_(layer.weight @ th.as_tensor((low + high) / 2).to(layer.weight))


def choose_optimizer(policy: Any, use_rms_prop: bool, rms_prop_eps: float | None) -> None:
    """Replace SB3's default Adam, whose ``eps`` of 1e-5 stalls on small rewards. Any other optimiser stays."""
    if use_rms_prop:
        policy.optimizer_class = th.optim.RMSprop
        policy.optimizer_kwargs = {"alpha": 0.99, "eps": rms_prop_eps or 1e-5}
    elif type(policy.optimizer) is th.optim.Adam and policy.optimizer_kwargs == {"eps": 1e-5}:
        policy.optimizer_kwargs = {"eps": 1e-10, "fused": True}
    else:
        return
    groups = [{"params": group["params"], "lr": group["lr"]} for group in policy.optimizer.param_groups]
    policy.optimizer = policy.optimizer_class(groups, **policy.optimizer_kwargs)
