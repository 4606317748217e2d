"""Reading ``infos``: SB3's list of dicts, or a vector env's dict of arrays dressed up as one."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from sb3_reinforce.rollout.observations import Observations, join, parts, take

STATISTICS = ("episode", "is_success")


class BatchedInfos(Sequence):
    """
    SB3's ``infos``, with each env's dict made only when someone asks for it.

    :param final_observations: One row per env, which is the episode's last observation where ``dones`` is set
    """

    def __init__(
        self, columns: dict[str, Any], dones: np.ndarray, truncated: np.ndarray, final_observations: Observations = None
    ) -> None:
        self.columns, self.dones, self.truncated = columns, dones, truncated
        self.final_observations = final_observations
        self.made: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return len(self.dones)

    def __getitem__(self, index: Any) -> Any:
        env = range(len(self))[index]
        if isinstance(env, range):
            return [self[i] for i in env]
        if env not in self.made:
            info = self.made[env] = _row(self.columns, env, len(self))
            info["TimeLimit.truncated"] = bool(self.truncated[env])
            if self.dones[env] and self.final_observations is not None:
                info["terminal_observation"] = deepcopy(take(self.final_observations, env))
        return self.made[env]


def _row(columns: dict[str, Any], env: int, n_envs: int) -> dict[str, Any]:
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


def truncations(infos: Any, ended: np.ndarray) -> tuple[np.ndarray, Observations]:
    """Of the envs in ``ended``, those that hit a time limit without terminating, and their final observations."""
    if isinstance(infos, BatchedInfos) and not infos.made:  # once made, a wrapper may have processed them
        truncated = ended[infos.truncated[ended]]
        return truncated, take(infos.final_observations, truncated)
    envs = [
        env
        for env in ended.tolist()
        if infos[env].get("TimeLimit.truncated") and infos[env].get("terminal_observation") is not None
    ]
    if not envs:
        return ended[:0], None
    finals = [parts(infos[env]["terminal_observation"]) for env in envs]
    return np.array(envs), join({key: np.array([final[key] for final in finals]) for key in finals[0]})


def statistics(infos: Any, ended: np.ndarray) -> Any:
    """What the episode log needs of ``infos``, indexed by env, without holding on to any observation."""
    if isinstance(infos, BatchedInfos) and not infos.made:
        kept = {key: deepcopy(column) for key, column in infos.columns.items() if str(key).lstrip("_") in STATISTICS}
        return BatchedInfos(kept, infos.dones, infos.truncated)
    return {env: {key: infos[env].get(key) for key in STATISTICS} for env in ended.tolist()}
