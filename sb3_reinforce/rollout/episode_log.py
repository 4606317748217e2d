"""The episode statistics behind ``rollout/ep_rew_mean``."""

import time
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_reinforce.rollout.buffer import EpisodeBuffer
from sb3_reinforce.rollout.infos import statistics
from sb3_reinforce.rollout.tape import Tape
from sb3_reinforce.rollout.vec_envs import is_monitored


class EpisodeLog:
    """Reports counted episodes only: by the ``Monitor``'s figures where there is one, else by their rewards."""

    def __init__(self, env: VecEnv) -> None:
        self.monitored, self.normalizer = is_monitored(env), unwrap_vec_normalize(env)
        self.clear()

    def clear(self) -> None:
        self.cut: set[int] = set()
        self._infos: dict[int, Any] = {}

    def note(self, t: int, ended: np.ndarray, infos: Any) -> None:
        self._infos[t] = statistics(infos, ended)

    def report(
        self, model: BaseAlgorithm, buffer: EpisodeBuffer, tape: Tape, cells: np.ndarray, rng: np.random.Generator
    ) -> None:
        assert model.ep_info_buffer is not None and model.ep_success_buffer is not None
        lengths, last_rows = buffer.episode_lengths, buffer.last_rows
        room = model.ep_info_buffer.maxlen or 0
        episodes = np.arange(len(lengths))
        if tape.n_envs > 1:
            # The last episodes to finish are the longest, so a window too small for them all gets a fair sample.
            episodes = rng.choice(len(lengths), min(room, len(lengths)), replace=False)
        episodes = episodes[-room:]
        raw = np.frombuffer(tape.raw_rewards.getbuffer())[cells] if tape.raw_rewards.tell() else buffer.rewards
        seconds = round((time.time_ns() - model.start_time) / 1e9, 6)
        for end, length in zip(last_rows[episodes].tolist(), lengths[episodes].tolist(), strict=True):
            cell = cells.item(end)
            t, env = divmod(cell, tape.n_envs)
            info = {} if cell in self.cut else self._infos[t][env]
            if info.get("episode") is not None:
                model.ep_info_buffer.append(info["episode"])
            elif cell in self.cut or not self.monitored:  # a Monitor is silent when only an Atari life has ended
                total = float(raw[end + 1 - length : end + 1].sum())
                model.ep_info_buffer.append({"r": total, "l": length, "t": seconds})
            if info.get("is_success") is not None:
                model.ep_success_buffer.append(info["is_success"])
        model._episode_num += len(lengths)
