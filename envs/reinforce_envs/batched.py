"""Many gridworlds stepped as arrays."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from reinforce_envs.drawing import draw_grid
from reinforce_envs.gridworld import GridWorld


class BatchedGridWorld(VectorEnv):
    """
    What ``gym.make_vec("GridWorld-v0", n)`` builds. It resets in next-step mode, Gymnasium's default.

    :param num_envs: How many gridworlds
    :param max_episode_steps: The time limit, or ``None`` or −1 for none
    :param render_mode: ``"rgb_array"`` gives one image per env
    :param kwargs: The arguments of :class:`GridWorld`
    """

    metadata = {  # noqa: RUF012
        **GridWorld.metadata,
        "render_modes": ["rgb_array"],
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self, num_envs: int = 1, max_episode_steps: int | None = 100, render_mode: str | None = None, **kwargs: Any
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode of a batched gridworld must be None or 'rgb_array', not {render_mode!r}")
        self.single_env = GridWorld(**kwargs)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.max_episode_steps = None if max_episode_steps == -1 else max_episode_steps
        self.single_observation_space = self.single_env.observation_space
        self.single_action_space = self.single_env.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.states = np.full(num_envs, self.single_env.start)
        self._steps = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        mask = (options or {}).get("reset_mask", slice(None))
        self.states[mask], self._steps[mask], self._ended[mask] = self.single_env.start, 0, False
        return self.single_env.observations[self.states], {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        env, actions, playing = self.single_env, np.asarray(actions), ~self._ended
        valid = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not (valid and actions.min() >= 0 and actions.max() < env.n_actions):
            raise ValueError(f"actions must be {self.num_envs} integers from 0 to {env.n_actions - 1}, not {actions!r}")
        if env.slip:
            slipped = self.np_random.random(self.num_envs) < env.slip
            actions = np.where(slipped, self.np_random.integers(env.n_actions, size=self.num_envs), actions)
        self.states = np.where(playing, env.moves[self.states, actions], env.start)
        self._steps = (self._steps + 1) * playing
        terminated = env.terminal[self.states]
        truncated = self._steps >= (self.max_episode_steps or np.inf)
        self._ended = terminated | truncated
        rewards = np.where(playing, env.rewards[self.states], 0.0)
        return env.observations.take(self.states, axis=0), rewards, terminated, truncated, {}

    def render(self) -> tuple[Any, ...] | None:
        grid = self.single_env.grid
        if self.render_mode is None:
            return None
        return tuple(draw_grid(grid, divmod(state, grid.shape[1])) for state in self.states)
