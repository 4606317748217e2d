"""The policy's optimiser, and steps that do not depend on the units of the actions."""

import math
from typing import Any

import torch as th
from torch import nn

type Units = dict[nn.Parameter, th.Tensor]  # what a change of 1 in some parameters should mean


def parameter_units(policy: Any, action_unit: list[float] | None, log_std_unit: float = 1.0) -> Units:
    if action_unit is None:
        return {}
    layer, unit = policy.action_net, policy.log_std.new_tensor(action_unit)
    return {layer.weight: unit[:, None], layer.bias: unit, policy.log_std: unit.new_tensor(log_std_unit)}


def step_in(units: Units, optimizer: th.optim.Optimizer) -> None:
    """The optimiser's step, in which it sees gradients per unit, and its changes are taken as numbers of units."""
    before = {parameter: parameter.detach().clone() for parameter in units if parameter.grad is not None}
    try:
        for parameter in before:
            parameter.grad *= units[parameter]  # type: ignore[operator]
            parameter.data.zero_()  # a small change to a large weight would be lost to rounding
        optimizer.step()
        for parameter, weights in before.items():
            parameter.data.mul_(units[parameter]).add_(weights)
    except BaseException:  # also Ctrl-C, after which the model is often saved
        for parameter, weights in before.items():
            parameter.data.copy_(weights)
        raise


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


def finite_gradient_norm(optimizer: th.optim.Optimizer, num_timesteps: int) -> float:
    gradients = [parameter.grad for group in optimizer.param_groups for parameter in group["params"]]
    norm = float(th.cat([gradient.reshape(-1) for gradient in gradients if gradient is not None]).norm())
    if not math.isfinite(norm):
        raise ValueError(
            f"The policy gradient is NaN or infinite at step {num_timesteps}, so no weight was changed. "
            "Look for very large rewards or observations, or lower the learning rate."
        )
    return norm
