"""REINFORCE (Williams, 1992; Sutton and Barto, 2018, section 13.3)."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_reinforce import defaults, scaling
from sb3_reinforce.agents import Distribution
from sb3_reinforce.base import BaseReinforce, Env
from sb3_reinforce.baselines import Baseline, checked_prediction
from sb3_reinforce.losses import entropy_loss, policy_gradient_loss
from sb3_reinforce.optimizing import finite_gradient_norm, step_in
from sb3_reinforce.returns import discounted_returns, whiten
from sb3_reinforce.rollout import EpisodeBuffer
from sb3_reinforce.trust_region import TrustRegion


class Reinforce(BaseReinforce):
    """
    Play whole episodes, then make each action more likely in proportion to the return that followed it::

        loss = −(1 / N) Σ_episodes Σ_t (G_t − b_t) log π(a_t|s_t)

    In the code G_t is ``returns``, the baseline b_t is ``values``, G_t − b_t is ``advantages``, log π(a_t|s_t) is
    ``log_prob`` and N is ``divisor``. Each method below is a hook that a subclass may replace.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"``, the same with ``Lstm`` before
        ``Policy``, ``"PointerPolicy"``, or a policy class
    :param env: An env, its id, a ``VecEnv`` or a Gymnasium ``VectorEnv``
    :param learning_rate: A number or a schedule. By default it is chosen from the network's width and ``n_envs``.
    :param baseline: ``None``, ``"mean"``, ``"leave_one_out"``, ``"greedy"`` or your own
        :class:`~sb3_reinforce.baselines.Baseline`. A good one lowers the gradient's variance and leaves its mean alone.
    :param kwargs: The arguments that all three algorithms share: see :class:`~sb3_reinforce.base.BaseReinforce`
    """

    ALGORITHM, DEFAULTS = "Reinforce", defaults.REINFORCE

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: Env,
        learning_rate: float | Schedule | None = None,
        *,
        baseline: str | Baseline | None = None,
        **kwargs: Any,
    ) -> None:
        self.baseline = baseline
        super().__init__(policy, env, learning_rate, **kwargs)

    def train(self) -> None:
        """One update. A batch is used once, because after the step it no longer comes from the policy."""
        batch = self.rollout_buffer  # whole episodes, with the advantages from compute_advantages
        with self._updating(batch):
            self.compute_gradient(batch)
            with TrustRegion(self.agent, batch, self.current_target_kl, self.logger):  # shrinks a move over target_kl
                self.take_step(batch)
                self.update_statistics(batch)  # scaling the observations anew moves π a little too
            self.update_baseline(batch)  # last, so that b_t never depends on the action that it judges

    def compute_advantages(self, batch: EpisodeBuffer) -> None:
        """Fill in G_t, b_t and G_t − b_t. This runs as soon as a batch is collected, so that callbacks see them."""
        batch.returns = self.compute_returns(batch)
        if batch.greedy is not None:
            batch.greedy.returns = self.compute_returns(batch.greedy)
        batch.values = checked_prediction(self._baseline, batch)
        batch.advantages = batch.returns - batch.values

    def compute_returns(self, batch: EpisodeBuffer) -> np.ndarray:
        """G_t, the reward to go: an action cannot change the rewards that came before it."""
        return discounted_returns(batch.rewards, batch.episode_starts, self.gamma)

    def compute_gradient(self, batch: EpisodeBuffer) -> None:
        """Leave the loss's gradient in the parameters' ``grad``."""
        advantages = whiten(batch.advantages) if self.normalize_advantage else batch.advantages
        if self.discount_gradient:
            advantages = self.gamma**batch.timesteps * advantages

        # This is 1, except in a very large default batch. A random share of the rows then stands for all of them.
        share = defaults.gradient_share(advantages, len(batch.episode_lengths)) if batch.may_sample else 1.0
        agent, divisor, total = self.agent, share * batch.divisor, 0.0
        self.policy.optimizer.zero_grad()
        with agent.training(batch):
            for rows in agent.parts(batch, share):  # the loss is a sum, so it can be taken a part at a time
                loss = self.compute_loss(agent.evaluate(batch, rows), agent.tensor(advantages[rows]), divisor)
                loss.backward()
                total += loss.item()
        self.logger.record("train/policy_loss", total)
        self.logger.record("train/grad_norm", finite_gradient_norm(self.policy.optimizer, self.num_timesteps))
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)

    def compute_loss(self, pi: Distribution, advantages: th.Tensor, divisor: float) -> th.Tensor:
        """The share of the loss that comes from some steps of the batch. ``pi`` is the policy at those steps."""
        loss = policy_gradient_loss(pi.log_prob, advantages, divisor)
        if ent_coef := self.current_ent_coef:
            loss = loss + ent_coef * entropy_loss(pi.entropy(), divisor)
        return loss

    def take_step(self, batch: EpisodeBuffer) -> None:
        """Move the weights down the gradient."""
        self._update_learning_rate(self.policy.optimizer)
        step_in(self._units, self.policy.optimizer)  # a plain step, but Box actions move in units of their box

    def update_statistics(self, batch: EpisodeBuffer) -> None:
        """Take the batch's observations into the statistics that the policy scales them by, if it has some."""
        if self._normalizes:
            scaling.update_statistics(self.policy, self.agent.observations(batch), bool(self.normalize_observations))
            batch.features = None  # any that were kept from acting are on the old scale

    def update_baseline(self, batch: EpisodeBuffer) -> None:
        """Let the baseline learn from the batch."""
        if self._baseline is not None:
            self._baseline.update(batch)
