"""What the sources share that step their envs in this process: acting, and reading the masks."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from sb3_reinforce.agents import Agent, NotANumber
from sb3_reinforce.masks import BadMask, MaskChecker, Origin, origin_of_masks
from sb3_reinforce.observations import MASK_KEY, Observations, first_invalid
from sb3_reinforce.rollout.plan import BatchPlan
from sb3_reinforce.rollout.source import OnStep, Source
from sb3_reinforce.rollout.tape import Tape


class SteppingSource(Source):
    agent: Agent
    plan: BatchPlan
    tape: Tape
    masks_from: Origin | None = None
    masks: np.ndarray | None = None  # of the round under way

    def play(self, agent: Agent, plans: Sequence[BatchPlan], tape: Tape, on_step: OnStep | None) -> bool:
        self.agent, self.tape, self.go_on, self.starts = agent, tape, True, []
        for plan in plans:
            self.plan, lost = plan, not self.positions_known or bool(self.watch.used())
            self.positions_known = False  # so it stays, if we are interrupted
            self.positions_known = self._play(lost, on_step)
            if not self.positions_known or not (self.go_on or plan is plans[-1]):
                return False
        tape.log_probs, tape.features = agent.acted_log_probs(), agent.acted_features()
        return True

    @abstractmethod
    def _play(self, lost: bool, on_step: OnStep | None) -> bool:
        """
        Play ``plan``, and return whether its episodes are complete.

        :param lost: Whether the envs may be anywhere in their episodes
        """

    def _reset(self) -> None:
        self.note_reset(self.env.reset())  # type: ignore[arg-type]

    def _admit(self, starting: np.ndarray, n_rounds: int) -> np.ndarray:
        """Of the envs that can start an episode now, those whose episode counts."""
        self.agent.begin_episodes(starting)
        return self.plan.admit(starting, n_rounds)

    def _act(self, observations: Observations, envs: np.ndarray) -> np.ndarray:
        try:
            if self.masks_from is None:
                return self.agent.act(observations, envs)
            self.masks = self._read_masks(observations, envs)
            self.tape.masks.write(self.masks)
            return self.agent.act(observations, envs, self.masks)
        except BadMask as error:
            raise self.tape.error(error.problem, envs[error.row], self.tape.n_rows + error.row) from None
        except NotANumber as error:
            row, problem = first_invalid(observations, self.space) or (error.row, "policy's logits or means are NaN")
            raise self.tape.error(problem, envs[row], self.tape.n_rows + row) from None

    def use_masks(self, wanted: bool) -> None:
        if not wanted:
            self.masks_from = self.masks = None
        elif self.masks_from is None:
            self.masks_from, self._check_masks = origin_of_masks(self.env), MaskChecker(self.env.action_space)

    def _read_masks(self, observations: Observations, envs: np.ndarray) -> np.ndarray:
        given: object
        if self.masks_from == "observation":
            given = observations[MASK_KEY]  # type: ignore[index]
        elif self.masks_from == "method":
            given = self._ask_for_masks(envs)
        elif (given := self._masks_in_infos(envs)) is None:
            raise ValueError(
                f"This model uses action masks, but the env has no {MASK_KEY!r} in a Dict observation or in its info, "
                "and no action_masks() method"
            )
        return self._check_masks(given, len(envs), self._ignores_actions())

    @abstractmethod
    def _ask_for_masks(self, envs: np.ndarray) -> object:
        """What ``action_masks()`` gives in these envs."""

    @abstractmethod
    def _masks_in_infos(self, envs: np.ndarray) -> object | None:
        """The masks that came with these envs' present observations, if they all have one."""

    def _ignores_actions(self) -> np.ndarray | None:
        """The envs, if any, whose next step is a filler."""
        return None
