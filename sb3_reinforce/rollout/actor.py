"""Choosing actions: in NumPy where the policy allows, else in torch, with one sampler behind both."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import obs_as_tensor

from sb3_reinforce.rollout.networks import Networks, unvalidated
from sb3_reinforce.rollout.observations import Observations, first_invalid, join, n_rows, parts
from sb3_reinforce.rollout.sampling import SAMPLERS, Gaussian

NOISE_BLOCK = 4096


class NotANumber(ValueError):
    """The policy's output for this row of the observations is NaN."""

    def __init__(self, row: int) -> None:
        super().__init__(f"The policy's output is NaN for observation {row}. Is the observation NaN or infinite?")
        self.row = row


def _checked(outputs: np.ndarray) -> np.ndarray:
    flat = outputs.ravel()
    square = flat.dot(flat)  # the quickest way to find that some entry is NaN
    if square != square:
        raise NotANumber(int(np.argwhere(np.isnan(outputs))[0, 0]))
    return outputs


class Actor:
    """
    :param rng: The source of the noise in training
    :param sde_sample_freq: Under gSDE, the steps between draws of its noise, or −1 for one draw a rollout
    """

    def __init__(self, policy: Any, rng: np.random.Generator, sde_sample_freq: int = -1) -> None:
        self.policy, self.rng, self.sde_sample_freq = policy, rng, sde_sample_freq
        self.networks = Networks(policy)
        sampler_class = SAMPLERS.get(type(policy.action_dist))
        self.sampler: Any = sampler_class and sampler_class(policy)
        self.uses_numpy = self.sampler is not None and self.networks.pi is not None
        self.sample = self._sample_in_numpy if self.uses_numpy else self._sample_in_torch

        self.space = policy.action_space
        self._is_box = isinstance(self.space, spaces.Box)
        self.dtype = np.dtype(np.float32 if isinstance(self.space, spaces.Box | spaces.MultiBinary) else np.int64)
        self._noise: list[np.ndarray] = []
        self._stand_in = th.compiler.disable(self._sample_from_distribution)

    def for_env(self, actions: np.ndarray) -> np.ndarray:
        """The env gets an action inside its box. The gradient needs the sample itself, so that is what is stored."""
        if not self._is_box:
            return actions.copy()
        if self.policy.squash_output:
            return self.policy.unscale_action(actions)
        return np.minimum(np.maximum(actions, self.space.low), self.space.high)

    def _next_noise(self, outputs: np.ndarray) -> np.ndarray:
        if not self._noise:
            uniform = self.rng.random((max(1, NOISE_BLOCK // outputs.size), *outputs.shape))
            self._noise = list(self.sampler.noise(uniform).astype(np.float32))
        return self._noise.pop()

    # Underflow in a network is harmless, whatever `np.seterr` says, and a NaN gets an error of its own.
    @np.errstate(all="ignore")
    def _sample_in_numpy(self, observations: Observations, t: int) -> np.ndarray:
        try:
            outputs = self.networks.pi(observations)  # type: ignore[misc]
        except IndexError:  # a discrete observation outside its space, which the collector names
            raise NotANumber(0) from None
        return self.sampler.decide(_checked(self.sampler.perturb(outputs, self._next_noise(outputs))))

    @np.errstate(all="ignore")
    def _sample_in_torch(self, observations: Observations, t: int) -> np.ndarray:
        policy, tensor = self.policy, obs_as_tensor(observations, self.networks.device)
        if policy.use_sde and (t == 0 or (self.sde_sample_freq > 0 and t % self.sde_sample_freq == 0)):
            with th.no_grad(), unvalidated():
                policy.reset_noise(n_rows(observations))
        if self.sampler is not None:
            # Stand in for the distribution's own `sample`, so that a custom `forward` keeps the last word.
            policy.action_dist.sample = self._stand_in
        try:
            with th.no_grad(), unvalidated():
                actions = policy.get_distribution(tensor).get_actions() if self.networks.standard else policy(tensor)[0]
        finally:
            vars(policy.action_dist).pop("sample", None)
        return _checked(np.ascontiguousarray(actions.cpu().numpy(), self.dtype).reshape(-1, *self.space.shape))

    def _sample_from_distribution(self) -> th.Tensor:
        distribution = self.policy.action_dist.distribution
        outputs = self.sampler.outputs(distribution)
        std = [distribution.scale.cpu().numpy()] if isinstance(self.sampler, Gaussian) else []
        actions = self.sampler.decide(_checked(self.sampler.perturb(outputs, self._next_noise(outputs), *std)))
        return th.as_tensor(actions.reshape(len(actions), -1) if std else actions, device=self.networks.device)

    @np.errstate(all="ignore")
    def predict(self, observation: Any, deterministic: bool) -> np.ndarray | None:
        """``policy.predict``'s action, or ``None`` for any policy or input that is better left to SB3."""
        if not self.uses_numpy:
            return None
        space = self.policy.observation_space
        given, batch, leading = parts(observation), {}, set()
        for key, subspace in parts(space).items():
            array: Any = given.get(key)
            if not isinstance(array, np.ndarray | np.generic | int):
                return None
            array = np.asarray(array)
            n_leading = array.ndim - len(subspace.shape)
            if n_leading not in (0, 1) or array.shape[n_leading:] != subspace.shape or not array.size:
                return None
            leading.add(array.shape[:n_leading])
            batch[key] = array if n_leading else array[None]
            if not isinstance(subspace, spaces.Box) and (
                array.dtype.kind == "f" or first_invalid(batch[key], subspace)
            ):
                return None
        if len(leading) > 1:
            return None
        self.networks.follow_weights()
        outputs = self.networks.pi(join(batch))  # type: ignore[misc]
        if not deterministic:  # from torch's generator, as in SB3, so that predicting never disturbs training
            outputs = self.sampler.perturb(outputs, self.sampler.noise(th.rand(outputs.shape, dtype=th.double).numpy()))
        actions = self.for_env(self.sampler.decide(_checked(outputs)))
        return actions if leading.pop() else actions.squeeze(0)
