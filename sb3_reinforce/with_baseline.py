"""REINFORCE with a learned baseline (Sutton and Barto, 2018, section 13.4)."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule, explained_variance

from sb3_reinforce.arguments import refuse_unknown
from sb3_reinforce.critic import Critic
from sb3_reinforce.reinforce import Reinforce
from sb3_reinforce.returns import discounted_returns, generalized_advantages
from sb3_reinforce.rollout import EpisodeBuffer


class ReinforceWithBaseline(Reinforce):
    """
    :class:`Reinforce` with b_t = V(s_t), where the critic V is fitted to the returns of earlier batches.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a policy class
    :param env: An env, its id, a ``VecEnv`` or a Gymnasium ``VectorEnv``
    :param learning_rate: The policy's rate, as a number or a schedule
    :param value_learning_rate: The critic's rate, for targets of unit scale. By default it suits the network's width.
    :param n_value_steps: The critic's steps per update, each on 256 rows (16 under a CNN). By default, more
        for larger batches.
    :param gae_lambda: 1 is Monte Carlo. Less trusts the critic more, which trades variance for bias.
    :param bootstrap_truncated: At a time limit, add γV of the final observation to the last reward, as A2C does.
        Turn it off where the limit is part of the task.
    :param kwargs: The arguments that all three algorithms share: see :class:`~sb3_reinforce.base.BaseReinforce`
    """

    critic: Critic

    ALGORITHM = "ReinforceWithBaseline"
    LEARNING_RATE, MIN_STEPS, MIN_EPISODES = 2e-3, 64, 1
    VALUE_LEARNING_RATE, MIN_VALUE_STEPS = 1e-2, 2

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: Any,
        learning_rate: float | Schedule | None = None,
        *,
        value_learning_rate: float | Schedule | None = None,
        n_value_steps: int | None = None,
        gae_lambda: float = 1.0,
        bootstrap_truncated: bool = True,
        **kwargs: Any,
    ) -> None:
        refuse_unknown(type(self).__name__, kwargs.keys() & {"baseline"}, known=[])
        self.value_learning_rate = value_learning_rate
        self.n_value_steps = n_value_steps
        self.gae_lambda = gae_lambda
        self.bootstrap_truncated = bootstrap_truncated
        super().__init__(policy, env, learning_rate, **kwargs)

    def _estimate(self, batch: EpisodeBuffer) -> None:
        networks, rewards = self._actor.networks, batch.rewards.astype(float)
        if self.bootstrap_truncated and batch.truncated.any():
            last_rows = batch.last_rows[batch.truncated]
            rewards[last_rows] += self.gamma * self.critic.predict(networks, batch, batch.final_observations)

        batch.values = self.critic.predict(networks, batch, batch.observations)
        if self.gae_lambda == 1:
            batch.returns = discounted_returns(rewards, batch.episode_starts, self.gamma)
        else:
            gae = generalized_advantages(rewards, batch.values, batch.episode_starts, self.gamma, self.gae_lambda)
            batch.returns = batch.values + gae
        # The values are plain numbers by now, so the policy's loss sends no gradient into the critic.
        batch.advantages = batch.returns - batch.values

    def _fit_baseline(self, batch: EpisodeBuffer) -> None:
        assert self.value_learning_rate is not None
        rate = FloatSchedule(self.value_learning_rate)(self._current_progress_remaining)
        n_steps = self.n_value_steps
        if n_steps is None:
            n_steps = int(np.clip(len(batch) // 1024, self.MIN_VALUE_STEPS, 32))
        if self.critic.layers != (self.policy.value_net, self.policy.mlp_extractor):  # the user has swapped one
            self.critic = Critic(self.policy, self._make_value_optimizer)
        self.critic.fit(self._actor.networks, batch, self._rng, rate, n_steps, self.max_grad_norm)
        self.logger.record("train/value_loss", float(np.mean((batch.returns - batch.values) ** 2)))
        self.logger.record("train/explained_variance", explained_variance(batch.values, batch.returns))

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.value_learning_rate is None:
            self.value_learning_rate = self.VALUE_LEARNING_RATE * self._width_factor()
        self.critic = Critic(self.policy, self._make_value_optimizer)
        self.critic.start_at_zero(self.policy)

    def _make_value_optimizer(self, groups: list[dict[str, Any]]) -> th.optim.Optimizer:
        return th.optim.Adam(groups, fused=True)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "critic"], []
