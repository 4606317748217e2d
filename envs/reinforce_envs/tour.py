"""The travelling salesman on random cities."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from reinforce_envs.drawing import draw_tour

MOST_CITIES = 10_000
type Observation = dict[str, np.ndarray]


class Tours:
    """The state of several salesmen, as arrays. Cities are complex numbers, so that turning them is one product."""

    def __init__(self, n_tours: int, n_cities: int) -> None:
        if not isinstance(n_cities, int | np.integer) or not 2 <= n_cities <= MOST_CITIES:
            raise ValueError(f"n_cities must be a whole number from 2 to {MOST_CITIES:,}, not {n_cities!r}")
        self.shape, self.rows = (n_tours, int(n_cities)), np.arange(n_tours)
        self.action_space = spaces.Discrete(n_cities)
        self.observation_space = spaces.Dict(
            items=spaces.Box(-1.5, 1.5, (n_cities, 6)),
            action_mask=spaces.MultiBinary(n_cities),
            context=spaces.Box(0, 1.5, (1,)),
        )

    def start(self, rng: np.random.Generator, options: dict[str, Any] | None) -> Observation:
        points = np.asarray((options or {}).get("cities", rng.random((*self.shape, 2))), float)
        if points.shape not in [(*self.shape, 2), (self.shape[1], 2)] or not ((points >= 0) & (points <= 1)).all():
            raise ValueError(f"cities must be {self.shape[1]} pairs of numbers from 0 to 1")
        self.cities = np.broadcast_to(points[..., 0] + 1j * points[..., 1], self.shape)
        self.route = [np.zeros(self.shape[0], int)]
        self.allowed = np.ones(self.shape, np.int8)
        self.allowed[:, 0] = 0
        return self.observe()

    @property
    def finished(self) -> bool:
        return len(self.route) == self.shape[1]

    def go(self, actions: Any) -> np.ndarray:
        """Move each salesman, and return minus the distances."""
        actions = np.array(actions).reshape(-1)
        valid = len(actions) == self.shape[0] and actions.dtype.kind in "iu"
        if not (
            valid and 0 <= actions.min() <= actions.max() < self.shape[1] and self.allowed[self.rows, actions].all()
        ):
            raise ValueError(f"action must be a city that has not been visited, as action_mask shows, not {actions}")
        here, there = self.cities[self.rows, self.route[-1]], self.cities[self.rows, actions]
        self.route.append(actions)
        self.allowed[self.rows, actions] = 0
        leg, way_home = there - here, there - self.cities[:, 0]
        return -np.abs(leg) - self.finished * np.abs(way_home)

    def observe(self) -> Observation:
        offsets = self.cities - self.cities[self.rows, self.route[-1], None]
        ahead = offsets[:, :1] if len(self.route) > 1 else offsets.mean(axis=1, keepdims=True)
        turned = offsets * np.exp(-1j * np.angle(ahead))
        from_home = self.cities - self.cities[:, :1]
        features = [turned.real, turned.imag, np.abs(offsets), np.abs(from_home)]
        middle = (offsets * self.allowed).sum(axis=1, keepdims=True) / max(self.shape[1] - len(self.route), 1)
        features += [np.abs(offsets - middle), np.angle((middle - offsets) * middle.conj()) / np.pi]
        items = np.stack(features, axis=2, dtype=np.float32)
        return {"items": items, "action_mask": self.allowed.copy(), "context": items[:, 0, 2:3].copy()}

    def draw(self, index: int) -> np.ndarray:
        route = [cities[index] for cities in self.route] + [0] * self.finished
        return draw_tour(np.column_stack([self.cities[index].real, self.cities[index].imag]), route)


class Tour(gym.Env):
    """
    Visit every city once and come back, by the shortest way. Cities are drawn uniformly from the unit square.

    - **Start:** at city 0. ``reset(options={"cities": points})`` gives the cities, as ``(n_cities, 2)``.
    - **Action:** the next city. One that has been visited is an error.
    - **Observation:** a dict. ``"action_mask"`` is 1 for each city that has not been visited. ``"items"`` has six
      numbers for each city: how far ahead and how far to the left it lies for a salesman who faces home; its distances
      from him, from home, and from the middle of the unvisited cities; and how far anticlockwise round that middle it
      lies from him, in half turns from −1 to 1. At home he faces the middle of all cities. ``"context"`` is his own
      distance from home.
    - **Reward:** minus the distance travelled. The last step includes the way home.
    - **Termination:** after ``n_cities − 1`` steps. There is no truncation, and ``info`` is empty.
    - **Best return:** about −3.84 on average for 20 cities (Kool, van Hoof and Welling, 2019).

    :param n_cities: From 2 to 10,000
    :param render_mode: ``"rgb_array"`` gives a picture of the tour so far
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, n_cities: int = 20, render_mode: str | None = None) -> None:
        self.tours, self.render_mode = Tours(1, n_cities), _checked(render_mode)
        self.observation_space, self.action_space = self.tours.observation_space, self.tours.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        return _only(self.tours.start(self.np_random, options)), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict]:
        reward = self.tours.go(action).item()
        return _only(self.tours.observe()), reward, self.tours.finished, False, {}

    def action_masks(self) -> np.ndarray:
        return self.tours.allowed[0].astype(bool)

    def render(self) -> Any:
        return self.tours.draw(0) if self.render_mode else None


class BatchedTour(VectorEnv):
    """What ``gym.make_vec("Tour-v0", n)`` builds. All its tours end together, and it resets in the same step."""

    metadata = Tour.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, num_envs: int = 1, n_cities: int = 20, render_mode: str | None = None) -> None:
        self.tours, self.num_envs, self.render_mode = Tours(num_envs, n_cities), num_envs, _checked(render_mode)
        self.single_observation_space, self.single_action_space = self.tours.observation_space, self.tours.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        return self.tours.start(self.np_random, options), {}

    def step(self, actions: Any) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        rewards, observations, info = self.tours.go(actions), self.tours.observe(), {}
        terminated = np.full(self.num_envs, self.tours.finished)
        if self.tours.finished:
            observations, info = self.tours.start(self.np_random, None), {"final_obs": observations}
        return observations, rewards, terminated, np.zeros(self.num_envs, bool), info

    def action_masks(self) -> np.ndarray:
        return self.tours.allowed.astype(bool)

    def render(self) -> tuple[Any, ...] | None:
        return tuple(map(self.tours.draw, range(self.num_envs))) if self.render_mode else None


def _only(observations: Observation) -> Observation:
    return {key: array[0] for key, array in observations.items()}


def _checked(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
    return render_mode
