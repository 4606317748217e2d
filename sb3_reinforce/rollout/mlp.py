"""
SB3's plain MLPs, run without SB3's overhead.

One observation through a small network costs far less in NumPy than in torch. The NumPy arrays here are views of
the policy's own weights, so there is no copy to go stale.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_reinforce.rollout.normalizer import NormalizingExtractor
from sb3_reinforce.rollout.observations import Observations, parts

ArrayFunction = Callable[[Any], np.ndarray]
MANY_ROWS = 2048  # from here on, torch's products are faster than NumPy's

ACTIVATIONS: dict[type, Callable[[Any], ArrayFunction]] = {
    nn.Tanh: lambda _: lambda x: np.tanh(x, x),
    nn.ReLU: lambda _: lambda x: np.maximum(x, 0),
    nn.LeakyReLU: lambda module: lambda x: np.where(x > 0, x, module.negative_slope * x),
    nn.ELU: lambda module: lambda x: np.where(x > 0, x, module.alpha * np.expm1(np.minimum(x, 0))),
}
FLAT_EXTRACTORS = {FlattenExtractor, CombinedExtractor, NormalizingExtractor, nn.Flatten, nn.ModuleDict}


def is_untouched(module: nn.Module) -> bool:
    """Whether calling the module does what its class says, and nothing else."""
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return not (hooked or "forward" in vars(module) or module._compiled_call_impl)


class Mlp:
    """A features extractor that only flattens, hidden layers, and a linear head."""

    @classmethod
    def of(cls, policy: Any, extractor: nn.Module, hidden: nn.Module, head: nn.Module) -> "Mlp | None":
        """``None`` unless every part is of an exactly known type, on the CPU."""
        if type(hidden) is not nn.Sequential or len(hidden) % 2:
            return None
        linears, activations = [*list(hidden)[::2], head], list(hidden)[1::2]
        known = (
            all(type(module) in FLAT_EXTRACTORS for module in extractor.modules())
            and all(type(module) in ACTIVATIONS for module in activations)
            and all(type(module) is nn.Linear and module.bias is not None for module in linears)
            and all(is_untouched(module) for module in [*extractor.modules(), hidden, *linears, *activations])
            and all(p.is_cpu and p.dtype == th.float32 for module in linears for p in module.parameters())
        )
        return cls(policy, extractor, linears, activations) if known else None

    def __init__(self, policy: Any, extractor: nn.Module, linears: list[Any], activations: list[nn.Module]) -> None:
        self.extractor, self.linears, self.activations = extractor, linears, activations
        self._encode = _encoder(policy.observation_space, policy.normalize_images)
        # A one-hot vector times a matrix is one of its rows, which matters when there are thousands.
        self._indexed = isinstance(policy.observation_space, spaces.Discrete) and type(extractor) is FlattenExtractor
        self._tensor_dicts = [linear._parameters for linear in linears] + [extractor._buffers]
        self._addresses: list[int] = []
        self.follow_weights()

    def follow_weights(self) -> None:
        """Views follow edits in place by themselves. Make new ones if a tensor has been replaced."""
        addresses = [tensor.data_ptr() for tensors in self._tensor_dicts for tensor in tensors.values()]
        if addresses != self._addresses:
            self._addresses = addresses
            arrays = [(linear.weight.detach().numpy().T, linear.bias.detach().numpy()[None]) for linear in self.linears]
            functions = [ACTIVATIONS[type(module)](module) for module in self.activations]
            self._first = arrays[0]
            self._rest = [(function, *layer) for function, layer in zip(functions, arrays[1:], strict=True)]
            self._statistics = {name: tensor.numpy() for name, tensor in self.extractor.named_buffers()}

    def _features(self, observations: Observations) -> np.ndarray:
        x = self._encode(observations)
        if self._statistics:
            x = (x - self._statistics["mean"]) / self._statistics["std"]
            x = np.minimum(np.maximum(x, -NormalizingExtractor.CLIP), NormalizingExtractor.CLIP)
        return x

    def __call__(self, observations: Observations) -> np.ndarray:
        """``(n, n_outputs)``, in NumPy."""
        if repeats := _repeats(observations):
            return self(repeats[0]).take(repeats[1], axis=0)
        weight, bias = self._first
        x = weight[observations.reshape(-1)] if self._indexed else self._features(observations).dot(weight)
        x += bias
        for activation, weight, bias in self._rest:
            x = activation(x).dot(weight)
            x += bias
        return x

    def latent(self, observations: Observations) -> th.Tensor:
        """The head's input, in torch, for gradients."""
        if repeats := _repeats(observations):
            return self.latent(repeats[0]).index_select(0, th.from_numpy(repeats[1]))
        layers = list(zip(self.linears, self.activations, strict=False))
        indexed = self._indexed and bool(layers)
        x = th.from_numpy(observations.reshape(-1)).long() if indexed else th.from_numpy(self._features(observations))
        for depth, (linear, activation) in enumerate(layers):
            if indexed and depth == 0:
                x = linear.weight.index_select(1, x).T + linear.bias
            else:
                x = _linear(x, linear.weight, linear.bias)
            x = _Tanh.apply(x) if type(activation) is nn.Tanh and len(x) > 64 else activation(x)
        return x


def _repeats(observations: Observations) -> tuple[np.ndarray, np.ndarray] | None:
    """In a large batch of a few cells or indices: each of them once, and which one each row is."""
    if isinstance(observations, dict) or len(observations) < 512 or observations[0].nbytes != 8:
        return None
    keys = np.ascontiguousarray(observations).reshape(-1).view(np.uint64)
    ordered = np.sort(keys)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if 4 * len(distinct) > len(keys):
        return None
    return distinct.view(observations.dtype).reshape(-1, *observations.shape[1:]), distinct.searchsorted(keys)


def _linear(x: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> th.Tensor:
    """For many rows, as a 1 × 1 convolution of 16 images: torch then uses oneDNN, which is up to twice as fast."""
    if len(x) < MANY_ROWS or len(x) % 16:
        return nn.functional.linear(x, weight, bias)
    images = x.reshape(16, -1, 1, x.shape[1]).permute(0, 3, 1, 2)
    return nn.functional.conv2d(images, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(x), -1)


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


def _encoder(space: Any, normalize_images: bool) -> ArrayFunction:
    """SB3's preprocessing and flattening: observations to ``(n, n_features)`` float32."""
    if isinstance(space, spaces.Dict):
        encoders = {key: _encoder(subspace, normalize_images) for key, subspace in parts(space).items()}
        return lambda x: np.concatenate([encode(x[key]) for key, encode in encoders.items()], axis=1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(int)
        offsets, width = sizes.cumsum() - sizes, sizes.sum()

        def one_hot(x: np.ndarray) -> np.ndarray:
            encoded = np.zeros((len(x), width), np.float32)
            encoded[np.arange(len(x))[:, None], x.reshape(len(x), -1).astype(int, copy=False) + offsets] = 1
            return encoded

        return one_hot
    if normalize_images and is_image_space(space):
        return lambda x: x.reshape(len(x), -1).astype(np.float32) / 255
    if len(space.shape) == 1:
        return lambda x: x.astype(np.float32, copy=False)
    return lambda x: x.reshape(len(x), -1).astype(np.float32, copy=False)
