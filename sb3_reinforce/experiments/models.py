"""From an algorithm, its preset and its settings to a model."""

from importlib.resources import files
from typing import Any, SupportsFloat

import gymnasium as gym
import torch as th
import yaml
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_reinforce.base import BaseReinforce
from sb3_reinforce.compat.arguments import ADVICE, check_values
from sb3_reinforce.compat.signatures import keywords_of
from sb3_reinforce.experiments.envs import EnvMaker, find_spec
from sb3_reinforce.experiments.names import ALGORITHMS, Settings, find_object, parse_algorithm, parse_settings, unknown
from sb3_reinforce.rollout import VectorEnvAdapter
from sb3_reinforce.rollout.normalizer import NormalizingExtractor

type Algorithm = str | type[BaseAlgorithm]  # a key of ALGORITHMS, a module:Class, or the class itself
PRESETS = files(__package__) / "presets"
NOT_SETTINGS = {"self", "env", "seed", "tensorboard_log", "_init_setup_model"}


def find_class(algorithm: Algorithm) -> type[BaseAlgorithm]:
    found: object = algorithm
    if isinstance(algorithm, str):
        found = find_object(ALGORITHMS[algorithm][0] if algorithm in ALGORITHMS else algorithm, "algorithm")
    if not (isinstance(found, type) and issubclass(found, BaseAlgorithm)):
        raise ValueError(f"An algorithm must be a name, or a subclass of SB3's BaseAlgorithm, not {found!r}")
    return found


def is_ours(algorithm: type[BaseAlgorithm]) -> bool:
    return issubclass(algorithm, BaseReinforce)


def preset_file(name: str) -> dict[str, Settings]:
    return yaml.safe_load((PRESETS / f"{ALGORITHMS[name][1]}.yml").read_text(encoding="utf-8"))


def preset(algorithm: Algorithm, env_id: str) -> Settings:
    """The tuned settings in RL Zoo's format, or none. A class has those of its nearest ancestor that has a name."""
    names = {find_class(name): name for name in reversed(ALGORITHMS)}
    name = next((names[ancestor] for ancestor in find_class(algorithm).__mro__ if ancestor in names), None)
    return preset_file(name).get(env_id, {}) if name else {}


def combine(algorithm: Algorithm, env_id: str, tuned: bool, own: Settings) -> Settings:
    """The preset, under the variant's settings, under the user's ``own``. The step budget is not a setting."""
    settings = dict(preset(algorithm, env_id)) if tuned else {}
    settings.pop("n_timesteps", None)
    if "n_episodes" in own or algorithm == "leave-one-out":
        settings.pop("n_steps", None)
    if "n_steps" in own:
        settings.pop("n_episodes", None)
    return settings | (ALGORITHMS[algorithm][2] if isinstance(algorithm, str) and algorithm in ALGORITHMS else {}) | own


def make_model(algorithm: str, env: str, seed: int | None = None, tuned: bool = True, **settings: object) -> Any:
    """
    An untrained model with the tuned preset for ``env``, as in ``make_model("natural", "Pendulum-v1")``.

    :param algorithm: A name that ``compare`` takes
    :param settings: Constructor arguments and ``n_envs``, which override the preset's
    """
    name, typed = parse_algorithm(algorithm)
    spec = find_spec(env)
    return build(find_class(name), combine(name, spec.id, tuned, typed | settings), EnvMaker(spec), seed)


def build(
    algorithm: type[BaseAlgorithm], settings: Settings, maker: EnvMaker, seed: int | None, batched: bool = False
) -> BaseAlgorithm:
    kwargs: Settings = {key: interpret(key, value) for key, value in settings.items()}
    n_envs, normalize = kwargs.pop("n_envs", 1), kwargs.pop("normalize", False)
    if not isinstance(n_envs, int) or n_envs < 1:
        raise ValueError(f"n_envs must be a whole number of 1 or more, not {n_envs!r}")
    if not isinstance(normalize, bool):
        raise ValueError(f"normalize must be True or False, not {normalize!r}")
    if algorithm in map(find_class, ALGORITHMS):  # elsewhere a name may take other values, as SAC's ent_coef does
        check_values(kwargs)

    env: VecEnv
    if batched:
        env = VectorEnvAdapter(maker.batched(n_envs))
    else:  # our classes restore a rounded return themselves
        env = make_vec_env(maker, n_envs, wrapper_class=None if is_ours(algorithm) else UnroundedReturns)
    if normalize:
        if not isinstance(space := env.observation_space, spaces.Box) or len(space.shape) == 3:
            raise ValueError(f"normalize needs Box observations that are not images, not {space}")
        env = VecNormalize(env, gamma=kwargs.get("gamma", 0.99))
    policy = kwargs.pop("policy", None) or _policy_for(algorithm, env.observation_space)
    if policy == "MlpPolicy" and "device" in setting_names(algorithm):
        kwargs.setdefault("device", "cpu")
    model = algorithm(policy, env, seed=seed, **kwargs)
    if seed is not None and n_envs > 1:
        env.seed(seed * n_envs % 2**31)  # SB3 gives env i the seed + i, so neighbouring seeds would share envs
    return model


