"""The agent for policies that are wired as SB3 wires them, around any features extractor."""

from contextvars import copy_context
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_reinforce.agents.agent import Agent, NotANumber, without_nan
from sb3_reinforce.agents.distributions import FORBIDDEN, Distribution
from sb3_reinforce.agents.heads import HEADS
from sb3_reinforce.masks import MaskChecker
from sb3_reinforce.observations import WHOLE, Observations, by_key, first_invalid, n_rows

FORBIDDEN_32 = np.array(FORBIDDEN, np.float32)
BLOCK = 16_384  # noise is drawn, and log-probabilities are worked out, for about this many outputs at a time
FIRST_BLOCK = 256  # a worker's generator lasts for one episode, which may be short
POLICY_METHODS = (
    *("__call__", "forward", "extract_features", "_get_action_dist_from_latent", "get_distribution"),
    *("evaluate_actions", "predict_values", "predict", "_predict", "obs_to_tensor"),
)


def is_untouched(module: nn.Module) -> bool:
    """Whether calling the module does what its class says, and nothing else."""
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return not (hooked or module._compiled_call_impl or any(name.startswith("forward") for name in vars(module)))


def is_standard(policy: ActorCriticPolicy) -> bool:
    return (
        all(getattr(type(policy), name, None) is getattr(ActorCriticPolicy, name) for name in POLICY_METHODS)
        and vars(policy).keys().isdisjoint(POLICY_METHODS)
        and type(policy.mlp_extractor) is MlpExtractor
        and is_untouched(policy)
        and is_untouched(policy.mlp_extractor)
        and not (nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks)
    )


