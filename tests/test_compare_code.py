"""Runs of different code are never taken for the same."""

import importlib
import sys
import textwrap
from functools import partial
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

from lab import contents, setup_of
from sb3_reinforce.experiments import compare, sources
from sb3_reinforce.experiments.fingerprint import Describer, snapshot
from sb3_reinforce.experiments.records import Job
from sb3_reinforce.experiments.run import attempt
from sb3_reinforce.experiments.sources import changes, code_of

pytest_plugins = ["lab_fixture"]
ENV = """
import gymnasium as gym
from lab_envs import Lottery
from my_prices import FEE

PRIZE = 1

class Shop(Lottery):
    def step(self, action):
        return self.reset()[0], {pay}, True, False, {{}}

gym.register("Shop-v0", "my_shop:Shop")
"""
RATE = 0.1


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a user's modules into the current folder, and forgets them as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def forget():
        for name in [name for name in sys.modules if name.startswith("my_")]:
            del sys.modules[name]
        gym.registry.pop("Shop-v0", None), gym.registry.pop("Other-v0", None)
        sources.code_as_imported.cache_clear(), sources._first_read.cache_clear(), importlib.invalidate_caches()

    def write(**modules):
        for name, source in modules.items():
            Path(f"{name}.py").write_text(textwrap.dedent(source))
        forget()

    write(my_shop=ENV.format(pay="PRIZE - FEE"), my_prices="FEE = 0")
    yield write
    forget()


def test_an_edited_env_gets_new_runs_and_a_named_folder_refuses(project, lab, capsys):
    shop = partial(lab, "my_shop:Shop-v0", ["reinforce"])
    first = shop()
    shop(out="named")
    assert "Keeping" not in capsys.readouterr().err and "Kept" not in repr(first)
    again = shop()
    assert again.folder == first.folder and not lab.trained
    assert "Keeping 1 finished run" in capsys.readouterr().err and "Kept from before: 1 of the 1" in repr(again)

    before = contents("named")
    for module, source, score in ("my_shop", ENV.format(pay="5 * PRIZE - FEE"), 5), ("my_prices", "FEE = 2", 3):
        project(**{module: source})
        assert shop().runs[0]["final_return"] == score
        with pytest.raises(ValueError, match=rf"different experiment.*the code of {module}\.py"):
            shop(out="named")
    assert contents("named") == before


MAZE = """
import gymnasium as gym
from reinforce_envs import GridWorld

class Other(GridWorld):
    def __init__(self):
        super().__init__(["SG"], goal_reward={prize}, step_reward=0)

gym.register("Other-v0", Other, max_episode_steps=1)
"""


def test_an_edit_is_seen_without_restarting_python(project):
    project(my_maze=MAZE.format(prize=4))
    importlib.import_module("my_maze")
    Path("my_maze.py").write_text(MAZE.format(prize=400))  # while the old code stays imported in this process
    result = compare("my_maze:Other-v0", ["reinforce"], 1, steps=20, progress_bar=False)
    assert result.runs[0]["random_return"] == 400 / 4 and "best possible return is 400" in result.summary


def test_a_changed_data_file_gets_new_runs(project, lab):
    project(my_shop=ENV.format(pay="float(open('prize.txt').read())"))
    for prize, n_trained in (1, 1), (2, 1), (1, 0):
        Path("prize.txt").write_text(str(prize))
        assert lab("my_shop:Shop-v0", ["reinforce"]).runs[0]["final_return"] == prize
        assert len(lab.trained) == n_trained


def test_an_env_that_ignores_its_seed_can_be_resumed(project, lab):
    project(my_shop="import os\n" + ENV.format(pay="float(sum(os.urandom(4)))"))
    assert [lab("my_shop:Shop-v0", ["reinforce"], out="out").kept for _ in range(2)] == [0, 1]


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("PRIZE = 1", "PRIZE  =  1  # in euros", False),
        ("PRIZE = 1", "PRIZE = 1\nfrom math import pi\nTAX = 2\ndef other(): return TAX * pi", False),
        ("gym.register(", "class Other(Shop): pass\ngym.register('Other-v0', Other)\ngym.register(", False),
        ("PRIZE = 1", "PRIZE = 1\nif __name__ == '__main__':\n    print(1)", False),
        ("PRIZE = 1", "PRIZE = 2", True),
        ("PRIZE = 1", "PRIZE = 1\ndef double(): Lottery.scale = 2\ndouble()", True),
        ("PRIZE = 1", "PRIZE = 1\n@print\ndef hook(): pass", True),
        ("True, False", "False, True", True),
    ],
)
def test_which_edits_count(project, old, new, counts):
    before = code_of([("my_shop", "Shop")])
    project(my_shop=Path("my_shop.py").read_text().replace(old, new))
    assert changes(before, code_of([("my_shop", "Shop")])) == ["the code of my_shop.py"] * counts


