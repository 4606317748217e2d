"""What a comparison is of, checked before any training."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_reinforce.defaults import TIMESTEPS
from sb3_reinforce.experiments import models, workers
from sb3_reinforce.experiments.envs import EnvMaker, Wrapper, creator, find_spec
from sb3_reinforce.experiments.fingerprint import Describer, Json, snapshot
from sb3_reinforce.experiments.manifest import AlgorithmEntry, EnvEntry, Manifest
from sb3_reinforce.experiments.models import Algorithm
from sb3_reinforce.experiments.names import Settings, find_object, parse_algorithm, parse_settings, split_settings
from sb3_reinforce.experiments.probe import Facts, probe
from sb3_reinforce.experiments.sources import Code, Root, code_of, may_be_stale

type Contender = Algorithm | tuple[Algorithm, Settings]
type Algorithms = Contender | Iterable[Contender] | Mapping[str, Contender]
type GivenWrapper = str | Callable[..., gym.Env] | Wrapper


@dataclass(frozen=True)
class Options:
    """The arguments of ``compare`` that shape every run."""

    steps: int | None = None
    tuned: bool = False
    env_kwargs: Settings = field(default_factory=dict)
    wrappers: GivenWrapper | list[GivenWrapper] = field(default_factory=list)
    n_envs: int | None = None
    batched: bool = False
    threshold: float | None = None


@dataclass(frozen=True)
class Task:
    """An env, and the terms on which every algorithm meets it."""

    label: str
    maker: EnvMaker
    steps: int
    threshold: float | None
    facts: Facts


@dataclass(frozen=True)
class Setup:
    """
    One algorithm on one env: all that a run needs but its seed.

    :param code: What ``sources.code_of(roots)`` gave when this was planned, for a worker to check against its own
    """

    task: Task
    label: str
    algorithm: type[BaseAlgorithm]
    settings: Settings
    batched: bool
    shown_settings: dict[str, Json]
    roots: frozenset[Root]
    code: Code


@dataclass(frozen=True)
class Experiment:
    """The same thing twice: ``setups``, by env and algorithm, to run, and ``manifest`` to compare and to store."""

    setups: dict[tuple[str, str], Setup]
    manifest: Manifest


def plan(
    envs: str | Iterable[str], algorithms: Algorithms, options: Options, saved: Manifest | None = None
) -> Experiment:
    """:param saved: What the folder holds, whose envs keep their horizons"""
    contenders, makers = _contenders(algorithms), _makers(envs, options)
    if options.threshold is not None and len({maker.spec.id for maker in makers.values()}) > 1:
        raise ValueError("One threshold cannot fit different envs. Add each to the folder with a command of its own.")
    setups, manifest = {}, {}
    for env, maker in makers.items():
        shared = {} if options.n_envs is None else {"n_envs": options.n_envs}
        settings = {
            label: models.combine(algorithm, maker.spec.id, options.tuned, shared | own)
            for label, (algorithm, own) in contenders.items()
        }
        caps = [own.get("max_episode_steps") for own in settings.values()]
        caps.append(saved[env].horizon if saved and env in saved else None)
        task, manifest[env], roots = _plan_env(env, maker, options, [cap for cap in caps if isinstance(cap, int)])
        for label, (algorithm, _) in contenders.items():
            planned = _plan_algorithm(task, roots, label, algorithm, settings[label], options.batched)
            setups[env, label], manifest[env].algorithms[label] = planned
    for (env, label), setup in setups.items():
        try:
            _try_out(setup)
        except Exception as error:
            raise ValueError(f"{label} on {env}: {error}") from error
    return Experiment(setups, manifest)


def _plan_env(label: str, maker: EnvMaker, options: Options, caps: list[int]) -> tuple[Task, EnvEntry, set[Root]]:
    maker().close()  # first, for its advice on a missing extra or a misspelt argument
    spec, describe = maker.spec, Describer()
    registered = [(creator(wrapper.entry_point), wrapper.kwargs) for wrapper in spec.additional_wrappers]
    definition = describe([creator(spec.entry_point), spec.kwargs, spec.max_episode_steps, registered, maker.wrappers])
    env_kwargs = describe.each(maker.kwargs)

    preset = models.preset("natural", spec.id) if options.tuned else {}
    steps = options.steps or int(preset.get("n_timesteps", TIMESTEPS))
    facts = _as_workers_see_it(maker, describe.roots, steps, max(caps, default=0))
    threshold = facts.threshold if options.threshold is None else float(options.threshold)
    entry = EnvEntry(
        id=spec.id,
        env_kwargs=env_kwargs,
        wrappers=[_label(_name(wrapper), kwargs) for wrapper, kwargs in maker.wrappers],
        steps=steps,
        threshold=threshold,
        horizon=facts.horizon,
        definition=definition,
        code=code_of(describe.roots),
        behaviour=facts.behaviour,
        best=facts.best,
        out_of_reach=facts.out_of_reach,
    )
    return Task(label, maker, steps, threshold, facts), entry, describe.roots


def _as_workers_see_it(maker: EnvMaker, roots: set[Root], steps: int, longest_cap: int) -> Facts:
    """Probe the env here, or in a new process if this one may hold an older version of it."""
    look = partial(probe, maker, steps)
    if not may_be_stale(roots):
        return look(longest_cap)
    ((_, facts),) = workers.on_local_cores(look, [longest_cap], 1)
    if isinstance(facts, Exception):
        raise facts
    return facts


def _plan_algorithm(
    task: Task, env_roots: set[Root], label: str, given: Algorithm, settings: Settings, batched: bool
) -> tuple[Setup, AlgorithmEntry]:
    algorithm, spec = models.find_class(given), task.maker.spec
    batched = batched and models.is_ours(algorithm)  # others would train on a vector env's filler steps
    settings = {key: snapshot(value) for key, value in settings.items()}
    of_class, of_rest = Describer(), Describer()
    definition, shown = of_class(algorithm), of_rest.each(settings)
    if batched and spec.vector_entry_point:
        of_rest(creator(spec.vector_entry_point))
    other_roots = of_rest.roots | env_roots
    roots = frozenset(of_class.roots | other_roots)
    setup = Setup(task, label, algorithm, settings, batched, shown, roots, code_of(roots))
    return setup, AlgorithmEntry(
        _name(given), shown, batched, definition, code_of(of_class.roots), code_of(other_roots)
    )


def _try_out(setup: Setup) -> None:
    """Build a model from a copy, as a worker will, so that the user's own objects stay as they are."""
    copy: Setup = cloudpickle.loads(cloudpickle.dumps(setup))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the runs will give them
        model = models.build(copy.algorithm, copy.settings, copy.task.maker, None, copy.batched)
    if model.env is not None:
        model.env.close()
    models.check_normalize(model)


