"""What every source of episodes offers. There is one source for each kind of env, and none sees the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_reinforce.agents import Agent
from sb3_reinforce.observations import Observations
from sb3_reinforce.rollout.limits import EpisodeLimits
from sb3_reinforce.rollout.plan import BatchPlan
from sb3_reinforce.rollout.probes import delivered_space, is_monitored
from sb3_reinforce.rollout.tape import Tape
from sb3_reinforce.rollout.watch import Watch

# Gets the observations that were acted on, a round's locals, whose rewards it may edit, and how many envs played.
# Says whether to go on.
type OnStep = Callable[[Observations, dict[str, Any], int], bool]


class Source(ABC):
    """Plays episodes on one ``VecEnv``, and keeps track of where its envs stand between batches."""

    can_wait: ClassVar[bool]  # whether an env that has finished its share of a batch stops playing

    def __init__(self, env: VecEnv) -> None:
        self.env, self.n_envs, self.space = env, env.num_envs, delivered_space(env)
        self.monitored, self.normalizer, self.watch = is_monitored(env), unwrap_vec_normalize(env), Watch(env)
        self.limits = EpisodeLimits(env)
        self.positions_known = False  # whether the envs are known to be where the last batch left them
        self.go_on = True  # whether `on_step` has let the last batch run to its end
        self.starts: list[Observations] = []  # for each plan with seeds, what its envs showed before any normalising

    @classmethod
    def envs_together(cls, env: VecEnv) -> int:
        """How many episodes can be under way at once, as far as the defaults are concerned."""
        return env.num_envs

    @abstractmethod
    def play(self, agent: Agent, plans: Sequence[BatchPlan], tape: Tape, on_step: OnStep | None) -> bool:
        """Record the plans' episodes on the tape. Return whether they are complete, since ``on_step`` may stop them."""

    @abstractmethod
    def use_masks(self, wanted: bool) -> None:
        """Whether the agent gets the envs' action masks from now on."""

    @abstractmethod
    def observations(self) -> Observations:
        """What every env shows now."""

    def note_reset(self, observations: Observations) -> None:
        """All envs have just been reset, and show these observations."""
        self.limits.restart(slice(None))
        self.watch.note()

    def abandon(self) -> None:  # noqa: B027
        """Training has ended in an error or by Ctrl-C, so leave nothing running."""
