"""A task that cannot be done without memory."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from reinforce_envs.drawing import draw_grid
from reinforce_envs.maps import FREE, GOAL, OBSTACLE, START, WALL


class TMaze(gym.Env):
    """
    A sign at the start says which way to turn at the end of a corridor. The corridor itself says nothing.

    - **Observation:** ``(sign, at_junction)``. The sign is −1 for left or 1 for right at the first step, and 0 after.
    - **Action:** 0 is left and 1 is right. In the corridor, either one walks on.
    - **Reward:** 1 for the turn that the sign showed, −1 for the other, and 0 for every other step.
    - **Termination:** at the turn, which is step ``length + 1``. There is no truncation.
    - **Info:** ``"is_success"``, at the last step.
    - **Best return:** 1. Without memory it is 0 on average.

    :param length: The steps from the sign to the junction
    :param render_mode: ``"rgb_array"`` draws the maze from above, with the side that pays in green
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, length: int = 10, render_mode: str | None = None) -> None:
        if not isinstance(length, int | np.integer) or length < 1:
            raise ValueError(f"length must be a whole number of 1 or more, not {length!r}")
        self.length, self.max_episode_steps = length, length + 1
        self.render_mode = render_mode
        self.observation_space, self.action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position, self.way = 0, int(self.np_random.integers(2))
        return np.array([2 * self.way - 1, 0], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.position += 1
        observation = np.array([0, self.position == self.length], np.float32)
        if self.position <= self.length:
            return observation, 0.0, False, False, {}
        self.turn = int(action)
        success = self.turn == self.way
        return observation, 1.0 if success else -1.0, True, False, {"is_success": success}

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        if self.render_mode != "rgb_array":
            return None
        grid = np.full((3, self.length + 1), WALL)  # the walk goes rightwards, so left is the top row
        grid[1] = [START, *[FREE] * self.length]
        grid[::2, -1] = (OBSTACLE, GOAL) if self.way else (GOAL, OBSTACLE)
        return draw_grid(grid, (1, self.position) if self.position <= self.length else (2 * self.turn, self.length))
