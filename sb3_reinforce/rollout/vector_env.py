"""Gymnasium's vector envs behind SB3's ``VecEnv`` interface."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.rollout.infos import BatchedInfos
from sb3_reinforce.rollout.observations import copier, parts


class VectorEnvAdapter(VecEnv):
    """
    A ``gymnasium.vector.VectorEnv`` as a ``VecEnv``, with no Python work per env on an ordinary step.

    The algorithms apply it themselves. Apply it by hand to put ``VecNormalize`` around a vector env.

    In next-step mode, the step after an episode's end is a filler: it ignores its action, pays 0 and returns the
    next episode's first observation. The adapter passes that step on and the collector leaves it out, which SB3's
    own algorithms would not.
    """

    def __init__(self, env: VectorEnv) -> None:
        self.vector_env = env
        # A wrapper need not pass on the mode, and an env that declares none follows Gymnasium's default.
        base = env.unwrapped
        mode = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        if AutoresetMode(mode) is AutoresetMode.DISABLED:
            raise ValueError("The vector env must reset itself: use autoreset_mode NEXT_STEP or SAME_STEP")
        self.next_step_mode = AutoresetMode(mode) is AutoresetMode.NEXT_STEP
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self._copy = copier(self.observation_space)

    def reset(self) -> Any:
        observations, _ = self.vector_env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.asarray(actions, self.action_space.dtype)

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, columns = self.vector_env.step(self._actions)
        dones, final = np.logical_or(terminated, truncated), observations
        if not self.next_step_mode and dones.any():
            final = self._final_observations(observations, columns["final_obs"], dones)
            columns = columns | columns.get("final_info", {})
        infos = BatchedInfos(columns, dones, np.logical_and(truncated, np.logical_not(terminated)), final)
        return observations, np.array(rewards, float), dones, infos

    def _final_observations(self, observations: Any, final_obs: Any, dones: np.ndarray) -> Any:
        if isinstance(final_obs, dict) or np.asarray(final_obs).dtype != object:
            return final_obs
        final = self._copy(observations)
        for key, array in parts(final).items():
            array[dones] = [observation if key is None else observation[key] for observation in final_obs[dones]]
        return final

    def close(self) -> None:
        self.vector_env.close()

    def get_images(self) -> Any:
        return self.vector_env.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        base: Any = self.vector_env.unwrapped
        if hasattr(base, attr_name) or not hasattr(base, "get_attr"):
            return [getattr(base, attr_name) for _ in self._get_indices(indices)]
        values = base.get_attr(attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        base = self._whole(indices)
        if hasattr(base, "set_attr"):
            base.set_attr(attr_name, [value] * self.num_envs)
        else:
            setattr(base, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        base = self._whole(indices)
        if hasattr(base, "call"):
            return list(base.call(method_name, *args, **kwargs))
        return [getattr(base, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _whole(self, indices: Any) -> Any:
        if indices is not None:
            raise ValueError("A vector env is changed as a whole, so indices must be None")
        return self.vector_env.unwrapped
