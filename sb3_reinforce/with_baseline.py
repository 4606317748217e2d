"""REINFORCE with a learned baseline (Sutton and Barto, 2018, section 13.4)."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_reinforce import defaults
from sb3_reinforce.base import Env
from sb3_reinforce.baselines import Baseline
from sb3_reinforce.compat.arguments import has_own_optimizer
from sb3_reinforce.critic import Critic
from sb3_reinforce.policy_setup import widest_layer
from sb3_reinforce.reinforce import Reinforce
from sb3_reinforce.returns import discounted_returns, generalized_advantages
from sb3_reinforce.rollout import EpisodeBuffer


class ReinforceWithBaseline(Reinforce):
    """
    :class:`Reinforce` with b_t = V(s_t), where the critic V is fitted to the returns of earlier batches.

    :param baseline: Another baseline takes the critic's place. The four arguments below belong to the critic.
    :param value_learning_rate: The critic's rate, for targets of unit scale. By default it suits the network's width.
    :param n_value_steps: The critic's steps per update, each on a sample of the batch. By default, more for larger
        batches.
    :param gae_lambda: 1 is Monte Carlo. Less trusts the critic more, which trades variance for bias.
    :param bootstrap_truncated: At a time limit, add γV of the final observation to the last reward, as A2C does.
        Turn it off where the limit is part of the task.
    """

    ALGORITHM, DEFAULTS = "ReinforceWithBaseline", defaults.WITH_BASELINE
    _tunes_adam = False  # a rate or an optimiser that the user chose means plain Adam

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: Env,
        learning_rate: float | Schedule | None = None,
        *,
        baseline: str | Baseline | None = "critic",
        value_learning_rate: float | Schedule | None = None,
        n_value_steps: int | None = None,
        gae_lambda: float = 1.0,
        bootstrap_truncated: bool = True,
        **kwargs: Any,
    ) -> None:
        self.value_learning_rate = value_learning_rate
        self.n_value_steps = n_value_steps
        self.gae_lambda = gae_lambda
        self.bootstrap_truncated = bootstrap_truncated
        super().__init__(policy, env, learning_rate, baseline=baseline, **kwargs)

    def compute_advantages(self, batch: EpisodeBuffer) -> None:
        super().compute_advantages(batch)
        if self.gae_lambda < 1:
            rewards, starts = self._bootstrapped_rewards(batch), batch.episode_starts
            batch.advantages = generalized_advantages(rewards, batch.values, starts, self.gamma, self.gae_lambda)
            batch.returns = batch.values + batch.advantages

    def compute_returns(self, batch: EpisodeBuffer) -> np.ndarray:
        return discounted_returns(self._bootstrapped_rewards(batch), batch.episode_starts, self.gamma)

    def _bootstrapped_rewards(self, batch: EpisodeBuffer) -> np.ndarray:
        """The rewards, with the critic's guess at what a time limit cut off."""
        rewards = batch.rewards.astype(float)
        if self.bootstrap_truncated and self._baseline is self.critic and batch.truncated.any():
            rewards[batch.last_rows[batch.truncated]] += self.gamma * self.agent.final_values(batch)
        return rewards

    def _setup_model(self) -> None:
        default_rate = self.learning_rate is None
        super()._setup_model()
        if default_rate and type(self.policy.optimizer) is th.optim.Adam and not has_own_optimizer(self.policy_kwargs):
            self._tunes_adam = True
            for group in self.policy.optimizer.param_groups:
                group["betas"] = defaults.adam_betas(self.action_space)
        self.critic = Critic(self)
        if self.baseline == "critic":
            self._baseline = self.critic
            if self.value_learning_rate is None:
                rate = self.DEFAULTS.value_learning_rate
                self.value_learning_rate = defaults.learning_rate(rate, widest_layer(self.policy))

    @property
    def _log_std_unit(self) -> float:
        return defaults.LOG_STD_UNIT if self._tunes_adam else 1.0

    def _after_update(self, batch: EpisodeBuffer) -> None:
        if self._tunes_adam and not self._n_updates:
            # The critic knew nothing yet, so this gradient dwarfs the later ones. Adam would go on dividing by it.
            self.policy.optimizer.state.clear()
        super()._after_update(batch)

    def make_value_optimizer(self, groups: list[dict[str, Any]]) -> th.optim.Optimizer:
        return th.optim.Adam(groups, fused=True)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "critic", "critic.optimizer"], []

    def _excluded_save_params(self) -> list[str]:
        excluded = super()._excluded_save_params()
        return [*excluded, "_baseline"] if self._baseline is self.critic else excluded
