"""Names, settings and numbers as people type them, such as ``baseline:learning_rate=1e-3,gamma=0.9``."""

import ast
import re
from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec
from typing import Any

type Settings = dict[str, Any]  # keyword arguments, on their way to a constructor that checks them

# name: (class, its file of presets, the settings that make this variant)
ALGORITHMS: dict[str, tuple[str, str, Settings]] = {
    "reinforce": ("sb3_reinforce:Reinforce", "reinforce", {}),
    "whitened": ("sb3_reinforce:Reinforce", "reinforce", {"normalize_advantage": True}),
    "mean": ("sb3_reinforce:Reinforce", "reinforce", {"baseline": "mean"}),
    "leave-one-out": ("sb3_reinforce:Reinforce", "reinforce", {"baseline": "leave_one_out"}),
    "baseline": ("sb3_reinforce:ReinforceWithBaseline", "baseline", {}),
    "natural": ("sb3_reinforce:NaturalReinforce", "natural", {}),
    "a2c": ("stable_baselines3:A2C", "a2c", {}),
    "a2c-gae": ("stable_baselines3:A2C", "a2c", {"gae_lambda": 0.95}),
    "ppo": ("stable_baselines3:PPO", "ppo", {}),
}
DEFAULT_ALGORITHMS = ("reinforce", "baseline", "a2c")
WORDS = {"true": True, "false": False, "none": None}


def unknown(kind: str, name: str, known: Iterable[str]) -> ValueError:
    by_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_case, n=1, cutoff=0)
    hint = f" The nearest is {by_case[nearest[0]]!r}." if nearest else ""
    if len(by_case) <= 40 and not get_close_matches(name.lower(), by_case):
        hint += f" All of them: {', '.join(sorted(by_case.values()))}."
    return ValueError(f"Unknown {kind} {name!r}.{hint}")


def whole_number(text: str) -> int:
    """As in 100000, 100,000, 1e5 or 100k. What people mean in two ways, such as 100.000 or 0,1,2, is refused."""
    typed = text.strip().lower()
    if re.fullmatch(r"[1-9]\d{0,2}([,_ ]\d{3})+", typed):
        return int(re.sub(r"\D", "", typed))
    if re.fullmatch(r"\d{1,3}(\.\d{3})+", typed):
        raise ValueError(f"{text!r} is ambiguous: a dot may mark thousands or decimals. Write it without the dot")
    if "," in typed:
        raise ValueError(f"{text!r} is not one number: a comma may only mark thousands, as in 100,000")
    typed = re.sub("m$", "e6", re.sub("k$", "e3", typed))
    if re.fullmatch(r"[+-]?\d[\d_]*(\.\d*)?(e\+?\d{1,2})?", typed) and (value := Decimal(typed)) == int(value):
        return int(value)
    raise ValueError(f"{text!r} is not a whole number")


def split_settings(text: str) -> tuple[str, str]:
    """A name, which may hold a colon itself, and the ``a=1,b=2`` that follows its last one."""
    before, equals, _ = text.partition("=")
    name = before.rpartition(":")[0] if equals and ":" in before else text
    return name.strip(), text[len(name) + 1 :]


def parse_algorithm(text: str) -> tuple[str, Settings]:
    """A key of ``ALGORITHMS`` or a ``module:Class``, and the settings that follow it."""
    typed, _, settings = (part.strip() for part in text.partition(":"))
    name = typed.lower().replace("_", "-")
    path, class_settings = split_settings(text)
    if re.fullmatch(r"[\w.]+[:.]\w+", path) and (name not in ALGORITHMS or find_spec(typed)):
        return path, parse_settings(class_settings)
    if name not in ALGORITHMS:
        advice = "Any other SB3 algorithm is module:Class, as in stable_baselines3:DQN."
        raise ValueError(f"{unknown('algorithm', typed, ALGORITHMS)} {advice}")
    return name, {key.lower(): value for key, value in parse_settings(settings).items()}


def find_object(path: str, kind: str) -> object:
    """What ``module:Name`` or ``module.Name`` names."""
    module, _, name = path.rpartition(":" if ":" in path else ".")
    if not (module and name):
        raise ValueError(f"Write the {kind} {path!r} with its module, as module:{path}")
    found = import_for(module, f"the {kind} {path!r}")
    if not hasattr(found, name):
        public = [key for key in dir(found) if not key.startswith("_")]
        raise unknown(f"{kind} in {module}:", name, [key for key in public if key[0].isupper() == name[0].isupper()])
    return getattr(found, name)


def import_for(module: str, purpose: str) -> object:
    """A module that the user named, perhaps by its file's name."""
    try:
        return import_module(module.strip().removesuffix(".py"))
    except Exception as error:
        raise ValueError(f"Cannot import {module!r} for {purpose}: {type(error).__name__}: {error}") from error


def parse_settings(text: str) -> Settings:
    """``a=1,b=[2, 3],c=word`` as a dict. Nothing in the text is executed."""
    quoted = re.sub(r"""(?<=[=\s])(lin_[\d.eE+-]+)""", r"'\1'", text)
    try:
        call = ast.parse(f"dict({quoted.strip()})", mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError
        return _keywords(call)
    except SyntaxError, ValueError:
        raise ValueError(
            f"Cannot read the settings {text!r}. Write name=value, with commas between, and each name once."
        ) from None


def parse_env_argument(text: str) -> tuple[str, object]:
    """``name=value``, where a value that is no number, list or the like is text, as a map is."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"Cannot read the env argument {text!r}. Write name=value.")
    try:
        parsed = ast.literal_eval(value.strip())
    except SyntaxError, ValueError:
        if re.search(r",\s*\w+=", value):
            advice = "Put spaces between arguments, or quotes around a value that is text."
            raise ValueError(f"{text!r} may be one env argument or several. {advice}") from None
        parsed = WORDS.get(value.strip().lower(), value.replace("\\n", "\n"))
    return name.strip(), parsed


def _keywords(call: ast.Call) -> Settings:
    settings = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    if len(settings) < len(call.keywords):
        raise ValueError
    return settings


def _value(node: ast.expr) -> object:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return _keywords(node)
    if isinstance(node, ast.Dict):
        return {_value(key): _value(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    if isinstance(node, ast.Name | ast.Attribute):
        return WORDS.get((word := ast.unparse(node)).lower(), word)
    return ast.literal_eval(node)
