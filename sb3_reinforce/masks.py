"""Action masks: which actions an env allows at a step. They are flat, as in sb3-contrib."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_reinforce.observations import MASK_KEY, holds_mask, takes_masks
from sb3_reinforce.rollout.probes import batched_masks, has_attribute

type Origin = Literal["observation", "method", "info"]


class BadMask(ValueError):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(f"The {problem}, in row {row} of action_masks")
        self.row, self.problem = row, problem


def are_used(use_masking: bool | None, used_so_far: bool, action_space: spaces.Space, env: VecEnv | None) -> bool:
    """What ``use_masking`` comes to. A model that has met masks goes on needing them, until it is told otherwise."""
    if use_masking:
        MaskChecker(action_space)
    is_binary = isinstance(action_space, spaces.MultiBinary)  # which MaskablePPO masks, so an env may count on it
    if use_masking is None and is_binary and env is not None and origin_of_masks(env) != "info":
        raise ValueError(
            f"The env has action masks, which cannot be applied to {action_space}. Declare its actions as "
            "a MultiDiscrete of twos, which takes the same masks, or pass use_masking=False."
        )
    if use_masking is not None or not takes_masks(action_space):
        return bool(use_masking)
    return used_so_far or (env is not None and origin_of_masks(env) != "info")


def origin_of_masks(env: VecEnv) -> Origin:
    """Where this env's masks come from. Only playing shows whether its ``info`` has any."""
    if not holds_mask(env.observation_space):
        return "method" if batched_masks(env) or has_attribute(env, "action_masks") else "info"
    normalizer = unwrap_vec_normalize(env)
    if normalizer is not None and normalizer.norm_obs and MASK_KEY in (normalizer.norm_obs_keys or []):
        raise ValueError(f"VecNormalize would rescale the action mask. Leave {MASK_KEY!r} out of its norm_obs_keys.")
    return "observation"


class MaskChecker:
    """Turns masks as envs give them into ``(n, n_options)`` booleans of our own, with something allowed in each."""

    def __init__(self, action_space: spaces.Space, n_options: int | None = None) -> None:
        if not takes_masks(action_space):
            raise ValueError(f"Action masks need Discrete or MultiDiscrete actions, not {action_space}")
        sizes = np.ravel(n_options or getattr(action_space, "nvec", getattr(action_space, "n", 0)))
        self.width, self._starts = int(sizes.sum()), sizes.cumsum() - sizes

    def __call__(self, given: object, n_rows: int, ignored: np.ndarray | None = None) -> np.ndarray:
        """:param ignored: Rows whose action has no effect, where the mask may allow nothing"""
        try:
            masks = np.array(given, order="C").reshape(n_rows, self.width)
        except ValueError:
            masks = self._row_by_row(given, n_rows)
        if masks.dtype != bool:
            if not masks.min() >= 0:  # as in a mask of 0 and −∞ that is added to logits, where 0 allows
                raise BadMask(int((masks >= 0).all(axis=1).argmin()), "action mask has a negative or NaN entry")
            masks = masks.astype(bool)
        if ignored is not None:
            masks[ignored] = True
        if n_rows == len(self._starts) == 1 and 1 in masks.tobytes():  # quicker than the general check
            return masks
        allowed = np.logical_or.reduceat(masks, self._starts, axis=1)
        if np.count_nonzero(allowed) < allowed.size:
            raise BadMask(int(allowed.all(axis=1).argmin()), "action mask allows no action")
        return masks

    def _row_by_row(self, given: object, n_rows: int) -> np.ndarray:
        """For masks with an array for each component, and to find the one that is wrong."""
        rows: list[Any] = list(given) if np.iterable(given) else []  # type: ignore[call-overload]
        if len(rows) != n_rows or np.isscalar(rows[0]):
            rows = [given]
        width = self.width * n_rows // len(rows)
        for row, mask in enumerate(rows):
            if not np.iterable(mask):
                raise BadMask(row, f"action mask is a {type(mask).__name__} and no array")
            rows[row] = np.hstack([[], *mask])
            if len(rows[row]) != width:
                raise BadMask(row, f"action mask has {len(rows[row])} entries in place of {width}")
        return np.reshape(rows, (n_rows, self.width))
