"""An env whose dynamics are three arrays, so that stepping it and solving it cannot disagree."""

from collections import Counter
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

type Outcome = tuple[float, int, float, bool]  # probability, next state, reward, terminated


class TabularEnv(gym.Env):
    """
    :param moves: ``(n_states, n_actions)``, the state that each action leads to
    :param rewards: ``(n_states,)``, what a step that ends in each state pays
    :param terminal: ``(n_states,)``, whether entering each state ends the episode
    :param observations: ``(n_states, ...)``, what the agent sees in each state
    :param start: The first state of every episode
    :param slip: The chance that the action is replaced by one drawn uniformly from all of them
    """

    def __init__(
        self,
        moves: np.ndarray,
        rewards: np.ndarray,
        terminal: np.ndarray,
        observations: np.ndarray,
        start: int,
        slip: float = 0.0,
    ) -> None:
        self.moves, self.rewards, self.terminal, self.observations = moves, rewards, terminal, observations
        self.state = self.start = start
        self.slip = slip
        self.n_states, self.n_actions = moves.shape
        self.action_space = spaces.Discrete(self.n_actions)
        self.initial_state_distrib = np.bincount([start], minlength=self.n_states).astype(float)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.start
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        move = int(action)
        if move != action or not 0 <= move < self.n_actions:
            raise ValueError(f"action must be a whole number from 0 to {self.n_actions - 1}, not {action!r}")
        if self.slip and self.np_random.random() < self.slip:
            move = int(self.np_random.random() * self.n_actions)
        self.state = state = self.moves.item(self.state, move)
        return self._observe(), self.rewards.item(state), self.terminal.item(state), False, {}

    def _observe(self) -> Any:
        if self.render_mode == "human":
            self.render()
        return self.observations[self.state].copy()

    @cached_property
    def P(self) -> dict[int, dict[int, list[Outcome]]]:
        """The transition table, as Gymnasium's toy-text envs give it: ``P[state][action]`` lists the outcomes."""
        rewards, terminal = self.rewards.tolist(), self.terminal.tolist()
        table = {}
        for state, moves in enumerate(self.moves.tolist()):
            if terminal[state]:
                table[state] = {action: [(1.0, state, 0.0, True)] for action in range(self.n_actions)}
                continue
            slipped = {to: count * self.slip / self.n_actions for to, count in Counter(moves).items()}
            table[state] = {
                action: [
                    (chance, to, rewards[to], terminal[to])
                    for to, chance in (slipped | {intended: slipped[intended] + 1 - self.slip}).items()
                    if chance > 0
                ]
                for action, intended in enumerate(moves)
            }
        return table
