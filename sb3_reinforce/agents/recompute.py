"""
Running a network over more rows than its activations would fit in memory.

Torch's ``checkpoint`` does the same. But it leaves many small objects between the large ones that it frees, and the
process then keeps about as much memory as if it had freed none.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th
from torch import nn

type Network = Callable[[np.ndarray], th.Tensor]  # from some rows to its outputs there


def recomputed(network: Network, chunks: list[np.ndarray], module: nn.Module) -> th.Tensor:
    """The outputs of all chunks. The backward pass computes each chunk again, for the parameters of ``module``."""
    return _Recomputed.apply(network, chunks, *(p for p in module.parameters() if p.requires_grad))


def _each_chunk(network: Network, chunks: list[np.ndarray]) -> Iterator[tuple[slice, th.Tensor]]:
    end = 0
    for chunk in chunks:
        yield slice(end, end := end + len(chunk)), network(chunk)


class _Recomputed(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, network: Network, chunks: list[np.ndarray], *parameters: th.Tensor) -> th.Tensor:
        ctx.network, ctx.chunks, ctx.parameters = network, chunks, parameters
        ctx.gpus = list({parameter.device for parameter in parameters if parameter.is_cuda})
        ctx.chance = th.get_rng_state(), [th.cuda.get_rng_state(gpu) for gpu in ctx.gpus]
        for rows, outputs in _each_chunk(network, chunks):
            if rows.start == 0:
                whole = outputs.new_empty(sum(map(len, chunks)), *outputs.shape[1:])
            whole[rows] = outputs
        return whole

    @staticmethod
    def backward(ctx: Any, gradient: th.Tensor) -> tuple[th.Tensor | None, ...]:
        totals = [th.zeros_like(parameter) for parameter in ctx.parameters]
        with th.random.fork_rng(ctx.gpus), th.enable_grad():  # Dropout must drop what it dropped before
            th.set_rng_state(ctx.chance[0])
            for gpu, state in zip(ctx.gpus, ctx.chance[1], strict=True):
                th.cuda.set_rng_state(state, gpu)
            for rows, outputs in _each_chunk(ctx.network, ctx.chunks):
                slopes = th.autograd.grad(outputs, ctx.parameters, gradient[rows], materialize_grads=True)
                for total, slope in zip(totals, slopes, strict=True):
                    total += slope
        return None, None, *totals
