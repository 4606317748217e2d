"""Reading ``infos``: SB3's list of dicts, or a vector env's dict of arrays dressed up as one."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from sb3_reinforce.observations import MASK_KEY, WHOLE, Observations, by_key, take

type Info = dict[str, Any]
IMMUTABLE = (int, float, str, np.generic)
STATISTICS = ("episode", "is_success")


class BatchedInfos(Sequence):
    """
    SB3's ``infos``, with each env's dict made only when someone asks for it.

    :param columns: Gymnasium's info. In same-step mode, a finished episode's own entries are under ``"final_info"``.
    :param finals: One row per env, which is the episode's last observation where ``dones`` is set
    """

    def __init__(self, columns: Info, dones: np.ndarray, truncated: np.ndarray, finals: Observations) -> None:
        self.columns, self.dones, self.truncated, self.finals = columns, dones, truncated, finals
        self.made: dict[int, Info] = {}

    def __len__(self) -> int:
        return len(self.dones)

    def __getitem__(self, index: Any) -> Any:
        env = range(len(self))[index]
        if isinstance(env, range):
            return [self[i] for i in env]
        if env not in self.made:
            info = _row(self.columns, env, len(self))
            if "final_info" in info:  # the rest is from the reset, or from a wrapper around the whole vector env
                info = info["final_info"] | statistics(info)
            self.made[env] = info
            info["TimeLimit.truncated"] = bool(self.truncated[env])
            if self.dones[env]:
                info["terminal_observation"] = deepcopy(take(self.finals, env))
        return self.made[env]


def _row(columns: Info, env: int, n_envs: int) -> Info:
    """One env's entries. Gymnasium marks the envs that have ``key`` in a mask named ``_key``."""
    row = {}
    for key, column in columns.items():
        if str(key).startswith("_") or (f"_{key}" in columns and not columns[f"_{key}"][env]):
            continue
        if isinstance(column, dict):
            row[key] = _row(column, env, n_envs)
        else:
            row[key] = column[env] if np.shape(column)[:1] == (n_envs,) else column
    return row


def _untouched(infos: Sequence[Info]) -> BatchedInfos | None:
    """Once a dict has been made, a wrapper may have edited it, and the arrays no longer tell the whole story."""
    return infos if isinstance(infos, BatchedInfos) and not infos.made else None


def truncations(infos: Sequence[Info], ended: np.ndarray) -> np.ndarray:
    """Of the envs in ``ended``, those that hit a time limit without terminating, and say where they stopped."""
    if batched := _untouched(infos):
        return ended[batched.truncated[ended]]
    rows = [infos[env] for env in ended.tolist()]
    return ended[[bool(x.get("TimeLimit.truncated")) and x.get("terminal_observation") is not None for x in rows]]


def final_observations(infos: Sequence[Info], envs: np.ndarray) -> Observations:
    if batched := _untouched(infos):
        return take(batched.finals, envs)
    finals = [by_key(infos[env]["terminal_observation"]) for env in envs.tolist()]
    arrays = {key: np.array([final[key] for final in finals]) for key in finals[0]}
    return arrays.get(WHOLE, arrays)


def statistics(info: Info) -> Info:
    """What the episode log needs of an episode's last info."""
    return {key: info[key] for key in STATISTICS if key in info}


def reported_statistics(infos: Sequence[Info], ended: np.ndarray) -> dict[int, Info]:
    if (batched := _untouched(infos)) and batched.columns.keys().isdisjoint([*STATISTICS, "final_info"]):
        return {}
    return {env: statistics(infos[env]) for env in ended.tolist()}


def masks_in(infos: Sequence[Info]) -> object | None:
    """Each env's action mask, if they all have one."""
    return [info[MASK_KEY] for info in infos] if all(MASK_KEY in info for info in infos) else None


def copied_info(info: Info) -> Info:
    """For callbacks that keep it, since an env may reuse its arrays."""
    return {key: value if isinstance(value, IMMUTABLE) else deepcopy(value) for key, value in info.items()}
