"""Recording steps as they arrive, and sorting them into episodes afterwards."""

from io import BytesIO
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_reinforce.observations import WHOLE, Observations, build, by_key, first_invalid, first_not_finite
from sb3_reinforce.rollout.buffer import EpisodeBuffer

RUNNING, TERMINATED, TRUNCATED = 0, 1, 2  # how a step leaves its episode
WIDE_ROW = 2048  # bytes, from which moving rows one at a time costs next to nothing more


class ObservationTape:
    """Observations appended as bytes, which is quick and costs no more memory than they do."""

    def __init__(self, space: spaces.Space) -> None:
        self._space, self._streams = space, {key: BytesIO() for key in by_key(space)}
        self.write: Any = self._write_dict if isinstance(space, spaces.Dict) else self._streams[WHOLE].write

    def _write_dict(self, observations: dict[str, Any]) -> None:
        for key, stream in self._streams.items():
            stream.write(observations[key])

    def read(self, order: np.ndarray) -> Observations:
        def read_one(key: str, space: spaces.Space) -> np.ndarray:
            rows = np.frombuffer(self._streams[key].getbuffer(), space.dtype).reshape(-1, *(space.shape or ()))
            if not (order[1:] < order[:-1]).any():
                return rows
            return rows.take(order, 0) if rows[0].nbytes < WIDE_ROW else _reordered_in_place(rows, order.tolist())

        return build(self._space, read_one)


def _reordered_in_place(rows: np.ndarray, order: list[int]) -> np.ndarray:
    """``rows[order]``, by following the permutation's cycles, so that images are never held twice."""
    for start in range(len(order)):
        if order[start] != start:
            first, row = rows[start].copy(), start
            while (source := order[row]) != start:
                rows[row], order[row], row = rows[source], row, source
            rows[row], order[row] = first, row
    return rows


class Tape:
    """
    One rollout in the order of time, with a row for each step that an env took.

    :param first_step: ``num_timesteps`` before the rollout, for error messages
    """

    def __init__(self, observation_space: spaces.Space, n_envs: int, first_step: int) -> None:
        self.space, self.n_envs, self.first_step = observation_space, n_envs, first_step
        self.n_rows = 0
        self.final_observations = ObservationTape(self.space)  # one for each TRUNCATED row
        self.infos: dict[int, dict[str, Any]] = {}  # by row: what the env reported about an episode that ended there
        self.masks: Any = BytesIO()  # one for each row, if there are any
        self.log_probs = np.empty(0)  # one for each row, once the rollout is complete
        self.features: np.ndarray | None = None  # the same, where the agent keeps some
        self.seeds: list[int] = []  # of each episode's reset, where the source itself chose them
        self._observations = ObservationTape(self.space)
        streams: list[Any] = [BytesIO() for _ in range(5)]
        self._envs, self._actions, self._rewards, self._raw_rewards, self._endings = streams

    def add_choices(self, observations: Observations, actions: np.ndarray) -> None:
        """
        Begin some rows. This and ``add_outcomes`` take contiguous arrays.

        :param observations: Only those of the rows that count
        """
        self._observations.write(observations)
        self._actions.write(actions)
        self.n_rows += len(actions)

    def add_outcomes(self, envs: np.ndarray, rewards: np.ndarray, raw_rewards: np.ndarray, endings: np.ndarray) -> None:
        """
        Finish the rows that have been begun.

        :param envs: Each row's env, or ``n_envs`` for a step that does not count
        :param raw_rewards: The rewards before ``VecNormalize`` or a callback changed them
        """
        self._envs.write(envs)
        self._rewards.write(rewards)
        self._raw_rewards.write(raw_rewards)
        self._endings.write(endings)

    def end_episode(self, env: int, rewards: np.ndarray, raw_rewards: np.ndarray, ending: int) -> np.ndarray:
        """``add_outcomes`` for rows that are all from one episode, and end it. Return their endings."""
        endings = np.zeros(len(rewards), np.int8)
        endings[-1] = ending
        self.add_outcomes(np.full(len(rewards), env), rewards, raw_rewards, endings)
        return endings

    def error(self, problem: str, env: int, row: int) -> ValueError:
        return ValueError(f"The {problem} in env {env} at step {self.first_step + row + 1}")

    def unload(self, buffer: EpisodeBuffer, action_dtype: type) -> np.ndarray:
        """Fill the buffer, env after env, and return the tape's row for each of the buffer's."""
        envs, endings = np.frombuffer(self._envs.getbuffer(), int), np.frombuffer(self._endings.getbuffer(), np.int8)
        counted = envs < self.n_envs
        rows = envs.astype(np.min_scalar_type(self.n_envs)).argsort(kind="stable")[: np.count_nonzero(counted)]
        last_steps = np.flatnonzero(endings[rows])
        ends, lengths = rows[last_steps], np.diff(last_steps, prepend=-1)
        truncated = endings[ends] == TRUNCATED

        observations = self._observations.read(
            rows if len(rows) == len(envs) else counted.astype(int).cumsum()[rows] - 1
        )
        finals = self.final_observations.read(ends[truncated].argsort().argsort())
        rewards = np.frombuffer(self._rewards.getbuffer())[rows]
        for invalid, places in [
            (first_invalid(observations, self.space), rows),
            (first_invalid(finals, self.space), ends[truncated]),
            (first_not_finite(rewards, "reward"), rows),
        ]:
            if invalid:
                place = int(places[invalid[0]])
                raise self.error(invalid[1], envs[place], place)

        buffer.observations, buffer.final_observations = observations, finals
        buffer.actions = np.frombuffer(self._actions.getbuffer(), action_dtype).reshape(len(envs), -1).take(rows, 0)
        buffer.episode_lengths, buffer.episode_envs, buffer.truncated = lengths, envs[ends], truncated
        buffer.timesteps = np.arange(len(rows)) - np.repeat(last_steps + 1 - lengths, lengths)
        buffer.episode_groups, buffer.episode_seeds = np.arange(len(ends)), np.array(self.seeds or [-1] * len(ends))
        if self.masks.tell():
            buffer.action_masks = np.frombuffer(self.masks.getbuffer(), bool).reshape(len(envs), -1).take(rows, 0)
        buffer.features = None if self.features is None else self.features[rows]
        buffer.log_probs, buffer.rewards = self.log_probs[rows], rewards
        return rows

    def raw_rewards(self) -> np.ndarray:
        return np.frombuffer(self._raw_rewards.getbuffer())