def _contenders(algorithms: Algorithms) -> dict[str, tuple[Algorithm, Settings]]:
    """For each label, the algorithm and the settings that the user gave it."""
    if isinstance(algorithms, Mapping):
        given = [(str(label).strip(), contender) for label, contender in algorithms.items()]
    else:
        given = [("", contender) for contender in _several(algorithms)]
    contenders = {}
    for label, contender in given:
        algorithm, own = _with_settings(contender)
        if isinstance(algorithm, str):
            algorithm, typed = parse_algorithm(algorithm)
            own = typed | own
        models.check_setting_names(models.find_class(algorithm), _name(algorithm), own)
        label = label or _label(_name(algorithm).lstrip("_"), own)
        if not (label[0].isalnum() and label.isprintable()):  # a spreadsheet would run "=..." as a formula
            raise ValueError(f"A label must start with a letter or digit and fit on one line, unlike {label!r}")
        if label in contenders:
            raise ValueError(f"The algorithm {label!r} is given twice")
        contenders[label] = algorithm, own
    if not contenders:
        raise ValueError("algorithms must name at least one")
    return contenders


def _makers(envs: str | Iterable[str], options: Options) -> dict[str, EnvMaker]:
    """For each env, by its label: its id, and the arguments that were written after that."""
    wrappers = tuple(map(_wrapper, _several(options.wrappers)))
    makers = {}
    for text in _several(envs):
        if not isinstance(text, str):
            raise ValueError(
                f"An env must be given by its id, not as {text!r}. Register yours with gymnasium.register."
            )
        env_id, arguments = split_settings(text)
        spec, own = find_spec(env_id), parse_settings(arguments)
        if str(spec.entry_point).startswith("__main__:"):  # a worker has no such module, so send the class itself
            spec = replace(spec, entry_point=creator(spec.entry_point))  # type: ignore[arg-type]
        label = _label(spec.id, dict(sorted(own.items())))
        if label in makers:
            raise ValueError(f"The env {label!r} is given twice")
        makers[label] = EnvMaker(spec, options.env_kwargs | own, wrappers)
    if not makers:
        raise ValueError("env must name at least one")
    return makers


def _wrapper(given: object) -> Wrapper:
    wrapper, kwargs = _with_settings(given)
    if isinstance(wrapper, str):
        path, arguments = split_settings(wrapper)
        wrapper, kwargs = find_object(path, "wrapper"), parse_settings(arguments) | kwargs
    if not callable(wrapper):
        raise ValueError(f"A wrapper must be a class or function that takes an env, or its module:Name, not {given!r}")
    return wrapper, kwargs


def _is_pair(given: object) -> bool:
    return isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[1], Mapping)


def _with_settings(given: Any) -> tuple[Any, Settings]:
    return (given[0], dict(given[1])) if _is_pair(given) else (given, {})


def _several(given: object) -> list[object]:
    """A list of what may have been given alone."""
    return list(given) if isinstance(given, Iterable) and not (isinstance(given, str) or _is_pair(given)) else [given]


def _name(value: object) -> str:
    """Text that is the same in every process, which an object's address is not."""
    if isinstance(value, dict):
        items = (f"{key!r}: {repr(item) if isinstance(item, str) else _name(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    text = str(getattr(value, "__name__", value)).replace("\n", "\\n")
    return type(value).__name__ if " at 0x" in text else text


def _label(name: str, settings: Settings) -> str:
    return name + (":" if settings else "") + ",".join(f"{key}={_name(value)}" for key, value in settings.items())
