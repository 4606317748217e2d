"""Two of torch's layers, by routes that are quicker on a CPU. The results differ only by rounding."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

LARGE_ROWS, LARGE_WORK = 2048, 2**23  # in multiplications. Below both, oneDNN's set-up costs more than it gains.
N_IMAGES = 16  # the fewest for which torch always gives a convolution to oneDNN
FEW_ROWS = 64  # for which torch's own tanh is as quick


def is_large(n_rows: int, layer: nn.Linear) -> bool:
    has_much_work = n_rows * layer.in_features * layer.out_features >= LARGE_WORK and n_rows > 1
    return n_rows >= LARGE_ROWS or (has_much_work and max(n_rows, layer.out_features) % N_IMAGES == 0)


def quick_linear(x: th.Tensor, layer: nn.Linear) -> th.Tensor:
    """For much work, as a 1 × 1 convolution. Torch then uses oneDNN, which is twice as quick on AMD's CPUs."""
    if max(len(x), layer.out_features) % N_IMAGES or not (is_large(len(x), layer) and x.is_cpu):
        return nn.functional.linear(x, layer.weight, layer.bias)
    if len(x) >= layer.out_features:
        return _convolve(x, layer.weight, layer.bias)
    return _convolve(layer.weight, x).T + layer.bias  # oneDNN copies its filters, so they are the smaller matrix


def _convolve(pixels: th.Tensor, filters: th.Tensor, bias: th.Tensor | None = None) -> th.Tensor:
    """``pixels @ filters.T + bias``"""
    images = pixels.reshape(N_IMAGES, -1, 1, pixels.shape[1]).permute(0, 3, 1, 2)
    return nn.functional.conv2d(images, filters[:, :, None, None], bias).permute(0, 2, 3, 1).flatten(0, 2)


def quick_tanh(x: th.Tensor) -> th.Tensor:
    return x.tanh() if len(x) <= FEW_ROWS else _Tanh.apply(x)


class _Tanh(th.autograd.Function):
    """NumPy's tanh is several times faster than torch's on a CPU, where it would be the dearest part of an update."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor) -> th.Tensor:
        y = th.from_numpy(np.tanh(x.detach().numpy()))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: th.Tensor) -> th.Tensor:
        return th.ops.aten.tanh_backward.default(gradient, *ctx.saved_tensors)
