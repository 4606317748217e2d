"""The agent for any actor-critic policy, which it calls just as A2C does."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_reinforce.agents.distributions import Distribution, Reported
from sb3_reinforce.compat.threads import full_precision
from sb3_reinforce.defaults import CRITIC_SAMPLE, Effort
from sb3_reinforce.observations import Observations, Rows, by_key, take, zeros
from sb3_reinforce.rollout.buffer import EpisodeBuffer

# A part's activations should fit in the CPU's cache, and its preprocessed observations in about 8 MB.
PART_ROWS, PART_NUMBERS = 4096, 2**21
GPU_PARTS = 16  # a GPU idles unless it gets this many at once

type State = tuple[np.ndarray, ...] | None  # a policy's memory, as SB3's `predict` passes it


class NotANumber(ValueError):
    def __init__(self, row: int) -> None:
        super().__init__(f"The policy's output is NaN for observation {row}. Is the observation NaN or infinite?")
        self.row = row


def without_nan(outputs: np.ndarray) -> np.ndarray:
    flat = outputs.ravel()
    square = flat.dot(flat)  # the quickest way to find that some entry is NaN
    if square != square:
        raise NotANumber(int(np.argwhere(np.isnan(outputs))[0, 0]))
    return outputs


def has_convolutions(policy: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) for module in policy.modules())


class Agent:
    """
    :param rng: The source of chance in training
    :param sde_sample_freq: Under gSDE, the steps between draws of its noise, or −1 for one draw a rollout
    """

    is_small = False  # whether its work is too little to share between threads
    knows_single_steps = True  # whether `distribution` and `state_values` can answer without the episode so far

    def __init__(self, policy: ActorCriticPolicy, rng: np.random.Generator, sde_sample_freq: int) -> None:
        self.policy, self.rng, self.sde_sample_freq, self.device = policy, rng, sde_sample_freq, policy.device
        self.space, self._is_cnn = policy.action_space, has_convolutions(policy)
        self._box = self.space if isinstance(self.space, spaces.Box) else None
        self.dtype = np.float32 if isinstance(self.space, spaces.Box | spaces.MultiBinary) else np.int64
        width = sum(get_flattened_obs_dim(space) for space in by_key(policy.observation_space).values())
        n_rows = int(np.clip(PART_NUMBERS // width, 8, PART_ROWS))
        self.part_rows = 2 ** int(math.log2(n_rows)) * (1 if self.device.type == "cpu" else GPU_PARTS)
        self._modules = [vars(module) for module in policy.modules()]
        self._structure, self._action_dist = self._describe(), policy.action_dist

    @classmethod
    def suits(cls, policy: ActorCriticPolicy) -> bool:
        return True

    def serves(self, policy: ActorCriticPolicy) -> bool:
        """Whether the policy is still as it was when this agent was chosen. Users swap modules and add hooks."""
        return policy is self.policy and policy.action_dist is self._action_dist and self._describe() == self._structure

    def _describe(self) -> list[tuple]:
        return [
            (len(x), len(x["_forward_hooks"]), len(x["_forward_pre_hooks"]), *x["_modules"].values())
            for x in self._modules
        ]

    def follow_weights(self) -> None:
        """Notice if one of the policy's tensors has been replaced."""

    def use_rng(self, rng: np.random.Generator) -> None:
        """Draw from this generator alone from now on."""
        self.rng = rng

    def begin_rollout(self, n_envs: int, greedy: bool = False) -> None:
        self.follow_weights()
        self._n_envs, self._n_rounds, self.greedy = n_envs, 0, greedy
        self._log_probs: list[np.ndarray] = []

    def begin_episodes(self, envs: np.ndarray) -> None:
        """The next observation of the envs in this mask is an episode's first."""

    @th.no_grad()
    def act(self, observations: Observations, envs: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """Sample an action for each of the ``envs``, which show these observations and allow these actions."""
        if self.policy.use_sde and (self._sde_noise_is_due() or len(envs) != self._n_envs):
            self._n_envs = len(envs)  # SB3 matches its noise to the envs by position
            self.policy.reset_noise(len(envs))
        try:
            tensor = self.on_device(observations)
            actions, _, log_prob = self.policy(tensor, deterministic=True) if self.greedy else self.policy(tensor)
        except (ValueError, RuntimeError) as error:
            if "found invalid values" in str(error) or "`nan`" in str(error):  # from torch's checks, or its sampler
                raise NotANumber(0) from error
            raise
        self._log_probs.append(log_prob.flatten().cpu().numpy())
        return without_nan(np.ascontiguousarray(actions.cpu().numpy(), self.dtype).reshape(-1, *self.space.shape))  # type: ignore[misc]

    def _sde_noise_is_due(self) -> bool:
        t, self._n_rounds = self._n_rounds, self._n_rounds + 1
        return t == 0 or (self.sde_sample_freq > 0 and t % self.sde_sample_freq == 0)

    def acted_log_probs(self) -> np.ndarray:
        """log π(a|s) of every action since ``begin_rollout``, in order."""
        return np.concatenate(self._log_probs)

    def acted_features(self) -> np.ndarray | None:
        """The features behind those actions, if they spare the critic enough work to be worth keeping."""
        return None

    def for_env(self, actions: np.ndarray) -> np.ndarray:
        """The env gets an action inside its box. The gradient needs the sample itself, so that is what is stored."""
        if self._box is None:
            return actions.copy()
        if self.policy.squash_output:
            return self.policy.unscale_action(actions)
        return np.minimum(np.maximum(actions, self._box.low), self._box.high)

    def predict(self, observation: Observations, deterministic: bool, masks: object = None) -> np.ndarray | None:
        """The action for ``model.predict``, or ``None`` where that is best left to ``policy.predict``."""
        return None

    def recall(self, state: State, episode_start: np.ndarray | None) -> None:
        """Before ``predict``: what the policy remembers."""

    def remembered(self, state: State) -> State:
        """After ``predict``: the same again."""
        return state

    def parts(self, batch: EpisodeBuffer, share: float = 1.0) -> Sequence[Rows]:
        """
        The batch's rows in parts, so that an update's memory does not grow with the batch.

        :param share: Each row's chance to be among them
        """
        if share == 1:
            return self._split(len(batch))
        chosen = np.flatnonzero(self.rng.random(len(batch), np.float32) < share)
        return [chosen[rows] for rows in self._split(len(chosen))]

    def affordable(self, effort: Effort) -> int:
        return effort.cnn if self._is_cnn else effort.mlp

    def sample(self, batch: EpisodeBuffer, size: Effort) -> Sequence[Rows]:
        """A random sample of the batch's rows, or all of a small batch, in parts."""
        n_rows = self.affordable(size)
        if len(batch) <= min(n_rows, self.part_rows):
            return self.parts(batch)
        chosen = self.rng.choice(len(batch), min(n_rows, len(batch)), replace=False)
        return [chosen[rows] for rows in self._split(len(chosen))]

    def value_sample(self, batch: EpisodeBuffer) -> Rows:
        """The rows for one of the critic's steps."""
        return self.sample(batch, CRITIC_SAMPLE)[0]

    def _split(self, n_rows: int) -> list[slice]:
        starts = range(0, n_rows - (n_rows > 1), self.part_rows)  # BatchNorm cannot train on one left-over row
        return [slice(start, end) for start, end in zip(starts, [*starts[1:], n_rows], strict=False)]

    def observations(self, batch: EpisodeBuffer) -> Observations:
        """The batch's observations as the critic and the statistics should see them."""
        return batch.observations

    def final_observations(self, batch: EpisodeBuffer) -> Observations:
        """The same for those at which episodes were truncated."""
        return batch.final_observations

    def evaluate(self, batch: EpisodeBuffer, rows: Rows) -> Distribution:
        """π at these rows of the batch."""
        masks = None if batch.action_masks is None else batch.action_masks[rows]
        return self.distribution(take(batch.observations, rows), batch.actions[rows], masks)

    def values(self, batch: EpisodeBuffer, rows: Rows) -> th.Tensor:
        """``(n_rows,)``: V(s_t)"""
        return self.state_values(take(self.observations(batch), rows))

    @th.no_grad()
    def final_values(self, batch: EpisodeBuffer) -> np.ndarray:
        """``(n_truncated,)``: V where each truncated episode stopped."""
        finals, parts = self.final_observations(batch), self._split(int(batch.truncated.sum()))
        return th.cat([self.state_values(take(finals, rows)) for rows in parts]).cpu().numpy()

    def distribution(
        self, observations: Observations, actions: np.ndarray, masks: np.ndarray | None = None
    ) -> Distribution:
        # A custom `evaluate_actions` may differ from `get_distribution`, as when it masks actions. If it uses the
        # policy's `action_dist`, it leaves its own distribution there.
        tensor, used = self.on_device(observations), self.policy.action_dist
        before = getattr(used, "distribution", None)
        taken = self._actions_on_device(actions)
        _, log_prob, entropy = self.policy.evaluate_actions(
            tensor, taken.flatten() if isinstance(self.space, spaces.Discrete) else taken.float()
        )
        if getattr(used, "distribution", None) is before:
            used = self.policy.get_distribution(tensor)
        return Reported(log_prob, entropy, used)

    def state_values(self, observations: Observations) -> th.Tensor:
        return self.policy.predict_values(self.on_device(observations)).flatten()

    @contextmanager
    def training(self, batch: EpisodeBuffer, modules: Sequence[nn.Module] | None = None) -> Iterator[None]:
        """Training mode for BatchNorm and Dropout, as in A2C: in these modules, or else in the whole policy."""
        switches = [self.policy.set_training_mode] if modules is None else [module.train for module in modules]
        try:
            for switch in switches:
                switch(len(batch) > 1)
            yield
        finally:
            for switch in switches:
                switch(False)

    def critic_parameters(self) -> list[nn.Parameter]:
        """Those that V depends on and π does not. A custom policy may share any layer, so ask autograd."""
        parameters = [parameter for parameter in self.policy.parameters() if parameter.requires_grad]
        with th.enable_grad(), full_precision(self.device):  # cuDNN's LSTM has no gradient outside training mode
            outputs = self._first_outputs()
            with th.autograd.set_multithreading_enabled(False):  # a GPU's thread warns if it starts with a product
                of_value, of_policy = (th.autograd.grad(x.sum(), parameters, allow_unused=True) for x in outputs)
        with th.no_grad():  # SB3 keeps its last distribution, and one with a graph cannot be copied
            self._first_outputs()
        return [p for p, v, pi in zip(parameters, of_value, of_policy, strict=True) if v is not None and pi is None]

    def _first_outputs(self) -> tuple[th.Tensor, th.Tensor]:
        """V and log π for some observation and action."""
        observations, actions = zeros(self.policy.observation_space, 1), np.zeros((1, *(self.space.shape or ())))
        return self.state_values(observations), self.distribution(observations, actions).log_prob

    def tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, dtype=th.float32, device=self.device)

    def on_device(self, observations: Observations) -> PyTorchObs:
        """As SB3's ``obs_as_tensor``, but never in float64, which Apple's MPS lacks and no policy uses."""
        if isinstance(observations, dict):
            return {key: self.on_device(array) for key, array in observations.items()}  # type: ignore[misc]
        return th.as_tensor(observations, dtype=th.float32 if observations.dtype == float else None, device=self.device)

    def _actions_on_device(self, actions: np.ndarray) -> th.Tensor:
        return th.as_tensor(np.asarray(actions, self.dtype).reshape(len(actions), -1), device=self.device)
