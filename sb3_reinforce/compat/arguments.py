"""What each argument accepts, and the errors that say so."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from sb3_reinforce.baselines import Baseline, Greedy, LeaveOneOut, RunningMean
from sb3_reinforce.observations import by_key
from sb3_reinforce.rollout import EpisodeBuffer

BASELINES = {"mean": RunningMean, "leave_one_out": LeaveOneOut, "greedy": Greedy}
type Rule = tuple[str, Callable[[Any], bool]]


def is_dict(x: object) -> TypeGuard[Mapping[Any, Any]]:
    """A dict or one of Python's read-only ones, and no other mapping, such as a ``Dict`` space."""
    return isinstance(x, dict) or (isinstance(x, Mapping) and type(x).__module__ == "builtins")


def _number(x: Any) -> bool:
    return isinstance(x, Real) and not isinstance(x, bool) and not math.isnan(x)


def _whole(least: int) -> Rule:
    return f"a whole number of {least} or more", lambda x: _number(x) and isinstance(x, Integral) and int(x) >= least


def _or_none(rule: Rule) -> Rule:
    return f"{rule[0]}, or None", lambda x: x is None or rule[1](x)


def _or_schedule(rule: Rule) -> Rule:
    return f"{rule[0]}, or a schedule that gives one", lambda x: rule[1](x(1.0) if callable(x) else x)


FLAG: Rule = ("True or False", lambda x: isinstance(x, bool | np.bool_))
FRACTION: Rule = ("a number from 0 to 1", lambda x: _number(x) and 0 <= x <= 1)
NOT_NEGATIVE: Rule = ("a number of 0 or more", lambda x: _number(x) and 0 <= x < math.inf)
POSITIVE: Rule = ("a number above 0", lambda x: _number(x) and x > 0)

RULES: dict[str, Rule] = {
    "learning_rate": _or_none(_or_schedule(NOT_NEGATIVE)),
    "value_learning_rate": _or_none(_or_schedule(NOT_NEGATIVE)),
    "target_kl": _or_none(_or_schedule(POSITIVE)),
    "n_steps": _or_none(_whole(1)),
    "n_episodes": _or_none(_whole(1)),
    "group_size": _or_none(_whole(2)),
    "n_workers": _or_none(_whole(1)),
    "use_masking": _or_none(FLAG),
    "n_value_steps": _or_none(_whole(0)),
    "max_episode_steps": _or_none(_whole(1)),
    "gamma": FRACTION,
    "gae_lambda": FRACTION,
    "ent_coef": _or_none(NOT_NEGATIVE),
    "max_grad_norm": _or_none(POSITIVE),
    "cg_damping": _or_none(NOT_NEGATIVE),
    "cg_max_steps": _or_none(_whole(1)),
    "normalize_advantage": FLAG,
    "normalize_observations": _or_none(FLAG),
    "discount_gradient": FLAG,
    "bootstrap_truncated": FLAG,
    "use_sde": FLAG,
    "sde_sample_freq": _whole(-1),
    "use_rms_prop": _or_none(FLAG),
    "rms_prop_eps": _or_none(POSITIVE),
    "seed": _or_none(("a whole number from 0 to 2**32 − 1", lambda x: _whole(0)[1](x) and x < 2**32)),
    "stats_window_size": _whole(1),
    "policy_kwargs": _or_none(("a dict", is_dict)),
    "rollout_buffer_class": _or_none(
        ("a subclass of EpisodeBuffer", lambda x: isinstance(x, type) and issubclass(x, EpisodeBuffer))
    ),
    "total_timesteps": _or_none(NOT_NEGATIVE),
    "total_episodes": _or_none(_whole(0)),
    "log_interval": _or_none(("'auto' or a whole number of 1 or more", lambda x: x == "auto" or _whole(1)[1](x))),
}

_ONE_STEP = "each batch is used for one step. Set its size with n_steps or n_episodes, and bound it with target_kl"
_NO_CRITIC = "it has no critic. Use ReinforceWithBaseline"
ADVICE = {
    "vf_coef": "there is no joint loss to weigh. Remove it; a critic has its own value_learning_rate",
    **dict.fromkeys(["batch_size", "n_epochs", "clip_range", "clip_range_vf"], _ONE_STEP),
    **dict.fromkeys(["gae_lambda", "value_learning_rate", "n_value_steps", "bootstrap_truncated"], _NO_CRITIC),
}


def check_values(values: dict[str, Any]) -> None:
    """Check those of the values that have a rule."""
    for name, (accepted, is_valid) in RULES.items():
        if name in values and not is_valid(values[name]):
            raise ValueError(f"{name} must be {accepted}, not {values[name]!r}")