class TorchAgent(Agent):
    """Runs the actor without the critic, and leaves SB3's distribution objects out."""

    def __init__(self, policy: ActorCriticPolicy, rng: np.random.Generator, sde_sample_freq: int) -> None:
        super().__init__(policy, rng, sde_sample_freq)
        if type(policy.action_dist) in HEADS:
            self.head = HEADS[type(policy.action_dist)](policy)
        self.use_rng(rng)

    @classmethod
    def suits(cls, policy: ActorCriticPolicy) -> bool:
        return is_standard(policy) and type(policy.action_dist) in HEADS

    def use_rng(self, rng: np.random.Generator) -> None:
        super().use_rng(rng)
        self._noise, self._noise_used = np.empty((0, 0), np.float32), 0

    def begin_rollout(self, n_envs: int, greedy: bool = False) -> None:
        super().begin_rollout(n_envs, greedy)
        self._outputs: list[np.ndarray] = []
        self._actions: list[np.ndarray] = []
        self._n_outputs = 0
        with np.errstate(all="ignore"):  # underflow in a network is harmless, and a NaN gets an error of its own
            self._quiet = copy_context()  # which is quicker to enter at each step than `errstate` is

    def act(self, observations: Observations, envs: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        return self._quiet.run(self._act, observations, envs, masks)

    def _act(self, observations: Observations, envs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        outputs = self._allowed_outputs(observations, masks)
        return self._remember(outputs, self._choose(outputs, envs))

    def _choose(self, outputs: np.ndarray, envs: np.ndarray) -> np.ndarray:
        if self.greedy:
            return self.head.decide(outputs)
        start, self._noise_used = self._noise_used, self._noise_used + len(outputs)
        if self._noise_used > len(self._noise):
            n_numbers = min(max(4 * self._noise.size, FIRST_BLOCK), BLOCK)
            shape = max(n_numbers // outputs.shape[1], len(outputs)), outputs.shape[1]
            self._noise = self.head.noise(self.rng.random(shape)).astype(np.float32)
            start, self._noise_used = 0, len(outputs)
        return self.head.decide(self.head.perturb(outputs, self._noise[start : self._noise_used]))

    def _allowed_outputs(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray:
        try:
            outputs = without_nan(self._numpy_outputs(observations, masks))
        except IndexError:
            if invalid := first_invalid(observations, self.policy.observation_space):  # which the source names
                raise NotANumber(invalid[0]) from None
            raise
        return outputs if masks is None else np.where(masks, outputs, FORBIDDEN_32)

    @np.errstate(all="ignore")
    def predict(self, observation: Observations, deterministic: bool, masks: object = None) -> np.ndarray | None:
        if (batch := self._as_batch(observation, needed=masks is not None)) is None:
            return None
        observations, n_given = batch
        allowed = None if masks is None else MaskChecker(self.space, self.n_options(observations))(masks, n_given or 1)
        self.follow_weights()
        actions = self.for_env(self._predicted(self._allowed_outputs(observations, allowed), deterministic))
        return actions if n_given else actions.squeeze(0)

    def _predicted(self, outputs: np.ndarray, deterministic: bool) -> np.ndarray:
        if not deterministic:  # from torch's generator, as in SB3, so that predicting never disturbs training
            noise = self.head.noise(th.rand(outputs.shape, dtype=th.double).numpy())
            outputs = self.head.perturb(outputs, noise.astype(np.float32))
        return self.head.decide(outputs)

    def _as_batch(self, observation: Observations, needed: bool) -> tuple[Observations, int | None] | None:
        """The observation with a first axis, and that axis's length if it came with one."""
        if not needed:
            return None
        self.policy.set_training_mode(False)
        tensors, is_batch = self.policy.obs_to_tensor(observation)
        arrays = {key: tensor.cpu().numpy() for key, tensor in by_key(tensors).items()}
        return arrays.get(WHOLE, arrays), n_rows(arrays) if is_batch else None

    def n_options(self, observations: Observations) -> int | None:
        """Where that depends on the observations, and not on the action space."""
        return None

    def _remember(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Keep what the log-probabilities need. One step's would cost as much as acting does."""
        if self._n_outputs > BLOCK:
            self._work_out_log_probs()
        self._outputs.append(outputs)
        self._actions.append(actions)
        self._n_outputs += outputs.size
        return actions

    @th.no_grad()
    def _work_out_log_probs(self) -> None:
        pi = self._distribution_from(self.tensor(np.concatenate(self._outputs)), np.concatenate(self._actions))
        self._log_probs.append(pi.log_prob.cpu().numpy())
        self._outputs, self._actions, self._n_outputs = [], [], 0

    def acted_log_probs(self) -> np.ndarray:
        self._work_out_log_probs()
        return super().acted_log_probs()

    def distribution(
        self, observations: Observations, actions: np.ndarray, masks: np.ndarray | None = None
    ) -> Distribution:
        return self._among_allowed(self._torch_outputs(observations, masks), actions, masks)

    def _among_allowed(self, outputs: th.Tensor, actions: np.ndarray, masks: np.ndarray | None) -> Distribution:
        if masks is not None:
            outputs = outputs.where(th.as_tensor(masks, device=self.device), FORBIDDEN)
        return self._distribution_from(outputs, actions)

    def _distribution_from(self, outputs: th.Tensor, actions: np.ndarray) -> Distribution:
        return self.head.distribution(outputs, self._actions_on_device(actions))

    @th.no_grad()
    def _numpy_outputs(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray:
        return self._torch_outputs(observations, masks).cpu().numpy()

    def _torch_outputs(self, observations: Observations, masks: np.ndarray | None) -> th.Tensor:
        """``(n, n_outputs)``: the logits or the means. A network may look at the masks, but need not apply them."""
        return self.policy.action_net(self.policy.mlp_extractor.forward_actor(self._actor_features(observations)))

    def _actor_features(self, observations: Observations) -> th.Tensor:
        return BasePolicy.extract_features(self.policy, self.on_device(observations), self.policy.pi_features_extractor)


class LogitsAgent(TorchAgent):
    """For masks on any other policy: its own code gives the logits, and we choose among those that are allowed."""

    @classmethod
    def suits(cls, policy: ActorCriticPolicy) -> bool:
        return type(policy.action_dist) in HEADS

    def _torch_outputs(self, observations: Observations, masks: np.ndarray | None) -> th.Tensor:
        reported: Any = Agent.distribution(
            self, observations, np.zeros((n_rows(observations), *(self.space.shape or ())))
        )
        return th.cat([part.logits for part in reported.parts], dim=1).clamp(min=FORBIDDEN)
