"""RL Zoo with our algorithms. It has no hook for plug-ins, so we add to its tables before calling it."""

import argparse
import math
import sys
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

from sb3_reinforce.experiments.envs import find_spec, make_env
from sb3_reinforce.experiments.models import PRESETS, interpret
from sb3_reinforce.experiments.names import ALGORITHMS
from sb3_reinforce.extras import missing_extra

NAMES = ("reinforce", "baseline", "natural")


def run_zoo(script: str, arguments: list[str]) -> None:
    """Run Zoo's ``train`` or ``enjoy`` on these command-line arguments."""
    try:
        module = import_module(f"rl_zoo3.{script}")
    except ImportError as error:
        raise missing_extra("RL Zoo", "zoo") from error
    from rl_zoo3 import ALGOS, exp_manager, hyperparams_opt

    for name in NAMES:
        ALGOS[name] = resolve_name(ALGORITHMS[name][0])
        hyperparams_opt.HYPERPARAMS_SAMPLER[name] = partial(sample, name)
        hyperparams_opt.HYPERPARAMS_CONVERTER[name] = convert

    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--algo", default="baseline")
    parser.add_argument("--env", default="CartPole-v1")
    known, rest = parser.parse_known_args(arguments)
    algo = known.algo.strip().lower()
    defaults = ["--algo", algo, "--env", known.env]
    if script == "train" and algo in NAMES:
        defaults += ["--conf-file", str(PRESETS / f"{algo}.yml")]  # the user's own comes later, and wins
    if "--gym-packages" not in rest:
        spec = find_spec(known.env)
        defaults[3] = spec.id
        if "gymnasium.envs" in str(spec.entry_point):
            make_env(spec, {}).close()  # for the install line, if an extra is missing

    zoo_schedules = exp_manager.ExperimentManager._preprocess_schedules

    def schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
        for key in hyperparams.keys() & {"target_kl", "value_learning_rate"}:
            hyperparams[key] = interpret(key, hyperparams[key])
        if hyperparams.get("n_episodes") is not None:  # given by the user, over a preset's n_steps
            hyperparams.pop("n_steps", None)
        return zoo_schedules(hyperparams)

    with (
        patch.object(sys, "argv", [f"sb3-reinforce zoo {script}", *defaults, *rest]),
        patch.object(exp_manager.ExperimentManager, "_preprocess_schedules", staticmethod(schedules)),
    ):
        getattr(module, script)()


def sample(name: str, trial: Any, n_actions: int, n_envs: int, extra: Any) -> dict[str, Any]:
    """The space that ``--optimize`` searches."""
    trial.suggest_float("one_minus_gamma", 1e-3, 0.1, log=True)
    batch_powers = (8, 13) if name == "natural" else (5, 11)
    trial.suggest_int("n_steps_pow", *(max(power - int(math.log2(n_envs)), 0) for power in batch_powers))
    trial.suggest_categorical("normalize_advantage", [False, True])
    if name == "natural":
        trial.suggest_float("target_kl", 2e-3, 0.05, log=True)
    else:
        trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True)
    if name != "reinforce":
        trial.suggest_float("value_learning_rate", 1e-3, 2e-2, log=True)
    return convert(trial.params)


def convert(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """From a trial's parameters to constructor arguments."""
    kwargs = dict(sampled_params)
    return {"gamma": 1 - kwargs.pop("one_minus_gamma"), "n_steps": 2 ** kwargs.pop("n_steps_pow"), **kwargs}