class UnroundedReturns(gym.Wrapper):
    """Goes around a ``Monitor``, whose six decimals would leave nothing of a return in tiny units."""

    env: Monitor

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info["episode"]["r"] = self.env.episode_returns[-1]
        return observation, reward, terminated, truncated, info


def setting_names(algorithm: type[BaseAlgorithm]) -> set[str]:
    """The constructor's arguments, with those that it hands on to its parents through ``**kwargs``."""
    names = {"policy", "n_envs", "normalize"}
    for owner in algorithm.__mro__:
        if "__init__" in vars(owner):
            own, takes_others = keywords_of(vars(owner)["__init__"])
            names |= own
            if not takes_others:
                break
            if issubclass(algorithm, BaseReinforce):
                names.update(algorithm.argument_names())
                break
    return names - NOT_SETTINGS


def check_setting_names(algorithm: type[BaseAlgorithm], name: str, settings: Settings) -> None:
    known = setting_names(algorithm)
    for key in settings.keys() - known:
        if is_ours(algorithm) and key in ADVICE:
            raise ValueError(f"{name} has no setting {key!r}: {ADVICE[key]}")
        raise unknown(f"{name} setting", key, known)


def interpret(key: str, value: object) -> object:
    """RL Zoo's spellings: ``lin_0.01`` falls linearly to 0, and ``policy_kwargs`` may be text that names classes."""
    if key == "policy_kwargs" and isinstance(value, str):
        value = parse_settings(f"value={value}")["value"]
    if isinstance(value, dict):
        return {inner: interpret(inner, item) for inner, item in value.items()}
    if isinstance(value, str) and value.startswith("lin_"):
        return LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
    if isinstance(value, str) and key in ("activation_fn", "optimizer_class"):
        module = th.nn if key == "activation_fn" else th.optim
        classes = {name.lower(): item for name, item in vars(module).items() if isinstance(item, type)}
        if (name := value.rpartition(".")[2].lower()) not in classes:
            raise unknown(key, value, [item.__name__ for item in classes.values()])
        return classes[name]
    return value


def _policy_for(algorithm: type[BaseAlgorithm], space: spaces.Space) -> str:
    if isinstance(space, spaces.Dict) and "items" in space.spaces and "PointerPolicy" in algorithm.policy_aliases:
        return "PointerPolicy"
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if is_image_space(space) else "Mlp"
    # The shortest alias of the kind is its plain policy, or for RecurrentPPO the only one.
    return min((name for name in algorithm.policy_aliases if name.startswith(kind)), key=len, default=f"{kind}Policy")


def check_normalize(model: BaseAlgorithm) -> None:
    """Refuse ``normalize`` where ``absorb_normalization`` could not give a model that loads and acts alike."""
    if model.get_vec_normalize_env() is None:
        return
    if getattr(model, "normalize_observations", False):
        raise ValueError("Give normalize or normalize_observations, not both")
    keywords, takes_others = keywords_of(type(model.policy))
    replaceable = "features_extractor_class" in keywords or takes_others
    if not replaceable or {type(getattr(*place)) for place in _extractors(model.policy)} != {FlattenExtractor}:
        raise ValueError("normalize needs a policy that takes a features_extractor_class, and the default one")


def absorb_normalization(model: BaseAlgorithm) -> None:
    """Move ``VecNormalize``'s statistics into the policy, so that the saved model acts on the raw env by itself."""
    if (normalizer := model.get_vec_normalize_env()) is not None:
        extractor = NormalizingExtractor(model.observation_space).to(model.device)
        assert isinstance(normalizer.obs_rms, RunningMeanStd)
        extractor.adopt(normalizer.obs_rms)
        for owner, name in _extractors(model.policy):
            setattr(owner, name, extractor)
        model.policy_kwargs["features_extractor_class"] = NormalizingExtractor
        model._vec_normalize_env = None


def _extractors(policy: th.nn.Module) -> list[tuple[th.nn.Module, str]]:
    """Each place that holds a features extractor, as a module and an attribute's name. DQN and SAC have several."""
    places = [(owner, name) for owner in policy.modules() for name in owner._modules]
    return [place for place in places if isinstance(getattr(*place), BaseFeaturesExtractor)]
