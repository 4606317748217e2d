"""The part of the three algorithms that builds, saves and loads a model."""

import inspect
import warnings
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3 import A2C
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule, get_device
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce import policy_setup
from sb3_reinforce.arguments import check_spaces, check_values, refuse_unknown
from sb3_reinforce.rollout import EpisodeBuffer, VectorEnvAdapter
from sb3_reinforce.rollout.actor import Actor
from sb3_reinforce.rollout.networks import has_convolutions
from sb3_reinforce.rollout.normalizer import NormalizingExtractor
from sb3_reinforce.storage import FORMAT_VERSION, read_header, replacing

Model = TypeVar("Model", bound="BaseReinforce")


class BaseReinforce(OnPolicyAlgorithm):
    """
    The arguments that all three algorithms share. Those not listed mean what they mean in A2C.

    :param n_steps: Keep starting episodes for this many steps per env, then finish them. With neither this nor
        ``n_episodes``, each batch is sized from the lengths of the last one.
    :param n_episodes: Instead, exactly this many episodes per update, over all envs. 1 is the textbook.
    :param ent_coef: The weight of the entropy bonus, in reward units per step
    :param max_grad_norm: Clip the gradient to this norm. That favours short episodes, so by default it is off.
    :param target_kl: Shrink a step that moves the policy further than this. A number or a schedule.
    :param normalize_advantage: Whiten the advantages over the batch, which biases small batches
    :param normalize_observations: Standardise ``Box`` observations by running statistics, which are saved with the
        model and move only between batches
    :param discount_gradient: Weigh step t by γ^t, as the textbook does and A2C does not
    :param max_episode_steps: Cut an episode here, as truncated. By default the env's own limit, or else 10,000.
    :param use_rms_prop: Use A2C's RMSprop in place of Adam. Giving ``rms_prop_eps`` does so too.
    :param device: ``"auto"`` keeps MLPs on the CPU, where they are faster, and sends CNNs to a GPU if there is one
    """

    policy_aliases = A2C.policy_aliases
    rollout_buffer: EpisodeBuffer  # type: ignore[assignment]

    ALGORITHM: ClassVar[str]  # the name in saved files, which subclasses inherit
    LEARNING_RATE: ClassVar[float]  # the default for one env and layers of 64

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: Any,
        learning_rate: float | Schedule | None = None,
        *,
        n_steps: int | None = None,
        n_episodes: int | None = None,
        gamma: float = 0.99,
        ent_coef: float = 0.0,
        max_grad_norm: float | None = None,
        target_kl: float | Schedule | None = None,
        normalize_advantage: bool = False,
        normalize_observations: bool = False,
        discount_gradient: bool = False,
        max_episode_steps: int | None = None,
        use_rms_prop: bool | None = None,
        rms_prop_eps: float | None = None,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[EpisodeBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | Path | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **unknown: Any,
    ) -> None:
        refuse_unknown(type(self).__name__, unknown, self.argument_names())
        check_values({"policy_kwargs": policy_kwargs})
        if isinstance(policy, str) and policy not in self.policy_aliases:
            raise ValueError(f"policy must be one of {list(self.policy_aliases)} or a policy class, not {policy!r}")
        if env is None and _init_setup_model:
            raise ValueError("env must be an env, its id, a VecEnv or a VectorEnv, not None")
        unset: Any = None
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,  # type: ignore[arg-type]
            n_steps=n_steps,  # type: ignore[arg-type]
            gamma=gamma,
            gae_lambda=getattr(self, "gae_lambda", 1.0),
            ent_coef=ent_coef,
            vf_coef=unset,
            max_grad_norm=max_grad_norm,  # type: ignore[arg-type]
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            rollout_buffer_class=rollout_buffer_class,  # type: ignore[arg-type]
            rollout_buffer_kwargs=rollout_buffer_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=None if tensorboard_log is None else str(tensorboard_log),
            policy_kwargs=_copy_dicts(policy_kwargs),
            verbose=verbose,
            seed=seed,
            device="cpu" if device == "auto" else device,
            _init_setup_model=False,
        )
        self.n_episodes = n_episodes
        self.target_kl = target_kl
        self.normalize_advantage = normalize_advantage
        self.normalize_observations = normalize_observations
        self.discount_gradient = discount_gradient
        self.max_episode_steps = max_episode_steps
        self.use_rms_prop = use_rms_prop
        self.rms_prop_eps = rms_prop_eps
        self.algorithm, self.format_version = self.ALGORITHM, FORMAT_VERSION
        self._auto_device = device == "auto"
        if _init_setup_model:
            self._setup_model()

    @classmethod
    def argument_names(cls) -> list[str]:
        """The keyword arguments of this class's constructor, inherited ones included."""
        owners = cls.__mro__[: cls.__mro__.index(BaseReinforce) + 1]
        parameters = [p for owner in owners for p in inspect.signature(owner.__init__).parameters.values()]  # type: ignore[misc]
        names = {p.name for p in parameters if p.default is not p.empty and not p.name.startswith("_")}
        return sorted(names - {"baseline"} if "gae_lambda" in names else names)

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if isinstance(env, VectorEnv):
            env = VectorEnvAdapter(env)
        if isinstance(getattr(env, "observation_space", None), spaces.Space):
            check_spaces(env.observation_space, env.action_space)
        return OnPolicyAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    def _check_arguments(self) -> None:
        """Here and not in the constructor, because ``load`` sets attributes unchecked."""
        self._stats_window_size = vars(self).pop("stats_window_size", self._stats_window_size)
        check_values(vars(self) | {"stats_window_size": self._stats_window_size})
        if self.n_steps is not None and self.n_episodes is not None:
            raise ValueError("Give n_steps or n_episodes, not both: each of them sets the size of a batch")
        if self.n_episodes is not None and self.n_episodes < self.n_envs and not self.num_timesteps:
            self._refuse_idle_envs()
        if self.sde_sample_freq > 0 and not self.use_sde:
            raise ValueError("sde_sample_freq has no effect without use_sde=True")
        if self.rms_prop_eps is not None and self.use_rms_prop is False:
            raise ValueError("rms_prop_eps has no effect with use_rms_prop=False")
        if (self.use_rms_prop or self.rms_prop_eps) and self._has_own_optimizer():
            raise ValueError("Give use_rms_prop and rms_prop_eps, or an optimiser in policy_kwargs, not both")
        buffer_class: Any = self.rollout_buffer_class or EpisodeBuffer
        if not (isinstance(buffer_class, type) and issubclass(buffer_class, EpisodeBuffer)):
            raise ValueError(f"rollout_buffer_class must be a subclass of EpisodeBuffer, not {buffer_class!r}")
        if self.normalize_observations and (
            not isinstance(self.observation_space, spaces.Box)
            or is_image_space(self.observation_space)
            or "features_extractor_class" in self.policy_kwargs
        ):
            raise ValueError(
                "normalize_observations needs Box observations that are not images, and the default features "
                "extractor. Otherwise use VecNormalize."
            )

    def _refuse_idle_envs(self) -> None:
        raise ValueError(f"n_episodes must be at least one per env, so {self.n_envs} or more, not {self.n_episodes}")

    def _has_own_optimizer(self) -> bool:
        return "optimizer_class" in self.policy_kwargs or "optimizer_kwargs" in self.policy_kwargs

    def _setup_model(self) -> None:
        self._check_arguments()
        seed = self.seed
        if seed is not None and self.num_timesteps:  # a resumed run must not replay the numbers that it began with
            seed = int(np.random.SeedSequence([seed, self.num_timesteps]).generate_state(1)[0] // 2)
        self._rng = np.random.default_rng(np.random.randint(2**31))
        self.set_random_seed(seed)

        kwargs = _copy_dicts(self.policy_kwargs)
        if self.normalize_observations:
            kwargs["features_extractor_class"] = NormalizingExtractor
        self.lr_schedule = FloatSchedule(self.LEARNING_RATE if self.learning_rate is None else self.learning_rate)
        policy = self.policy_class(
            self.observation_space, self.action_space, self.lr_schedule, use_sde=self.use_sde, **kwargs
        )
        if not isinstance(policy, ActorCriticPolicy):
            raise ValueError(f"policy must be a subclass of ActorCriticPolicy, not {self.policy_class.__name__}")
        if self._auto_device and has_convolutions(policy):
            self.device = get_device("auto")
            if self.verbose and self.device.type != "cpu":
                print(f"Moving to the {self.device} device, for the CNN")
        self.policy = policy.to(self.device)
        self.policy.set_training_mode(False)
        policy_setup.start_inside_action_box(policy, keep_std="log_std_init" in kwargs)
        if not getattr(self.get_vec_normalize_env(), "norm_obs", False):  # which leaves the raw bounds in its space
            policy_setup.spread_over_observation_box(policy)
        if not self._has_own_optimizer():
            policy_setup.choose_optimizer(policy, bool(self.use_rms_prop or self.rms_prop_eps), self.rms_prop_eps)
        if self.learning_rate is None:
            # Many envs make few batches, each precise enough for a longer step.
            self.learning_rate = self.LEARNING_RATE * self._width_factor() * min(self.n_envs**0.5, 5)
            self._setup_lr_schedule()
            for group in policy.optimizer.param_groups:
                group["lr"] = self.learning_rate

        buffer_class: Any = self.rollout_buffer_class or EpisodeBuffer
        self.rollout_buffer = buffer_class(self.observation_space, self.action_space, **self.rollout_buffer_kwargs)

    def _width_factor(self) -> float:
        return policy_setup.width_factor(self.policy)

    def set_random_seed(self, seed: int | None = None) -> None:
        if seed is not None:
            super().set_random_seed(int(seed))
            self._rng = np.random.default_rng(seed)
            self._cached_actor = None

    _cached_actor: Actor | None = None

    @property
    def _actor(self) -> Actor:
        """The actor for the policy as it is now, since users add hooks and swap modules at any time."""
        if self._cached_actor is None or not self._cached_actor.networks.describes(self.policy):
            self._cached_actor = Actor(self.policy, self._rng, self.sde_sample_freq)
        return self._cached_actor

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """As in SB3: the action for an observation, or for a batch of them, and ``state`` unchanged."""
        actions = self._actor.predict(observation, deterministic)
        if actions is None:
            return super().predict(observation, state, episode_start, deterministic)
        return actions, state

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """As in SB3, but the state of another kind of optimiser, such as A2C's, is left out."""
        optimizer = self.policy.optimizer
        own_state = optimizer.state_dict()
        super().set_parameters(load_path_or_dict, exact_match, device)
        if not optimizer.defaults.keys() <= optimizer.param_groups[0].keys():
            optimizer.load_state_dict(own_state)
            warnings.warn(
                f"The saved optimiser is no {type(optimizer).__name__}, so its state is left out", stacklevel=2
            )

    def __getstate__(self) -> dict[str, Any]:
        """For ``deepcopy`` and ``pickle``: what holds views of this model's arrays is rebuilt on demand."""
        return {key: value for key, value in vars(self).items() if key not in ("_cached_actor", "_collector")}

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "lr_schedule", "_rng", "_cached_actor", "_auto_device"]

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """As in SB3, but a crash while saving leaves the previous file whole."""
        if not isinstance(path, str | Path):
            return super().save(path, exclude, include)
        path = Path(path)
        path = path if path.suffix else Path(f"{path}.zip")
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Give a name for the model's file.")
        with replacing(path) as temporary, temporary.open("wb") as file:
            return super().save(file, exclude, include)

    @classmethod
    def load(  # type: ignore[override]
        cls: type[Model],
        path: Any,
        env: Any = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Model:
        """As in SB3. Keyword arguments override the saved ones, and are checked as the constructor checks them."""
        header = read_header(path, cls.ALGORITHM)
        refuse_unknown(cls.__name__, kwargs, [*cls.argument_names(), "num_timesteps"])
        for name in kwargs.keys() & {"use_sde", "normalize_observations", "use_rms_prop", "rms_prop_eps"}:
            if (kwargs[name] or None) != (header[name] or None):
                raise ValueError(f"{name} is built into the saved weights and optimiser, so it stays {header[name]}")
        for given, other in ("n_steps", "n_episodes"), ("n_episodes", "n_steps"):
            if kwargs.get(given) is not None:
                kwargs.setdefault(other, None)
        model = super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        replaced = "baseline" in kwargs or "baseline" in (custom_objects or {})
        if not replaced and header.get("baseline") is not None and vars(model)["baseline"] is None:
            raise ValueError(f"The baseline in {path} could not be restored. Import its class, or pass baseline=...")
        return model


def _copy_dicts(value: Any) -> Any:
    """Copy nested dicts and nothing in them, because SB3 writes into those that it is given."""
    return {key: _copy_dicts(item) for key, item in value.items()} if isinstance(value, dict) else value
