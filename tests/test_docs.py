"""The examples, the notebook and the code blocks of the README and the docs all run."""

import doctest
import re
import runpy
import shlex
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

from sb3_reinforce import returns
from sb3_reinforce.experiments.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# script: (its arguments, what it must print)
EXAMPLES = {
    "quick_start": ("", r"Greedy return: 8\.0"),
    "own_baseline": ("", r"CellAverage: bias 0\.\d+ .* cosine 0\.99"),
    "t_maze": ("", r"MlpPolicy .* [3-6]\d% .*\nMlpLstmPolicy .* 100% "),
    "tour": ("--steps 20000", r"Nearest neighbour: 4\.[45]\d on 20"),
    "stop_when_solved": ("", r"Solved: True"),
    "pendulum_gif": ("--steps 2000", r"return of -\d+"),
    "gridworld_methods": ("--seeds 1 --episodes 10", r"a2c +expected return by seed: -?\d"),
    "cartpole_baselines": ("--seeds 2 --episodes 5", r"learned value, 0\.01: IQM \d"),
    "short_corridor": ("--seeds 4 --episodes 110", r"with the baseline +episodes 91-110: -1[0-4]\."),
}
LONG = {"short_corridor", "own_baseline", "t_maze", "gridworld_methods", "variants", "comparing"}  # they mostly train

pytest_plugins = ["lab_fixture"]


def cases(paths):
    return [
        pytest.param(path, id=path.stem, marks=[pytest.mark.expensive] if path.stem in LONG else []) for path in paths
    ]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("script", cases(sorted(ROOT.glob("examples/*.py"))))
def test_example(script, monkeypatch, capsys):
    arguments, expected = EXAMPLES[script.stem]
    monkeypatch.setattr(sys, "argv", [script.name, *arguments.split()])
    runpy.run_path(str(script))
    assert re.search(expected, capsys.readouterr().out)
    if script.stem == "pendulum_gif":
        assert Image.open("pendulum.gif").n_frames > 100


@pytest.mark.parametrize("afresh", [False, pytest.param(True, marks=pytest.mark.expensive)], ids=["stored", "new"])
def test_notebook(afresh):
    """What its text claims holds for the stored outputs, and for those of a new run."""
    path = ROOT / "examples/policy_gradient.ipynb"
    notebook = nbformat.read(path, 4)
    if afresh:
        NotebookClient(notebook).execute()
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", []))
    plain, *with_baselines = map(float, re.findall(r"variance ([\d.]+)", printed))
    assert len(with_baselines) == 3 and max(with_baselines) < plain
    verdicts = [(verdict, float(ratio) < 1) for verdict, ratio in re.findall(r"\d\. .*: (\w+), with (\S+)", printed)]
    assert verdicts == [("unbiased", False), ("unbiased", True), ("biased", True), ("biased", True)]
    assert path.stat().st_size < 150_000


@pytest.mark.parametrize("page", cases(page for page in PAGES if blocks(page, "python")))
def test_python_blocks(page):
    """A page's blocks run in order. A comment that starts `# prints:` gives what they must print."""
    printed, code = [], "\n".join(blocks(page, "python"))
    if "onnxruntime" in code:
        pytest.importorskip("onnxruntime")
    exec(compile(code, str(page), "exec"), {"print": lambda *words: printed.append(" ".join(map(str, words)))})
    assert printed and set(re.findall(r"# prints: (.*)", code)) <= set(printed)


COMMANDS = [
    line
    for page in PAGES
    for block in blocks(page, "sh")
    for line in block.replace("\\\n", " ").splitlines()
    if line.startswith("sb3-reinforce compare")
]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.expensive)], ids=["in_lab", "whole"])
def test_compare_commands_on_a_small_budget(command, whole, request):
    if not whole:
        request.getfixturevalue("lab")
    arguments = shlex.split(command, comments=True)[1:]
    assert main([*arguments, "--seeds", "1", "--steps", "200", "--workers", "1", "--out", "out"]) == 0
    assert Path("out/report.md").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_links(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_docstring_examples():
    failed, attempted = doctest.testmod(returns)
    assert attempted and not failed
