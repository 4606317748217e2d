"""What the three algorithms share: the constructor, and the loop that collects whole episodes and trains on them."""

import math
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import FloatSchedule, get_device
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce import defaults, masks, optimizing, policy_setup, scaling
from sb3_reinforce.agents import Agent, make_agent
from sb3_reinforce.agents.pointer import PointerPolicy, spaces_for_other_items
from sb3_reinforce.baselines import Baseline
from sb3_reinforce.callbacks import EpisodeProgressBar
from sb3_reinforce.compat import arguments, foreign_code, storage
from sb3_reinforce.compat.callbacks import CallbackLocals, following_edits, hears_steps, refuse_shared_env
from sb3_reinforce.compat.predicting import agent_and_masks
from sb3_reinforce.compat.signatures import parameters_of
from sb3_reinforce.compat.threads import few_threads
from sb3_reinforce.observations import Observations
from sb3_reinforce.rollout import EpisodeBuffer, VectorEnvAdapter
from sb3_reinforce.rollout.collector import Collector, source_class
from sb3_reinforce.rollout.planner import Planner, Progress, Request, check_n_episodes, warn_of_few_updates
from sb3_reinforce.rollout.source import Source
from sb3_reinforce.rollout.stepping import SteppingSource

type Env = GymEnv | VectorEnv | str | None
ACTING = 2**31  # the spawn key of the generator that samples actions, which sets it apart from the env's
REBUILT = ("_agent", "_source", "_planner")  # these are tied to one policy or env, so a copy makes its own


