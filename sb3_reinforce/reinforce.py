"""REINFORCE (Williams, 1992; Sutton and Barto, 2018, section 13.3)."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_reinforce.arguments import baseline_for
from sb3_reinforce.baselines import Baseline, LeaveOneOut
from sb3_reinforce.episodic import EpisodicAlgorithm
from sb3_reinforce.returns import discounted_returns, whiten
from sb3_reinforce.rollout import EpisodeBuffer
from sb3_reinforce.trust_region import TrustRegion, entropy


class Reinforce(EpisodicAlgorithm):
    """
    Play whole episodes, then make each action more likely in proportion to the return that followed it::

        loss = −(1 / N) Σ_episodes Σ_t (G_t − b_t) log π(a_t|s_t)

    In the code G_t is ``returns``, the baseline b_t is ``values``, G_t − b_t is ``advantages``, log π(a_t|s_t) is
    ``log_prob`` and N is ``divisor``. No critic is fitted or consulted.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a policy class
    :param env: An env, its id, a ``VecEnv`` or a Gymnasium ``VectorEnv``
    :param learning_rate: A number or a schedule. By default it is chosen from the network's width and ``n_envs``.
    :param baseline: ``None``, ``"mean"``, ``"leave_one_out"`` or your own :class:`~sb3_reinforce.baselines.Baseline`.
        A good one lowers the gradient's variance and leaves its mean alone.
    :param kwargs: The arguments that all three algorithms share: see :class:`~sb3_reinforce.base.BaseReinforce`
    """

    ALGORITHM = "Reinforce"
    LEARNING_RATE, MIN_STEPS, MIN_EPISODES = 1.5e-3, 128, 4

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: Any,
        learning_rate: float | Schedule | None = None,
        *,
        baseline: str | Baseline | None = None,
        **kwargs: Any,
    ) -> None:
        self.baseline = baseline
        self._baseline: Baseline | None = None
        self._default_n_episodes: int | None = None
        super().__init__(policy, env, learning_rate, **kwargs)

    def _estimate(self, batch: EpisodeBuffer) -> None:
        """Fill in G_t, b_t and A_t. This runs as soon as a batch is collected."""
        batch.returns = discounted_returns(batch.rewards, batch.episode_starts, self.gamma)
        batch.values = self._predict_baseline(batch)
        batch.advantages = batch.returns - batch.values

    def train(self) -> None:
        """One update. A batch is used once: after the step it no longer comes from the policy."""
        batch = self.rollout_buffer
        with self._updating():
            region = TrustRegion(self._actor.networks, batch, self._rng, self._current_target_kl())
            self._policy_gradient(batch)
            self._step(region)
            region.enforce()
            self._update_observation_statistics(batch)
            self._fit_baseline(batch)  # last, so that b_t never depends on the action that it judges
            self._record_update(batch, region)

    def _policy_gradient(self, batch: EpisodeBuffer) -> None:
        """Leave the loss's gradient in the parameters' ``grad``."""
        advantages = whiten(batch.advantages) if self.normalize_advantage else batch.advantages
        if self.discount_gradient:
            advantages = self.gamma**batch.timesteps * advantages

        networks, total = self._actor.networks, 0.0
        self.policy.optimizer.zero_grad()
        with self._training_mode(len(batch) > 1):
            for rows in batch.chunks():
                log_prob, distribution = networks.evaluate(*batch.steps(rows))
                # A sum over time, divided by a number that was fixed in advance. A mean over the steps that
                # happened to arrive would count a step of a short episode for more than a step of a long one.
                loss = -networks.tensor(advantages[rows]).dot(log_prob) / batch.divisor
                total += loss.item()
                if self.ent_coef:
                    loss = loss - self.ent_coef * entropy(distribution, log_prob).sum() / batch.divisor
                loss.backward()
        self.logger.record("train/policy_loss", total)
        self.logger.record("train/grad_norm", self._gradient_norm())

    def _step(self, region: TrustRegion) -> None:
        """Follow the gradient."""
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
        self._update_learning_rate(self.policy.optimizer)
        self.policy.optimizer.step()

    def _predict_baseline(self, batch: EpisodeBuffer) -> np.ndarray:
        values = np.asarray(0.0 if self._baseline is None else self._baseline.predict(batch), float)
        if values.shape not in ((), (len(batch),)) or not np.isfinite(values).all():
            raise ValueError(f"baseline.predict must give one finite number, or {len(batch)} of them, not {values!r}")
        return np.full(len(batch), values)

    def _fit_baseline(self, batch: EpisodeBuffer) -> None:
        if self._baseline is not None:
            self._baseline.update(batch)

    def _check_arguments(self) -> None:
        self._baseline = baseline_for(self.baseline, self._baseline)
        if isinstance(self._baseline, LeaveOneOut):
            if self.n_steps is not None or self.n_episodes == 1:
                raise ValueError(
                    "baseline='leave_one_out' needs n_episodes of 2 or more, and no n_steps: under n_steps an "
                    "episode's length decides which other episodes exist, which would bias it"
                )
            if self.n_episodes in (None, self._default_n_episodes):  # after `load`, there may be more envs
                self.n_episodes = self._default_n_episodes = max(8, self.n_envs)
        super()._check_arguments()
