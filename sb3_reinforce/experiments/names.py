"""Algorithms and their settings as people type them, such as ``baseline:learning_rate=1e-3,gamma=0.9``."""

import ast
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

# name: (class, its file of presets, the settings that make this variant)
ALGORITHMS: dict[str, tuple[str, str, dict[str, Any]]] = {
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


def parse_algorithm(text: str) -> tuple[str, dict[str, Any]]:
    typed, _, settings = text.partition(":")
    name = typed.strip().lower().replace("_", "-")
    if name not in ALGORITHMS:
        raise unknown("algorithm", typed.strip(), ALGORITHMS)
    return name, parse_settings(settings)


def parse_settings(text: str) -> dict[str, Any]:
    """``a=1,b=[2, 3],c=word`` as a dict. Nothing in the text is executed."""
    quoted = re.sub(r"""(?<=[=\s])(lin_[\d.eE+-]+)""", r"'\1'", text)
    try:
        call = ast.parse(f"dict({quoted.strip()})", mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError
        return _value(call)
    except (SyntaxError, ValueError):
        raise ValueError(f"Cannot read the settings {text!r}. Write name=value, with commas between.") from None


def parse_env_argument(text: str) -> tuple[str, Any]:
    """``name=value``, where a value that is no number, list or the like is text, as a map is."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"Cannot read the env argument {text!r}. Write name=value.")
    try:
        parsed = ast.literal_eval(value.strip())
    except (SyntaxError, ValueError):
        parsed = WORDS.get(value.strip().lower(), value.replace("\\n", "\n") if "\\n" in value else value)
    return name.strip(), parsed


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {str(keyword.arg).lower(): _value(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.Dict):
        return {_value(key): _value(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    if isinstance(node, ast.Name | ast.Attribute):
        return WORDS.get((word := ast.unparse(node)).lower(), word)
    return ast.literal_eval(node)
