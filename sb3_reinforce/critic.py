"""The learned baseline V(s), fitted without disturbing π and whatever the scale of the rewards."""

from typing import TYPE_CHECKING

import numpy as np
import torch as th
from stable_baselines3.common.utils import FloatSchedule, explained_variance

from sb3_reinforce.losses import value_loss
from sb3_reinforce.rollout import EpisodeBuffer

if TYPE_CHECKING:
    from sb3_reinforce.with_baseline import ReinforceWithBaseline

SCALE_DECAY = 0.9
SMALLEST_SCALE = 1e-18  # float32 cannot divide by the square of less


class Critic:
    """
    A baseline that trains those of the policy's parameters that V depends on and π does not. A shared CNN is π's.

    Errors are divided by ``scale``, the running size of the returns, and the last layer's steps are multiplied by
    it. That is the same as fitting targets of unit scale with PopArt (van Hasselt et al., 2016), but the weights
    stay in reward units, so a change of scale moves no prediction.
    """

    def __init__(self, model: ReinforceWithBaseline) -> None:
        self.model, self.scale = model, 0.0
        self._find_parameters()
        if isinstance(model.policy.value_net, th.nn.Linear):
            for parameter in self.head:  # a random V would drown small rewards in noise
                th.nn.init.zeros_(parameter)

    def predict(self, batch: EpisodeBuffer) -> np.ndarray:
        """V(s_t) as plain numbers, through which the policy's loss can send no gradient."""
        agent, values = self.model.agent, np.empty(len(batch))
        with th.no_grad():
            for rows in agent.parts(batch):
                values[rows] = agent.values(batch, rows).cpu().numpy()
        return values

    def update(self, batch: EpisodeBuffer) -> None:
        """Take some steps down the value loss, each on a sample of the batch."""
        model, agent = self.model, self.model.agent
        if self._layers != (model.policy.value_net, model.policy.mlp_extractor):  # the user has swapped one
            self._find_parameters()
        scale = self._follow_scale(batch.returns)
        rate = FloatSchedule(model.value_learning_rate or 0.0)(model._current_progress_remaining)
        head_group, body_group = self.optimizer.param_groups
        head_group["lr"], body_group["lr"] = rate * scale, rate
        n_steps = model.DEFAULTS.n_value_steps(len(batch)) if model.n_value_steps is None else model.n_value_steps

        trained = [parameter for parameter in self.head + self.body if parameter.requires_grad]
        with agent.training(batch, self._own_modules):  # a shared BatchNorm in training mode would move π
            for _ in range(n_steps if trained else 0):
                rows = agent.value_sample(batch)
                value_loss(agent.values(batch, rows), agent.tensor(batch.returns[rows]), scale).backward(inputs=trained)
                for parameter in self.head:
                    if parameter.grad is not None:
                        parameter.grad *= scale
                if model.max_grad_norm is not None:
                    th.nn.utils.clip_grad_norm_(trained, model.max_grad_norm)
                self.optimizer.step()
                for parameter in trained:
                    parameter.grad = None
        errors = batch.returns - batch.values
        model.logger.record("train/value_loss", float(errors @ errors / len(errors)))
        model.logger.record("train/explained_variance", explained_variance(batch.values, batch.returns))

    def _follow_scale(self, returns: np.ndarray) -> float:
        square = float(returns @ returns / len(returns))
        self.scale = (SCALE_DECAY * self.scale**2 + (1 - SCALE_DECAY) * square if self.scale else square) ** 0.5
        if self.scale < SMALLEST_SCALE:
            self.scale = 0.0
        return self.scale or 1.0

    def _find_parameters(self) -> None:
        policy, own = self.model.policy, self.model.agent.critic_parameters()
        last_layer = set(policy.value_net.parameters())
        self.head, self.body = [p for p in own if p in last_layer], [p for p in own if p not in last_layer]
        self.optimizer = self.model.make_value_optimizer([{"params": self.head}, {"params": self.body}])
        self._own_modules = [m for m in policy.modules() if (inside := set(m.parameters())) and inside <= set(own)]
        self._layers = policy.value_net, policy.mlp_extractor

    def state_dict(self) -> dict[str, th.Tensor]:
        return {"scale": th.tensor(self.scale, dtype=th.double, device="cpu")}

    def load_state_dict(self, state: dict[str, th.Tensor], strict: bool = True) -> None:
        self.scale = float(state["scale"])
