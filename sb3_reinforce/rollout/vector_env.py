"""Gymnasium's vector envs behind SB3's ``VecEnv`` interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Wrapper
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs

from sb3_reinforce.observations import MASK_KEY, Observations, by_key, copied, holds_mask
from sb3_reinforce.rollout.infos import BatchedInfos, Info, copied_info


class VectorEnvAdapter(VecEnv):
    """
    A ``gymnasium.vector.VectorEnv`` as a ``VecEnv``, with no Python work per env on an ordinary step.

    The algorithms apply it themselves. Apply it by hand to put ``VecNormalize`` around a vector env.

    A ``VecEnv`` reports an episode's end together with the next one's first observation, and tools such as
    ``evaluate_policy`` clear a policy's memory there. In next-step mode that observation only comes with the filler
    step. So the filler is shown as the episode's last step, which allows any action and pays nothing.
    """

    def __init__(self, env: VectorEnv) -> None:
        self.vector_env = env
        self._base: Any = env.unwrapped
        self.next_step_mode = _checked_mode(env) is AutoresetMode.NEXT_STEP
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self._dones = np.zeros(self.num_envs, bool)
        self.last_info: dict[str, Any] = {}  # as it came with the present observations
        self._ends_late = self.next_step_mode
        self._unreported: dict[int, Info] = {}  # by env, the last info of an episode whose filler comes next

    @contextmanager
    def ending_at_once(self) -> Iterator[None]:
        """For our own collector, which leaves the fillers out, and so needs each end where it happens."""
        self._ends_late, self._unreported = False, {}
        try:
            yield
        finally:
            self._ends_late = self.next_step_mode

    @property
    def may_reset_again(self) -> np.ndarray:
        """Where a filler may follow even a ``reset``: without shared memory, an async env keeps its pending one."""
        return self._dones & (getattr(self._base, "shared_memory", True) is False)

    def reset(self) -> VecEnvObs:
        if any(repr(options) != repr(self._options[0]) for options in self._options):
            raise ValueError("A vector env takes one dict of reset options for all its envs. Give set_options one.")
        observations, info = self.vector_env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self.last_info, self._unreported = info, {}
        nobody = np.zeros(self.num_envs, bool)
        self.reset_infos = BatchedInfos(info, nobody, nobody, observations)  # type: ignore[assignment]
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = np.array(actions, self.action_space.dtype)

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, columns = self.vector_env.step(self.actions)
        self.last_info = columns
        self._dones, finals = np.logical_or(terminated, truncated), observations
        if not self.next_step_mode and self._dones.any():
            finals = self._final_observations(observations, columns["final_obs"])
        infos = BatchedInfos(columns, self._dones, np.logical_and(truncated, np.logical_not(terminated)), finals)
        if self._ends_late:
            return self._allowing_all(observations), np.array(rewards, float), *self._late_ends(infos)
        return observations, np.array(rewards, float), self._dones, infos

    def _late_ends(self, infos: BatchedInfos) -> tuple[np.ndarray, BatchedInfos]:
        """Hold back the ends in these infos, and give the ``dones`` and ``infos`` of those that were held before."""
        nobody, dones = np.zeros((2, self.num_envs), bool)
        shown = BatchedInfos(infos.columns, nobody, nobody, infos.finals)
        for env, last_info in self._unreported.items():
            last_info.pop(MASK_KEY, None)  # a mask stays with its observation
            dones[env] = True
            shown[env].update(last_info)
        self._unreported = {env: copied_info(infos[env]) for env in self._dones.nonzero()[0].tolist()}
        return dones, shown

    def _allowing_all(self, observations: Any) -> Observations:
        """A final observation's mask may allow nothing, but the filler must be given some action."""
        if not holds_mask(self.observation_space):
            return observations
        masks = np.array(observations[MASK_KEY])
        masks[self._dones] = 1
        return {**observations, MASK_KEY: masks}

    def _final_observations(self, observations: Observations, final_obs: Any) -> Observations:
        if isinstance(final_obs, dict) or np.asarray(final_obs).dtype != object:
            return final_obs
        finals = copied(observations, self.observation_space)
        for key, array in by_key(finals).items():
            array[self._dones] = [by_key(observation)[key] for observation in final_obs[self._dones]]
        return finals

    def close(self) -> None:
        self.vector_env.close()

    def get_images(self) -> Any:
        return self.vector_env.render()

    def has_attr(self, attr_name: str) -> bool:
        """Gymnasium's workers die when they are asked for an attribute that they lack."""
        in_members = hasattr(self._base, "call") and all(self._base.call("has_wrapper_attr", attr_name))
        return in_members or hasattr(self._base, attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if hasattr(self._base, attr_name) or not self.has_attr(attr_name):
            return [getattr(self._base, attr_name) for _ in self._get_indices(indices)]
        values = self._base.call("get_wrapper_attr", attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if hasattr(self._whole(indices), "set_attr"):
            self._base.set_attr(attr_name, [value] * self.num_envs)
        else:
            setattr(self._base, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if hasattr(self._whole(indices), "call") and self.has_attr(method_name):
            results = list(self._base.call(method_name, *args, **kwargs))
        else:
            result = getattr(self._base, method_name)(*args, **kwargs)
            results = list(result) if method_name == "action_masks" else [result] * self.num_envs
        if method_name == "action_masks":
            for env in self._unreported:  # as in `_allowing_all`
                results[env] = np.ones_like(results[env])
        return results

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        members = getattr(self._base, "envs", None)
        return [members is not None and is_wrapped(members[i], wrapper_class) for i in self._get_indices(indices)]

    def _whole(self, indices: VecEnvIndices) -> VectorEnv:
        if indices is not None:
            raise ValueError("A vector env is changed as a whole, so indices must be None")
        return self._base


def _checked_mode(env: VectorEnv) -> AutoresetMode:
    """How the env resets itself, once it is known to be one that we can step."""
    base = env.unwrapped
    if not hasattr(env, "single_observation_space"):
        raise ValueError(
            f"{type(env).__name__} does not follow Gymnasium's vector interface. For SuperSuit, pass "
            "base_class='stable_baselines3' to concat_vec_envs_v1."
        )
    config = getattr(getattr(base, "spec", None), "config", base)  # where envpool keeps its arguments
    if getattr(config, "batch_size", 0) not in (0, env.num_envs):
        raise ValueError("Every env must take each step, so leave batch_size out, or make it equal to num_envs")
    if any(type(wrapper).__name__ == "DictInfoToList" for wrapper in layers(env)):
        raise ValueError("Remove DictInfoToList: callbacks get infos as a list without it")
    # A wrapper need not pass on the mode, and an env that declares none follows Gymnasium's default.
    mode = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if AutoresetMode(mode) is AutoresetMode.DISABLED:
        raise ValueError("The vector env must reset itself: use autoreset_mode NEXT_STEP or SAME_STEP")
    return AutoresetMode(mode)


def layers(env: Any) -> list[Any]:
    """An env's wrappers from the outside in, then the env itself."""
    return [env, *layers(env.env)] if isinstance(env, Wrapper | VectorWrapper) else [env]
