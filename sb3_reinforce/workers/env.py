"""The env that stands for workers."""

from collections.abc import Callable
from functools import partial
from pickle import PicklingError
from typing import Any, NoReturn

import cloudpickle
import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_reinforce.compat.arguments import check_values
from sb3_reinforce.rollout.probes import can_reset_early
from sb3_reinforce.workers.crew import Crew, parcel
from sb3_reinforce.workers.player import Player, monitored
from sb3_reinforce.workers.pool import ClusterPool, LocalPool

ALIKE_IN_ALL = ("render_mode", "spec", "action_masks")  # what SB3's tools ask for, and the local copy can answer


class EpisodeWorkers(DummyVecEnv):
    """
    Pass this as ``env``, and other processes play the episodes. They get the weights once a batch.

    With the same seed, a run gives the same weights on any number of workers. As a ``VecEnv`` this is one local copy
    of the env, for evaluating and rendering, which is never trained on. ``close`` it, or use it in a ``with`` block.

    :param make_env: An env's id, or a function of no arguments that returns a new env
    :param n_workers: By default one for each core. Of a cluster's workers, at most this many are used.
    :param cluster: A Dask scheduler's address, or a Dask cluster or client, in place of local processes
    """

    def __init__(
        self, make_env: str | Callable[[], gym.Env], n_workers: int | None = None, cluster: Any = None
    ) -> None:
        check_values({"n_workers": n_workers})
        if isinstance(make_env, str):
            make_env = partial(gym.make, make_env.strip())
        if not callable(make_env):
            raise ValueError(
                f"Each worker makes an env of its own, so make_env must be an id or a function, as in "
                f"lambda: gym.make(...), not a {type(make_env).__name__}"
            )
        self._crew: Crew | None = None
        super().__init__([partial(monitored, make_env)])
        if not can_reset_early(DummyVecEnv([lambda: self.envs[0]])):
            raise ValueError(
                "Workers start every episode from a seed, so a reset must always start afresh. Pass "
                "terminal_on_life_loss=False to AtariWrapper, and leave Monitor's allow_early_resets on."
            )
        spec = self.envs[0].unwrapped.spec
        try:
            self._player = parcel(cloudpickle.dumps(Player(make_env, spec and gym.registry.get(spec.id))))
        except (TypeError, PicklingError) as error:
            raise ValueError(
                f"make_env cannot be sent to the workers: {error}. Make locks, files, connections and lazy "
                "imports inside it."
            ) from error
        self._n_workers, self._cluster = n_workers, cluster
        _ = self.crew

    @property
    def crew(self) -> Crew:
        """The workers, which are started anew after an error or ``close``."""
        if self._crew is None:
            n_workers, cluster = self._n_workers, self._cluster
            self._crew = Crew(
                LocalPool(n_workers) if cluster is None else ClusterPool(cluster, n_workers), self._player
            )
            try:
                self._crew.start()
            except BaseException:
                self.abandon()
                raise
        return self._crew

    def abandon(self) -> None:
        """Let go of the workers at once."""
        if self._crew is not None:
            self._crew.abandon()
        self._crew = None

    def close(self) -> None:
        """Close every env, and end the local processes. A cluster goes on running."""
        try:
            if self._crew is not None:
                self._crew.close()
        finally:
            self.abandon()
        super().close()

    def __enter__(self) -> EpisodeWorkers:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_crew": None}

    def has_attr(self, attr_name: str) -> bool:
        return self.envs[0].has_wrapper_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name not in ALIKE_IN_ALL:
            _refuse(f"get_attr({attr_name!r})")
        return super().get_attr(attr_name, indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name not in ALIKE_IN_ALL:
            _refuse(f"env_method({method_name!r})")
        return super().env_method(method_name, *args, indices=indices, **kwargs)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        _refuse(f"set_attr({attr_name!r})")

    def set_options(self, options: list[dict] | dict | None = None) -> None:
        _refuse("set_options")


def _refuse(call: str) -> NoReturn:
    raise ValueError(
        f"{call} cannot reach the envs that EpisodeWorkers trains on. To read something from them, put it in their "
        "info. To change them, call model.set_env(EpisodeWorkers(...)) with a new make_env, between batches."
    )
