"""Recording steps as they arrive, and sorting them into episodes afterwards."""

from io import BytesIO
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_reinforce.rollout.buffer import EpisodeBuffer
from sb3_reinforce.rollout.observations import Observations, first_invalid, join, parts, take


class ObservationTape:
    """Observations appended as bytes, which is quick and costs no more memory than they do."""

    def __init__(self, space: spaces.Space) -> None:
        self.spaces = parts(space)
        self.streams = {key: BytesIO() for key in self.spaces}
        self.write = self.streams[None].write if None in self.streams else self._write_dict

    def _write_dict(self, observations: Observations) -> None:
        for key, stream in self.streams.items():
            stream.write(observations[key])

    def read(self, order: np.ndarray | None = None) -> Observations:
        arrays = {}
        for key, space in self.spaces.items():
            rows = np.frombuffer(self.streams[key].getbuffer(), space.dtype).reshape(-1, int(np.prod(space.shape)))
            if order is not None:
                # A few columns at a time, so that images are never held twice.
                for start in range(0, rows.shape[1], 256):
                    columns = rows[:, start : start + 256]
                    columns[:] = columns.take(order, axis=0)
            arrays[key] = rows.reshape(-1, *space.shape)
        return join(arrays)


class Tape:
    """
    One rollout in the order of time. ``counted`` and the others hold a row of ``n_envs`` for each step;
    ``observations`` holds the counted steps alone.

    :param first_step: ``num_timesteps`` before the rollout, for error messages
    """

    def __init__(self, observation_space: spaces.Space, n_envs: int, first_step: int) -> None:
        self.space, self.n_envs, self.first_step = observation_space, n_envs, first_step
        self.observations, self.final_observations = ObservationTape(self.space), ObservationTape(self.space)
        streams: list[Any] = [BytesIO() for _ in range(4)]
        self.counted, self.actions, self.rewards, self.raw_rewards = streams
        # Steps named by their cell, t * n_envs + env.
        self.ends: list[np.ndarray] = []
        self.truncations: list[np.ndarray] = [np.empty(0, int)]

    def error(self, cell: int, problem: str) -> ValueError:
        t, env = divmod(int(cell), self.n_envs)
        return ValueError(f"The {problem} in env {env} at step {self.first_step + (t + 1) * self.n_envs}")

    def unload(self, buffer: EpisodeBuffer, action_dtype: np.dtype) -> np.ndarray:
        """Fill the buffer, env after env, and return each of its rows' cell."""
        counted = np.frombuffer(self.counted.getbuffer(), bool)
        rewards = np.frombuffer(self.rewards.getbuffer())
        if not (finite := np.isfinite(rewards)).all():
            raise self.error(int(finite.argmin()), "reward is NaN or infinite")
        by_env = np.ascontiguousarray(counted.reshape(-1, self.n_envs).T)
        cells = np.add.outer(np.arange(self.n_envs), np.arange(0, len(counted), self.n_envs))[by_env]

        buffer.observations = self.observations.read(
            counted.astype(np.int32).cumsum()[cells] - 1 if self.n_envs > 1 else None
        )
        buffer.actions = np.frombuffer(self.actions.getbuffer(), action_dtype).reshape(len(counted), -1).take(cells, 0)
        buffer.rewards, buffer.n_unused = rewards[cells], len(counted) - len(cells)
        ended = np.zeros(len(counted), np.int8)
        ended[np.concatenate(self.ends)] = 1
        truncations = np.concatenate(self.truncations)
        ended[truncations] = 2
        last_rows = np.flatnonzero(ended[cells])
        buffer.episode_lengths = lengths = last_rows - np.concatenate([[-1], last_rows[:-1]])
        buffer.timesteps = np.arange(len(cells)) - np.repeat(last_rows + 1 - lengths, lengths)
        buffer.truncated = ended[cells[last_rows]] == 2
        truncated_cells = cells[last_rows[buffer.truncated]]
        if len(truncations):
            by_cell = truncations.argsort()
            order = by_cell[truncations[by_cell].searchsorted(truncated_cells)]
            buffer.final_observations = self.final_observations.read(order)

        for observations, places in (buffer.observations, cells), (buffer.final_observations, truncated_cells):
            for rows in buffer.chunks(len(places)):
                if invalid := first_invalid(take(observations, rows), self.space):
                    raise self.error(places[rows][invalid[0]], invalid[1])
        return cells