def test_imports_are_followed_through_packages_and_functions(project):
    Path("my_package").mkdir()
    files = {"__init__": "", "env": "def make():\n    from . import rules", "rules": "import scipy", "unused": ""}
    project(**{f"my_package/{name}": source for name, source in files.items()})
    code = code_of([("my_package.env", "make")])
    assert {name for name in code if "." in name} == {"my_package.py", "my_package.env.py", "my_package.rules.py"}
    assert "my_package" not in sys.modules
    assert changes(code, code | {"scipy": "0.1"}) == [f"scipy ({code['scipy']} against 0.1)"]


@pytest.mark.parametrize("decorator", ["", "@dataclass"])
def test_a_scripts_annotated_class_is_the_same_on_another_line(decorator):
    def described(above="", size=1, then=""):
        script = {"__name__": "__main__"}
        exec(f"from dataclasses import dataclass\n{above}{decorator}\nclass Own:\n size: int = {size}\n{then}", script)
        return Describer()(script["Own"])

    assert described() == described(above="# a comment\n") == described(then="Own.__annotations__") != described(size=2)


def decay(left, scale=1):
    return RATE * left * scale


def test_a_changed_schedule_gets_new_runs(lab, monkeypatch):
    def train(schedule, **kwargs):
        lab("lab_envs:Lottery-v0", {"mine": ("reinforce", {"learning_rate": schedule})}, **kwargs)
        return len(lab.trained)

    assert [train(partial(decay, scale=scale)) for scale in (1, 1, 2)] == [1, 0, 1]
    train(decay, out="named")
    monkeypatch.setitem(globals(), "RATE", 0.5)
    assert train(partial(decay, scale=1)) == 1
    with pytest.raises(ValueError, match="different experiment: for mine, settings"):
        train(decay, out="named")


NOTEBOOK = """
import functools, re, types
import numpy as np
from gymnasium import spaces
from sb3_reinforce import Reinforce

TABLE, WEIGHTS, CONFIG = {"rates": [1, 2]}, np.arange(500.0), types.SimpleNamespace(power=3)

@functools.cache
def helper(x):
    return helper(x - 1) if x > 9 else 4

class Mine(Reinforce):
    space, pattern = spaces.Discrete(5), re.compile("six")

    @property
    def rate(self):
        return 7

    def train(self):
        super().train()
        return [TABLE["rates"][i] * WEIGHTS[i] ** CONFIG.power + helper(i) for i in range(2) if i in {0, 8}]
"""


def described(source):
    exec(source, scope := {"__name__": "__main__"})
    return scope["Mine"], Describer()(scope["Mine"])


@pytest.mark.parametrize(
    "edit", ["[1, 2]>[1, 0]", "500.0>501.0", "=3>=2", "else 4>else 0", "(5)>(4)", "six>ten", "n 7>n 0", "8}>9}", "**>*"]
)
def test_what_a_script_or_notebook_defines_counts_by_value(edit):
    mine, before = described(NOTEBOOK)
    assert described(NOTEBOOK.replace(*edit.split(">")))[1] != before
    mine.space.sample()
    assert Describer()(mine) == described(f"\n\nUNUSED = 1\n{NOTEBOOK}")[1] == before


def test_a_worker_gets_the_globals_of_a_schedule_as_they_are_now(project):
    project(
        my_rates="import my_prices\nSCALE = 1\ndef inner(): return SCALE\ndef rate(): return inner() + my_prices.FEE"
    )
    rates = importlib.import_module("my_rates")
    before = Describer()(snapshot(rates.rate))
    rates.my_prices.FEE = 5
    assert Describer()(snapshot(rates.rate)) != before
    rates.SCALE = 10
    sent = cloudpickle.dumps(snapshot(rates.rate))
    project()
    assert cloudpickle.loads(sent)() == 15


def test_a_schedule_may_read_an_array(monkeypatch):
    monkeypatch.setitem(globals(), "RATE", np.array([1, 2]))
    assert snapshot(decay)(2).tolist() == [2, 4]


def test_a_worker_with_other_code_refuses_to_run(project, lab):
    setup, job = setup_of("my_shop:Shop-v0", steps=20), Job("Shop-v0", "reinforce", 0)
    project(my_prices="FEE = 1")
    assert "differ in the code of my_prices.py" in attempt({job[:2]: setup}, {}, job).record["error"]
