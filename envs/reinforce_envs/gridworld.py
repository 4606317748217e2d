"""The gridworld."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from reinforce_envs.drawing import Window, draw_grid
from reinforce_envs.maps import GOAL, OBSTACLE, START, WALL, parse_map
from reinforce_envs.tabular import TabularEnv

DEFAULT_LAYOUT = """
    S..G
    .X..
    ....
    ....
"""
NUMBER = (int, float, np.number)
ACTIONS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


class GridWorld(TabularEnv):
    """
    Walk from the start ``S`` to a goal ``G`` without entering an obstacle ``X``::

        S . . G
        . X . .
        . . . .
        . . . .

    - **Actions** 0 to 3 are up, down, left and right. A move off the edge or into a wall ``#`` stays put.
    - **Observation**: ``(row, column)`` as float32, from ``(0, 0)`` at the top left.
    - **Rewards**: entering a goal pays +10, entering an obstacle −5, and any other step −1.
    - **Termination**: on entering a goal or an obstacle.
    - **Truncation**: after 100 steps, or the ``max_episode_steps`` given to ``gym.make``.
    - **Info** is empty.

    The best return is 8. Walking into the obstacle, for −6, is a local optimum that catches biased estimators.

    :param layout: The map as text or as a list of rows, of up to a million cells. Indentation, blank lines,
        letter case, line ends and spaces between cells change nothing.
    :param goal_reward: What entering a goal pays
    :param obstacle_reward: What entering an obstacle pays
    :param step_reward: What any other step pays
    :param slip: The chance that the action is replaced by one drawn uniformly from all four
    :param observation: ``"position"``, or ``"index"`` for ``row * columns + column`` in a ``Discrete`` space
    :param render_mode: ``"ansi"``, ``"rgb_array"`` or ``"human"``
    """

    metadata = {"render_modes": ["ansi", "rgb_array", "human"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        layout: str | Sequence[str] = DEFAULT_LAYOUT,
        goal_reward: float = 10.0,
        obstacle_reward: float = -5.0,
        step_reward: float = -1.0,
        slip: float = 0.0,
        observation: str = "position",
        render_mode: str | None = None,
    ) -> None:
        for name, reward in {"goal": goal_reward, "obstacle": obstacle_reward, "step": step_reward}.items():
            if not (isinstance(reward, NUMBER) and math.isfinite(reward)):
                raise ValueError(f"{name}_reward must be a finite number, not {reward!r}")
        if not (isinstance(slip, NUMBER) and 0 <= slip <= 1):
            raise ValueError(f"slip must be a probability from 0 to 1, not {slip!r}")
        if render_mode is not None and render_mode not in self.metadata["render_modes"]:
            raise ValueError(f"render_mode must be None or one of {self.metadata['render_modes']}, not {render_mode!r}")
        self.render_mode = render_mode
        self._window = Window(self.metadata["render_fps"])

        self.grid = parse_map(layout)
        cells = self.grid.ravel()
        states = np.arange(cells.size)
        positions = np.column_stack(np.unravel_index(states, self.grid.shape))
        corner = positions[-1]
        targets: np.ndarray = np.clip(positions[:, None] + list(ACTIONS.values()), 0, corner) @ [self.grid.shape[1], 1]

        observations: np.ndarray
        observation = str(observation).strip().lower()
        if observation == "position":
            observations = positions.astype(np.float32)
            self.observation_space = spaces.Box(0, np.maximum(corner, 1).astype(np.float32))
        elif observation == "index":
            observations = states
            self.observation_space = spaces.Discrete(cells.size)
        else:
            raise ValueError(f"observation must be 'position' or 'index', not {observation!r}")

        super().__init__(
            moves=np.where(cells[targets] == WALL, states[:, None], targets),
            rewards=np.select([cells == GOAL, cells == OBSTACLE], [goal_reward, obstacle_reward], float(step_reward)),
            terminal=np.isin(cells, [GOAL, OBSTACLE, WALL]),  # walls are never entered, so they have no future
            observations=observations,
            start=int(np.argmax(cells == START)),
            slip=float(slip),
        )

    def render(self) -> str | np.ndarray | None:  # type: ignore[override]
        """The map, with the agent as ``A`` or as a blue disc."""
        agent = divmod(self.state, self.grid.shape[1])
        if self.render_mode == "ansi":
            letters = self.grid.copy()
            letters[agent] = "A"
            return "".join(" ".join(row) + "\n" for row in letters)
        if self.render_mode == "rgb_array":
            return draw_grid(self.grid, agent)
        if self.render_mode == "human":
            self._window.show(draw_grid(self.grid, agent))
        return None

    def close(self) -> None:
        self._window.close()
