"""The ``sb3-reinforce`` command. It imports nothing slow until the arguments have been read."""

import argparse
import os
import sys
from typing import NoReturn

import gymnasium as gym

from sb3_reinforce.experiments.envs import find_spec
from sb3_reinforce.experiments.names import ALGORITHMS, DEFAULT_ALGORITHMS, parse_algorithm, parse_env_argument


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See --help.\n")


def whole_number(text: str) -> int:
    """Also as 1e5 or 100,000."""
    if not (value := float(text.replace(",", ""))).is_integer():
        raise ValueError
    return int(value)


def make_parser() -> Parser:
    parser = Parser(prog="sb3-reinforce", description="REINFORCE for Stable-Baselines3.")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "compare algorithms on the same seeds and step budget"
    add = commands.add_parser("compare", help=about, description=f"{about.capitalize()}.").add_argument
    add("env", nargs="?", default="GridWorld-v0", metavar="ENV", help="a Gymnasium id or module:Id (%(default)s)")
    add(
        "--algorithms",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"any of {', '.join(ALGORITHMS)}, each with optional settings, as in "
        f"baseline:learning_rate=1e-3,gamma=0.9 ({' '.join(DEFAULT_ALGORITHMS)})",
    )
    add("--seeds", type=whole_number, default=5, metavar="N", help="how many seeds (%(default)s)")
    add("--first-seed", type=whole_number, default=0, metavar="S", help="the first of them (%(default)s)")
    add("--steps", type=whole_number, metavar="N", help="env steps a run (100,000, or the preset's with --tuned)")
    add("--tuned", action="store_true", help="start from the presets for this env, which for A2C and PPO are RL Zoo's")
    add("--out", metavar="DIR", help="the folder, whose finished runs are kept (one under runs/)")
    add("--env-kwargs", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="arguments for the env")
    add("--n-envs", type=whole_number, metavar="N", help="envs in each run (1)")
    add("--batched", action="store_true", help="give the REINFORCE algorithms gym.make_vec's env")
    add("--threshold", type=float, metavar="R", help="the mean return that counts as solved (the env's own)")
    add("--workers", type=whole_number, metavar="N", help="processes (one per core)")
    add("--cluster", metavar="ADDRESS", help="run on this Dask scheduler instead")

    about = "run RL Zoo with the algorithms reinforce, baseline and natural"
    add = commands.add_parser("zoo", help=about, description=f"R{about[1:]}.").add_argument
    add("script", choices=["train", "enjoy"])
    add("arguments", nargs=argparse.REMAINDER, help="RL Zoo's own, as in --algo natural --env Pendulum-v1")
    return parser


def main(argv: list[str] | None = None) -> int:
    """Return 0, or 1 if a run failed, 2 for bad input, and 130 after Ctrl-C."""
    options = vars(make_parser().parse_args(argv))
    sys.path.append(os.getcwd())  # so that module:Id finds a file here, as it does under `python -m`
    try:
        if options.pop("command") == "zoo":
            from sb3_reinforce.experiments.zoo import run_zoo

            run_zoo(**options)
            return 0
        options["algorithms"] = options["algorithms"] or DEFAULT_ALGORITHMS
        options["env_kwargs"] = dict(map(parse_env_argument, options["env_kwargs"]))
        find_spec(options["env"])  # catch misspelt names before the wait for torch
        for text in options["algorithms"]:
            parse_algorithm(text)

        from sb3_reinforce.experiments.comparison import compare

        comparison = compare(**options)
    except (ValueError, TypeError, ImportError, OSError, gym.error.Error) as error:
        print("sb3-reinforce:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("sb3-reinforce: stopped. Finished runs are kept, and the same command goes on.", file=sys.stderr)
        return 130
    print(comparison)
    return 1 if comparison.failures else 0
