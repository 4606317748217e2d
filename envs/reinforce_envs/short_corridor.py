"""The short corridor of Sutton and Barto."""

import numpy as np
from gymnasium import spaces

from reinforce_envs.drawing import draw_grid
from reinforce_envs.tabular import TabularEnv


class ShortCorridor(TabularEnv):
    """
    Three states that look alike, then the goal (Sutton and Barto, 2nd edition, Example 13.1).

    - **Actions** 0 and 1 are left and right. Left does nothing in the first state, and the second swaps the two.
    - **Observation**: always ``[0.0]``, so with ``net_arch=[]`` the policy is two biases and nothing else.
    - **Reward**: −1 a step.
    - **Termination**: on reaching the goal. **Truncation**: after 1,000 steps.
    - **Info** is empty.

    Going right with probability p returns J(p) = −2(2 − p) / (p(1 − p)). The best policy is stochastic:
    p = 2 − √2 ≈ 0.586, for J ≈ −11.66.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = spaces.Box(-1.0, 1.0, (1,), np.float32)
        super().__init__(
            moves=np.array([[0, 1], [2, 0], [1, 3], [3, 3]]),
            rewards=np.full(4, -1.0),
            terminal=np.arange(4) == 3,
            observations=np.zeros((4, 1), np.float32),
            start=0,
        )

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        return draw_grid(np.array([list("S..G")]), (0, self.state)) if self.render_mode == "rgb_array" else None