def refuse_unknown(owner: str, names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            nearest = get_close_matches(name, known, n=1)
            advice = ADVICE.get(name) or (f"did you mean {nearest[0]!r}?" if nearest else "see its docstring")
            raise TypeError(f"{owner} has no argument {name!r}: {advice}")


def check_together(model: dict[str, Any]) -> None:
    """Refuse a model's attributes where one contradicts another, or would be ignored."""
    uses_rms_prop, has_critic = model["use_rms_prop"] or model["rms_prop_eps"], model["baseline"] == "critic"
    conflicts = {
        "Give n_steps or n_episodes, not both: each of them sets the size of a batch": (
            model["n_steps"] and model["n_episodes"]
        ),
        "Groups are whole episodes, so give n_episodes and not n_steps with group_size or a greedy baseline": (
            model["n_steps"] and (model["group_size"] or getattr(model["_baseline"], "needs_greedy", False))
        ),
        "This baseline needs a group_size": getattr(model["_baseline"], "needs_groups", False)
        and not model["group_size"],
        "sde_sample_freq has no effect without use_sde=True": model["sde_sample_freq"] > 0 and not model["use_sde"],
        "rms_prop_eps has no effect with use_rms_prop=False": model["rms_prop_eps"] and model["use_rms_prop"] is False,
        "Give use_rms_prop and rms_prop_eps, or an optimiser in policy_kwargs, not both": (
            uses_rms_prop and has_own_optimizer(model["policy_kwargs"])
        ),
        "NaturalReinforce has an optimiser only for its critic, so choosing one has no effect with another baseline": (
            "cg_damping" in model and not has_critic and (uses_rms_prop or has_own_optimizer(model["policy_kwargs"]))
        ),
        "baseline='critic' needs ReinforceWithBaseline": has_critic and "n_value_steps" not in model,
        "In NaturalReinforce, learning_rate and value_learning_rate are the critic's, and have no effect unless "
        "baseline='critic'. The policy's step size is target_kl.": (
            "cg_damping" in model and not has_critic and model["value_learning_rate"]
        ),
        "gae_lambda, value_learning_rate and n_value_steps have no effect unless baseline='critic'": (
            not has_critic
            and (model["gae_lambda"] < 1 or model.get("value_learning_rate") or model.get("n_value_steps"))
        ),
        "This baseline reads the batch's other episodes, so it needs n_episodes of 2 or more, and no n_steps: under "
        "n_steps an episode's length decides which others exist, which would bias it": (
            getattr(model["_baseline"], "needs_other_episodes", False)
            and (model["n_steps"] or model["n_episodes"] == 1)
        ),
    }
    for message, applies in conflicts.items():
        if applies:
            raise ValueError(message)


def has_own_optimizer(policy_kwargs: dict[str, Any]) -> bool:
    return "optimizer_class" in policy_kwargs or "optimizer_kwargs" in policy_kwargs


def check_env(env: Any) -> None:
    if not hasattr(env, "observation_space"):
        advice = ". Call it to make one." if callable(env) else ""
        raise ValueError(f"env must be an env, its id, a VecEnv or a VectorEnv, not {env!r}{advice}")
    if isinstance(env.observation_space, spaces.Space):  # SB3 converts those of the old Gym
        check_spaces(env.observation_space, env.action_space)


def check_policy(policy: object, names: Collection[str]) -> None:
    if isinstance(policy, BasePolicy):
        raise ValueError(
            "policy must be a name or a class, not an instance. Pass its class and policy_kwargs, then call "
            "model.policy.load_state_dict(policy.state_dict())."
        )
    if not callable(policy) and policy not in names:
        raise ValueError(f"policy must be one of {list(names)} or a policy class, not {policy!r}")


def baseline_for(argument: Any, loaded: Baseline | None) -> Baseline | None:
    """The object for a ``baseline`` argument. One of the right kind that was ``loaded`` keeps what it has learned."""
    if isinstance(argument, str) and (kind := BASELINES.get(argument)):
        return loaded if isinstance(loaded, kind) else kind()  # type: ignore[return-value]
    if argument is None or argument == "critic":  # which its class supplies, once there is a policy
        return None
    if isinstance(argument, Baseline) and not isinstance(argument, type):
        return argument
    raise ValueError(
        "baseline must be None, 'mean', 'leave_one_out', 'greedy', or an object with predict(batch) and update(batch) "
        f"methods, not {argument!r}"
    )


def check_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Refuse the spaces that SB3's policies would misread, and name the wrapper that mends each."""
    subspaces, env = by_key(observation_space), "env"
    numeric = [key for key, space in subspaces.items() if type(space) in spaces.flatten.registry]  # type: ignore[attr-defined]
    if 0 < len(numeric) < len(subspaces):
        env = f"FilterObservation(env, {numeric})"
    for space in subspaces.values():
        scalar = isinstance(space, spaces.Box) and not space.shape
        if problem := f"{space} has no axis" if scalar else _unsupported(space):
            advice = f"Use 'MlpPolicy' on FlattenObservation({env}), from gymnasium.wrappers."
            raise ValueError(f"The observation space {problem}. {advice}")
    problem = _unsupported(action_space)
    if isinstance(action_space, spaces.Box) and not action_space.is_bounded():
        problem = f"{action_space} is unbounded"
    elif isinstance(action_space, spaces.MultiBinary) and not isinstance(action_space.n, int):
        problem = f"{action_space} has a shape in place of a size"
    if problem:
        raise ValueError(
            f"The action space {problem}. Wrap the env in gymnasium.wrappers.TransformAction, with a bounded Box or "
            "a flat Discrete, MultiDiscrete or MultiBinary that starts at 0."
        )


def _unsupported(space: spaces.Space) -> str | None:
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return f"{space} is not one that SB3's policies support"
    if np.any(getattr(space, "start", 0)):
        return f"{space} does not start at 0"
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
        return f"{space} is not flat"
    return None