class BaseReinforce(OnPolicyAlgorithm):
    """
    The arguments that all three algorithms share. Those not listed mean what they mean in A2C.

    :param n_episodes: Exactly this many episodes per update, over all envs. 1 is the textbook.
    :param n_steps: Instead, keep starting episodes for this many steps per env, then finish them. With neither, each
        batch is sized from the last one.
    :param group_size: Play this many episodes from each reset seed, for a baseline that compares them
    :param use_masking: ``None`` takes action masks from a Dict observation's ``"action_mask"`` or the env's
        ``action_masks()``, if there is one. ``True`` also looks in ``info``, and insists. ``False`` takes none.
    :param ent_coef: The weight of the entropy bonus, in reward units per step. By default ``Reinforce`` has none, and
        the critic classes have one that follows the advantages' size and ends part-way through the budget.
    :param max_grad_norm: Clip the gradient to this norm. That favours short episodes, so by default it is off.
    :param target_kl: Shrink a step that moves the policy further than this. A number or a schedule.
    :param normalize_advantage: Whiten the advantages over the batch, which biases small batches
    :param normalize_observations: Standardise ``Box`` observations by running statistics, which live in the policy
        and move only between batches. By default on for SB3's own policies, unless they are given other weights.
    :param discount_gradient: Weigh step t by γ^t, as the textbook does and A2C does not
    :param max_episode_steps: Cut an episode here, as truncated, and reset. By default an episode that seems endless is
        trained on in pieces.
    :param use_rms_prop: Use A2C's RMSprop in place of Adam. Giving ``rms_prop_eps`` does so too.
    :param device: ``"auto"`` takes a GPU only where that is faster: for CNNs, and for wide networks on many envs
    """

    ALGORITHM: ClassVar[str]  # the name in saved files, which subclasses inherit
    DEFAULTS: ClassVar[defaults.Defaults]
    SYNONYMS: ClassVar[dict[str, str]] = {}  # arguments that set another as well

    policy_aliases = A2C.policy_aliases | RecurrentPPO.policy_aliases | {"PointerPolicy": PointerPolicy}
    rollout_buffer: EpisodeBuffer  # type: ignore[assignment]
    baseline: str | Baseline | None  # the argument
    _baseline: Baseline | None = None  # the object that it names
    _agent: Agent | None = None
    _source: Source | None = None
    _planner: Planner
    _total_episodes: int | None = None
    _episodes_seen = 0, False  # the longest that ended, and whether one had to be cut
    uses_masks = False  # what `use_masking` came to
    _is_updating = False
    _first_entropy = _entropy = 0.0
    _default_ent_coef: float | None = None  # worked out once for each batch
    _normalizes: bool | None = None  # what `normalize_observations` came to
    _missing_code: Collection[str] = ()  # the arguments that `load` had to leave out

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: Env,
        learning_rate: float | Schedule | None = None,
        *,
        n_steps: int | None = None,
        n_episodes: int | None = None,
        group_size: int | None = None,
        use_masking: bool | None = None,
        gamma: float = 0.99,
        ent_coef: float | None = None,
        max_grad_norm: float | None = None,
        target_kl: float | Schedule | None = None,
        normalize_advantage: bool = False,
        normalize_observations: bool | None = None,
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
        arguments.refuse_unknown(type(self).__name__, unknown, self.argument_names())
        arguments.check_values({"policy_kwargs": policy_kwargs})
        arguments.check_policy(policy := policy_setup.without_own_masks(policy), self.policy_aliases)
        if env is None and _init_setup_model:  # which SB3 would take for a model that is being loaded
            arguments.check_env(env)
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
            learning_rate=learning_rate,  # type: ignore[arg-type]
            n_steps=n_steps,  # type: ignore[arg-type]
            gamma=gamma,
            gae_lambda=getattr(self, "gae_lambda", 1.0),
            ent_coef=ent_coef,  # type: ignore[arg-type]
            vf_coef=None,  # type: ignore[arg-type]
            max_grad_norm=max_grad_norm,  # type: ignore[arg-type]
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            rollout_buffer_class=rollout_buffer_class,  # type: ignore[arg-type]
            rollout_buffer_kwargs=rollout_buffer_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=None if tensorboard_log is None else str(tensorboard_log),
            policy_kwargs=policy_setup.copy_dicts(policy_kwargs),
            verbose=verbose,
            seed=seed,
            device="cpu" if device == "auto" else device,
            _init_setup_model=False,
        )
        self.n_episodes = n_episodes
        self.group_size = group_size
        self.use_masking = use_masking
        self.target_kl = target_kl
        self.normalize_advantage = normalize_advantage
        self.normalize_observations = normalize_observations
        self.discount_gradient = discount_gradient
        self.max_episode_steps = max_episode_steps
        self.use_rms_prop = use_rms_prop
        self.rms_prop_eps = rms_prop_eps
        self.algorithm, self.format_version = self.ALGORITHM, storage.FORMAT_VERSION
        self._auto_device = device == "auto"
        if _init_setup_model:
            self._setup_model()

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | Literal["auto"] | None = "auto",
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        total_episodes: int | None = None,
        use_masking: bool | None = None,
    ) -> Self:
        """
        Train for a budget of steps or of episodes, by default 100,000 steps. Schedules follow that budget.

        Episodes are never cut to fit, so a run ends less than one batch past its budget.

        :param log_interval: The updates between logs. ``"auto"`` logs about 200 times a run, and ``None`` never.
        :param tb_log_name: The run's name in TensorBoard, by default the class's
        :param total_episodes: A budget of episodes, in place of ``total_timesteps``
        :param use_masking: As in MaskablePPO's ``learn``. It replaces the constructor's argument.
        """
        arguments.check_values(locals())
        if total_timesteps is not None and total_episodes is not None:
            raise ValueError("Give total_timesteps or total_episodes, not both")
        policy_setup.check_can_learn(self.policy)
        if self.env is None:
            raise ValueError("This model has no env to learn in. Pass one to load, or call set_env.")
        if total_timesteps is None:
            total_timesteps = defaults.TIMESTEPS if total_episodes is None else 0
        self.use_masking = self.use_masking if use_masking is None else use_masking
        tb_log_name = tb_log_name or type(self).__name__
        total_timesteps, callback = self._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name)
        if total_episodes is not None:
            self._total_episodes = self._episode_num + total_episodes
        if progress_bar:
            bar = [] if total_episodes is None else [EpisodeProgressBar()]
            callback = self._init_callback(CallbackList([callback, *bar]), progress_bar=not bar)

        callback.on_training_start(CallbackLocals(locals(), iteration=0), globals())
        try:
            with few_threads(torch_too=self.agent.is_small), th.enable_grad():  # which Ctrl-C could otherwise leave off
                self._run(callback, log_interval)
        except BaseException:
            self._source_for(self.env).abandon()
            raise
        self._source_for(self.env).watch.changed_at_all()
        callback.on_training_end()
        return self

    def _run(self, callback: BaseCallback, log_interval: int | Literal["auto"] | None) -> None:
        iteration, logged, go_on = 0, 0, True
        first = done = next_log = self._progress.share_done
        while go_on and done < 1:
            # Set before the rollout: the last one overshoots the budget, and a schedule would give it no step.
            self._current_progress_remaining = 1 - done
            callback.update_locals({"iteration": iteration})
            assert self.env is not None
            go_on = self.collect_rollouts(self.env, callback, self.rollout_buffer, self.n_steps)
            if not len(self.rollout_buffer):
                break
            self.train()
            iteration, done = iteration + 1, self._progress.share_done
            if done >= next_log if log_interval == "auto" else iteration % (log_interval or math.inf) == 0:
                self.dump_logs(iteration)
                logged, next_log = iteration, done + (1 - first) / defaults.LOGS_PER_RUN
        if log_interval is not None and logged < iteration:
            self.dump_logs(iteration)
        self._current_progress_remaining = max(1 - self._progress.share_done, 0.0)
        budget, steps = (x - self._num_timesteps_at_start for x in (self._total_timesteps, self.num_timesteps))
        warn_of_few_updates(iteration, budget, steps, stopped=not go_on)

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: EpisodeBuffer, n_rollout_steps: int | None = None
    ) -> bool:
        """
        Fill the buffer with whole episodes, their returns and their advantages.

        :param n_rollout_steps: Start episodes for this many steps per env. ``None`` gives the model's own batch.
        :return: ``False`` if the callback asked to stop. The buffer is then empty, unless the batch was complete.
        """
        rollout_buffer.reset()
        self._default_ent_coef = None
        callback.update_locals({"rollout_buffer": rollout_buffer, "n_rollout_steps": n_rollout_steps})
        if self.policy.training:
            self.policy.set_training_mode(False)
        callback.on_rollout_start()

        source, start = self._source_for(env), self.num_timesteps
        source.positions_known &= self._last_obs is not None  # which is how SB3 asks for a reset
        source.use_masks(self.uses_masks)
        source.limits.choose(self.max_episode_steps)
        listening = hears_steps(callback)
        request = Request(n_rollout_steps or self.n_steps, self.n_episodes, self.group_size, self._baseline)
        plan = self._planner.plan(request, self._progress, self._rng)
        Collector(self, source, self.agent, callback if listening else None).collect(plan, rollout_buffer)
        self._episodes_seen = int(source.limits.longest), source.limits.has_cut
        if len(rollout_buffer):
            self._planner.note(rollout_buffer, self.num_timesteps - start)
            if self._normalizes:
                scaling.start_statistics(self.policy, self.agent.observations(rollout_buffer))
            with np.errstate(under="ignore"):
                self.compute_advantages(rollout_buffer)
            rollout_buffer.check_column("advantages")
            with following_edits(rollout_buffer, self.compute_advantages) if listening else nullcontext():
                callback.on_rollout_end()
        return source.go_on if listening else callback.on_step()

    def compute_advantages(self, batch: EpisodeBuffer) -> None:
        raise NotImplementedError

    @property
    def _progress(self) -> Progress:
        return Progress(self.num_timesteps, self._total_timesteps, self._episode_num, self._total_episodes)

    @property
    def agent(self) -> Agent:
        """What acts and evaluates for the policy as it is now."""
        if self._agent is None or not (self._is_updating or self._agent.serves(self.policy)):
            self._agent = make_agent(self.policy, self._rng, self.sde_sample_freq, self.uses_masks)
        return self._agent

    def _look_for_masks(self) -> None:
        found = masks.are_used(self.use_masking, self.uses_masks, self.action_space, self.env)
        if found != self.uses_masks:
            self.uses_masks, self._agent = found, None

    @property
    def current_target_kl(self) -> float | None:
        return None if self.target_kl is None else FloatSchedule(self.target_kl)(self._current_progress_remaining)

    @property
    def current_ent_coef(self) -> float:
        if self.ent_coef is not None or not self._exploration.size:
            return self.ent_coef or 0.0
        if self._default_ent_coef is None:
            size = 1.0 if self.normalize_advantage else float(np.abs(self.rollout_buffer.advantages).mean())
            lost = (self._first_entropy - self._entropy) / math.prod(self.action_space.shape or ())
            self._default_ent_coef = defaults.ent_coef(self._exploration, size, lost, self._current_progress_remaining)
        return self._default_ent_coef

    @property
    def _defaults(self) -> defaults.Defaults:
        return defaults.with_memory(self.DEFAULTS) if policy_setup.is_recurrent(self.policy_class) else self.DEFAULTS

    @property
    def _exploration(self) -> defaults.Exploration:
        return self.DEFAULTS.exploration

    @property
    def _units(self) -> optimizing.Units:
        unit = None if arguments.has_own_optimizer(self.policy_kwargs) else self._action_unit
        return optimizing.parameter_units(self.policy, unit, self._log_std_unit)

    @property
    def _log_std_unit(self) -> float:
        """How far a step of 1 moves a Gaussian's ``log_std``."""
        return 1.0

    def _source_for(self, env: VecEnv) -> Source:
        if self._source is None or self._source.env is not env:
            self._look_for_masks()
            seen = self._episodes_seen if self._source is None else (0, False)  # only `load` has no source yet
            self._source = source_class(env)(env)
            self._source.limits.longest, self._source.limits.has_cut = seen
            self._planner = Planner(self._defaults, self._source)
        return self._source

    @contextmanager
    def _updating(self, batch: EpisodeBuffer) -> Iterator[None]:
        if not len(batch):
            raise ValueError("The rollout buffer is empty: collect_rollouts must finish before train")
        _, self._is_updating = self.agent, True  # no callback can change the policy until the update is over
        try:
            with np.errstate(under="ignore"):
                yield
        finally:
            self._is_updating, batch.features = False, None  # which the step has made stale
        self._after_update(batch)

    def _after_update(self, batch: EpisodeBuffer) -> None:
        self._entropy = batch.entropy
        self._first_entropy = self._first_entropy if self._n_updates else self._entropy
        self._n_updates += 1
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/ent_coef", self.current_ent_coef)
        self.logger.record("train/advantage_std", float(batch.advantages.std()))
        if isinstance(self.action_space, spaces.Box) and hasattr(self.policy, "log_std"):
            self.logger.record("train/std", self.policy.log_std.exp().mean().item())

    def predict(
        self,
        observation: Observations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: object = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        As in SB3: the action for an observation, or for a batch of them, and a recurrent policy's next ``state``.

        :param action_masks: Which actions are allowed, as in sb3-contrib. A model that was trained with masks needs
            them, here or in the observation.
        """
        agent, action_masks = agent_and_masks(self.agent, self.uses_masks, observation, action_masks)
        agent.recall(state, episode_start)
        if (actions := agent.predict(observation, deterministic, action_masks)) is not None:
            return actions, agent.remembered(state)
        return super().predict(observation, state, episode_start, deterministic)

    def _setup_model(self) -> None:
        self._check_arguments()  # here and not in the constructor, because `load` sets attributes unchecked
        seed = self.seed
        if seed is not None and self.num_timesteps:  # a resumed run must not replay the numbers that it began with
            seed = int(np.random.SeedSequence([seed, self.num_timesteps]).generate_state(1)[0] // 2)
        self._rng = np.random.default_rng(np.random.randint(2**31))
        self.set_random_seed(seed)
        if policy_setup.is_recurrent(self.policy_class):  # among the saved arguments, so that it outlives this default
            self.policy_kwargs.setdefault("lstm_hidden_size", defaults.LSTM_SIZE)

        if self.use_masking is not None or not self.num_timesteps:
            self._look_for_masks()
        if self._normalizes is None:
            self._normalizes = policy_setup.wants_normalizer(self)
        policy = policy_setup.make_policy(self, self._normalizes)
        unit = policy_setup.start_across_action_box(policy, keep_std="log_std_init" in self.policy_kwargs)
        self._action_unit: list[float] | None = vars(self).get("_action_unit", unit)  # a loaded model keeps its own
        if self._auto_device and policy_setup.gains_from_gpu(policy, self.n_envs):
            self.device = get_device("auto")
            if self.verbose and self.device.type != "cpu":
                print(f"Moving to the {self.device} device, where this network is faster")
        self._item_sizes = policy.sizes if isinstance(policy, PointerPolicy) else None
        self.policy = policy.to(self.device)
        self.policy.set_training_mode(False)
        policy_setup.draw_sde_noise(policy)
        if not arguments.has_own_optimizer(self.policy_kwargs):
            optimizing.choose_optimizer(policy, bool(self.use_rms_prop or self.rms_prop_eps), self.rms_prop_eps)
        if self.learning_rate is None:
            self.learning_rate = self._default_learning_rate()
            for group in self.policy.optimizer.param_groups:
                group["lr"] = self.learning_rate
        self._setup_lr_schedule()
        _ = self.agent  # which refuses what it cannot serve
        buffer_class: Any = self.rollout_buffer_class or EpisodeBuffer
        self.rollout_buffer = buffer_class(self.observation_space, self.action_space, **self.rollout_buffer_kwargs)

    def _default_learning_rate(self) -> float:
        n_envs = self.n_envs if self.env is None else source_class(self.env).envs_together(self.env)
        rate, most_envs = self._defaults.learning_rate, self._defaults.most_envs
        if start := policy_setup.first_layer(self, self.policy):
            rate *= start.rate_factor
        return defaults.learning_rate(rate, policy_setup.widest_layer(self.policy), min(n_envs, most_envs))

    def _check_arguments(self) -> None:
        self._stats_window_size = vars(self).pop("stats_window_size", self._stats_window_size)
        if isinstance(self.baseline, str):
            self.baseline = self.baseline.strip().lower().replace("-", "_")
        self._baseline = arguments.baseline_for(self.baseline, self._baseline)
        arguments.check_values(vars(self) | {"stats_window_size": self._stats_window_size})
        arguments.check_together(vars(self))
        if self.env is not None and not self.num_timesteps:
            is_greedy = getattr(self._baseline, "needs_greedy", False)  # which plays groups, by default of one
            check_n_episodes(self.n_episodes, self.group_size or int(is_greedy), self.env)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        assert self.env is not None
        foreign_code.refuse_to_learn_without(self._missing_code)
        source, resets = self._source_for(self.env), reset_num_timesteps or self._last_obs is None
        source.positions_known &= not source.watch.changed_at_all()
        self._look_for_masks()
        total, callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        if resets:
            source.note_reset(self._last_obs)  # type: ignore[arg-type]
            source.positions_known = True
        if isinstance(source, SteppingSource):  # workers train on envs of their own
            refuse_shared_env(callback, self.env)
        self._total_episodes = None
        return total, callback

    def dump_logs(self, iteration: int = 0) -> None:
        if self._custom_logger or self.logger.output_formats:
            super().dump_logs(iteration)

    def set_random_seed(self, seed: int | None = None) -> None:
        if seed is not None:
            # Gymnasium makes an env's generator from the same seed. Drawing its numbers would tie actions to its luck.
            self._rng, self._agent = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[ACTING])), None
            try:
                super().set_random_seed(int(seed))
            except AttributeError as error:  # from its last step, with SuperSuit's envs
                warnings.warn(f"The seed does not reach the env: {error}", stacklevel=2)

    @classmethod
    def argument_names(cls) -> list[str]:
        """The keyword arguments of this class's constructor, inherited ones included."""
        owners = cls.__mro__[: cls.__mro__.index(BaseReinforce) + 1]
        parameters = [p for owner in owners for p in parameters_of(owner.__init__).values()]  # type: ignore[misc]
        return sorted({p.name for p in parameters if p.default is not p.empty and not p.name.startswith("_")})

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = VectorEnvAdapter(env) if isinstance(env, VectorEnv) else maybe_make_env(env, verbose)
        arguments.check_env(env)
        return OnPolicyAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """As in SB3. A pointer policy also takes an env with another number of items."""
        if self._item_sizes and (env := self._wrap_env(env, self.verbose)).num_envs == self.n_envs:
            for owner in self, self.policy, self.rollout_buffer:
                vars(owner).update(spaces_for_other_items(self._item_sizes, env))
            self._agent, force_reset = None, True
        super().set_env(env, force_reset)

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """As in SB3, but a crash while saving leaves the previous file whole."""
        with storage.writing_model(path) as file:
            super().save(file, exclude, include)

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: Any,
        env: Env = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """As in SB3. Keyword arguments override the saved ones, and are checked as the constructor checks them."""
        header = storage.read_header(path, cls.ALGORITHM)
        arguments.refuse_unknown(cls.__name__, kwargs, [*cls.argument_names(), "num_timesteps"])
        custom_objects = custom_objects or {}
        given = {name: x for name, x in custom_objects.items() if name in cls.argument_names()} | kwargs
        given = {cls.SYNONYMS[name]: given[name] for name in cls.SYNONYMS.keys() & given.keys()} | given
        attributes = storage.attributes_to_load(header, given)
        stand_ins, attributes["_missing_code"] = foreign_code.recover(header, custom_objects | given, cls.SYNONYMS)
        custom_objects = stand_ins | custom_objects
        if env is not None and header.get("_item_sizes"):  # a pointer policy serves any number of items
            env = cls._wrap_env(env)
            custom_objects = spaces_for_other_items(header["_item_sizes"], env) | custom_objects
        with storage.reading_numpy_numbers():
            model = super().load(path, env, device, custom_objects, print_system_info, force_reset, **attributes)  # type: ignore[arg-type]
        holds_baseline = isinstance(header["baseline"], dict) and "baseline" not in given | stand_ins
        if holds_baseline and not isinstance(model.baseline, Baseline):
            raise ValueError(f"The baseline in {path} could not be restored. Import its class, or pass baseline=...")
        policy_setup.draw_sde_noise(model.policy)
        return model

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """As in SB3, but the state of another kind of optimiser, such as A2C's, is left out."""
        parameters, optimizer = load_path_or_dict, self.policy.optimizer
        if not isinstance(parameters, dict):
            with storage.reading_numpy_numbers():
                parameters = load_from_zip_file(parameters, device=device, load_data=False)[1]
        own_state = optimizer.state_dict()
        super().set_parameters(storage.current_parameters(parameters), exact_match, device)
        if not optimizer.defaults.keys() <= optimizer.param_groups[0].keys():
            optimizer.load_state_dict(own_state)
            warnings.warn(f"The saved optimiser is no {type(optimizer).__name__}, so it is left out", stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in REBUILT}

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *REBUILT, "lr_schedule", "_rng", "_is_updating", "_auto_device"]
