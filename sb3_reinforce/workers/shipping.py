"""Sending a policy to workers: its structure when that changes, and its weights once a batch."""

import pickle
from io import BytesIO
from typing import Any

import cloudpickle
import numpy as np
import torch as th
from torch import nn


def _tensors(policy: nn.Module) -> list[th.Tensor]:
    return [*policy.parameters(), *policy.buffers()]


def pickled_weights(policy: nn.Module) -> bytes:
    return pickle.dumps([tensor.numpy(force=True) for tensor in _tensors(policy)])


@th.no_grad()
def set_weights(policy: nn.Module, weights: list[np.ndarray]) -> None:
    for tensor, array in zip(_tensors(policy), weights, strict=True):
        tensor.copy_(th.from_numpy(array))


def pickled_structure(policy: nn.Module) -> bytes:
    """The policy on the CPU, with empty weights, and without its optimiser or the distribution that it last used."""
    weights = {id(tensor) for tensor in _tensors(policy)}

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, x: Any) -> Any:
            if isinstance(x, th.optim.Optimizer | th.distributions.Distribution):
                return type(None), ()
            if id(x) in weights:
                return _empty, (tuple(x.shape), x.dtype, isinstance(x, nn.Parameter))
            if isinstance(x, th.Tensor):
                return th.from_numpy, (x.numpy(force=True),)
            if isinstance(x, th.device):
                return th.device, ("cpu",)
            return super().reducer_override(x)

    Pickler(file := BytesIO()).dump(policy)
    return file.getvalue()


def _empty(shape: tuple[int, ...], dtype: th.dtype, is_parameter: bool) -> th.Tensor:
    tensor = th.empty(shape, dtype=dtype)
    return nn.Parameter(tensor, requires_grad=False) if is_parameter else tensor
