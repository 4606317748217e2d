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
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_reinforce.agents.kernels import is_large, quick_linear, quick_tanh
from sb3_reinforce.agents.torch_agent import is_untouched
from sb3_reinforce.observations import Observations, n_rows
from sb3_reinforce.rollout.normalizer import Normalizer, NormalizingDictExtractor, NormalizingExtractor

type ArrayFunction = Callable[[Any], np.ndarray]
MANY_ROWS = 512  # from here on, it pays to look for observations that repeat
FEW_STATES = 256  # whose one-hot vectors are worth keeping in a table
FLOAT32 = np.dtype(np.float32)

ACTIVATIONS: dict[type, Callable[[Any], ArrayFunction]] = {
    nn.Tanh: lambda _: lambda x: np.tanh(x, x),
    nn.ReLU: lambda _: lambda x: np.maximum(x, 0),
    nn.LeakyReLU: lambda module: lambda x: np.where(x > 0, x, module.negative_slope * x),
    nn.ELU: lambda module: lambda x: np.where(x > 0, x, module.alpha * np.expm1(np.minimum(x, 0))),
}
FLAT_EXTRACTORS = {
    FlattenExtractor,
    CombinedExtractor,
    NormalizingExtractor,
    NormalizingDictExtractor,
    nn.Flatten,
    nn.ModuleDict,
}


class Mlp:
    """A features extractor that only flattens or scales, hidden layers, and a last linear layer."""

    @staticmethod
    def suits(extractor: nn.Module, hidden: nn.Sequential, last: nn.Module) -> bool:
        """Whether every module is of an exactly known type, and on the CPU."""
        if type(hidden) is not nn.Sequential or len(hidden) % 2:
            return False
        linears = [*list(hidden)[::2], last]
        return (
            all(type(module) in FLAT_EXTRACTORS for module in extractor.modules())
            and all(type(module) in ACTIVATIONS for module in list(hidden)[1::2])
            and all(type(module) is nn.Linear and module.bias is not None for module in linears)
            and all(is_untouched(module) for module in [*extractor.modules(), *hidden.modules(), last])
            and all(p.is_cpu and p.dtype == th.float32 for module in linears for p in module.parameters())
        )

    def __init__(self, policy: ActorCriticPolicy, extractor: nn.Module, hidden: nn.Sequential, last: nn.Module) -> None:
        self._extractor, self._activations = extractor, list(hidden)[1::2]
        self._linears: list[Any] = [*list(hidden)[::2], last]
        self._widest = max(self._linears, key=lambda linear: linear.weight.numel())
        self._encode = _encoder(policy.observation_space, policy.normalize_images)
        self._is_ready = isinstance(policy.observation_space, spaces.Box) and len(policy.observation_space.shape) == 1
        # A one-hot vector times a matrix is one of its rows, which matters when there are thousands.
        self._indexed = isinstance(policy.observation_space, spaces.Discrete) and len(hidden) > 0
        self._tensors = [(linear._parameters, name) for linear in self._linears for name in ("weight", "bias")]
        self._tensors += [(extractor._buffers, name) for name in extractor._buffers.keys() & {"mean", "std"}]
        self._addresses: list[int] = []
        self.follow_weights()

    def follow_weights(self) -> None:
        """Views follow edits in place by themselves. Make new ones if a tensor has been replaced."""
        addresses = [tensors[name].data_ptr() for tensors, name in self._tensors]
        if addresses != self._addresses:
            self._addresses = addresses
            *arrays, self._last = [(x.weight.detach().numpy().T, x.bias.detach().numpy()[None]) for x in self._linears]
            functions = [ACTIVATIONS[type(module)](module) for module in self._activations]
            self._hidden = [(*layer, function) for layer, function in zip(arrays, functions, strict=True)]
            self._scale = self._extractor.in_numpy() if isinstance(self._extractor, Normalizer) else None

    def _features(self, observations: Observations) -> np.ndarray:
        x = observations if self._is_ready and observations.dtype is FLOAT32 else self._encode(observations)  # type: ignore[union-attr]
        return x if self._scale is None else self._scale(x)  # type: ignore[return-value, arg-type]

    def latent(self, observations: Observations) -> np.ndarray:
        """``(n, width)``: the last layer's input."""
        x: Any = None if self._indexed else self._features(observations)
        for weight, bias, activation in self._hidden:
            x = weight[np.ravel(observations)] if x is None else x.dot(weight)  # type: ignore[arg-type]
            x += bias
            x = activation(x)
        return x

    def last_layer(self, latent: np.ndarray) -> np.ndarray:
        outputs = latent.dot(self._last[0])
        outputs += self._last[1]
        return outputs

    def outputs(self, observations: Observations) -> np.ndarray:
        """``(n, n_outputs)``, in NumPy."""
        if len(observations) >= MANY_ROWS and (repeats := _repeats(observations)):
            return self.outputs(repeats[0]).take(repeats[1], axis=0)
        return self.last_layer(self.latent(observations))

    def __call__(self, observations: Observations) -> th.Tensor:
        """The outputs as a tensor, through torch if a gradient is wanted."""
        self.follow_weights()
        if not th.is_grad_enabled() and not is_large(n_rows(observations), self._widest):
            return th.from_numpy(self.outputs(observations))
        if len(observations) >= MANY_ROWS and (repeats := _repeats(observations)):
            return self(repeats[0]).index_select(0, th.from_numpy(repeats[1]))
        return nn.functional.linear(self.torch_latent(observations), self._linears[-1].weight, self._linears[-1].bias)

    def torch_latent(self, observations: Observations) -> th.Tensor:
        x = None if self._indexed else th.from_numpy(self._features(observations))
        for linear, activation in zip(self._linears, self._activations, strict=False):
            if x is None:
                x = linear.weight.index_select(1, th.as_tensor(observations).flatten().long()).T + linear.bias
            else:
                x = quick_linear(x, linear)
            x = quick_tanh(x) if type(activation) is nn.Tanh else activation(x)
        assert x is not None
        return x


def _repeats(observations: Observations) -> tuple[np.ndarray, np.ndarray] | None:
    """In a large batch of a few cells or indices: each of them once, and which one each row is."""
    if isinstance(observations, dict) or observations[0].nbytes != 8:
        return None
    keys = np.ascontiguousarray(observations).reshape(-1).view(np.uint64)
    ordered = np.sort(keys)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if 4 * len(distinct) > len(keys):
        return None
    return distinct.view(observations.dtype).reshape(-1, *observations.shape[1:]), distinct.searchsorted(keys)


def _encoder(space: spaces.Space, normalize_images: bool) -> ArrayFunction:
    """SB3's preprocessing and flattening: observations to ``(n, n_features)`` float32."""
    if isinstance(space, spaces.Dict):
        encoders = {key: _encoder(subspace, normalize_images) for key, subspace in space.items()}
        return lambda x: np.concatenate([encode(x[key]) for key, encode in encoders.items()], axis=1)
    if isinstance(space, spaces.Discrete) and space.n <= FEW_STATES:
        identity = np.eye(space.n, dtype=np.float32)
        return lambda x: identity.take(x.ravel().astype(int, copy=False), 0)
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
    if len(space.shape or ()) == 1:
        return lambda x: x.astype(np.float32, copy=False)
    return lambda x: x.reshape(len(x), -1).astype(np.float32, copy=False)
