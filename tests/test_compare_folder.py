"""A folder grows, never pools what differs, and opens what release 0.1.0 wrote."""

import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from stable_baselines3 import A2C

from lab import contents, rows
from sb3_reinforce import Reinforce
from sb3_reinforce.experiments import Comparison
from sb3_reinforce.experiments.cli import main
from toys import scalars

pytest_plugins = ["lab_fixture"]
LOTTERY, POLE = "lab_envs:Lottery-v0", "CartPole-v1:max_episode_steps=5"
STORED = Path(__file__).parent / "stored/v1/comparison"
STORED_ALGORITHMS = ["mean:policy_kwargs=dict(net_arch=[8])", "a2c:normalize=true,policy_kwargs=dict(net_arch=[8])"]


def board_runs(folder):
    board = Path(folder, "tensorboard")
    return sorted(path.parent.relative_to(board).as_posix() for path in board.rglob("seed*/events.*"))


def scores(result):
    return sorted((run["env"], run["algorithm"], run["seed"], run["sampled_return"]) for run in result.runs)


def test_a_folder_grows_by_only_what_is_new(lab):
    lab(LOTTERY, ["mean"], out="out")
    assert board_runs("out") == ["mean/seed0"] and Path("out/curves.png").exists()
    lab(LOTTERY, ["a2c"], out="out")
    assert lab.trained == [("Lottery-v0", "a2c", 0)]
    assert "Left out: a2c has no runs on CartPole" in lab([POLE, LOTTERY], ["mean"], out="out").summary
    assert lab.trained == [(POLE, "mean", 0)]
    grown = lab([LOTTERY, POLE], ["a2c", "mean"], seeds=2, out="out")
    assert (len(lab.trained), grown.kept) == (5, 3)

    direct = lab([LOTTERY, POLE], ["mean", "a2c"], seeds=2, out="direct")
    assert scores(grown) == scores(direct) and board_runs("out") == board_runs("direct")
    assert "lottery/mean/seed0" in board_runs("out") and not Path("out/curves.png").exists()
    assert len({row["model"] for row in rows("out/runs.csv") if Path("out", row["model"]).exists()}) == 8


def test_a_default_folder_holds_what_was_asked_and_trains_only_what_is_new(lab, capsys):
    first = lab(LOTTERY, ["mean", "a2c"])
    second = lab([LOTTERY, POLE], ["a2c"])
    assert lab.trained == [(POLE, "a2c", 0)] and f"1 finished run from {first.folder}" in capsys.readouterr().err
    assert [run["algorithm"] for run in second.runs] == ["a2c", "a2c"]
    shutil.rmtree(first.folder)
    assert A2C.load(second.folder / second.runs[0]["model"]) and "lottery/a2c/seed0" in board_runs(second.folder)
    assert lab(LOTTERY, ["a2c"], steps=21).kept == 0


def test_what_differs_is_refused_and_nothing_is_lost(lab):
    settings = {"env": "CartPole-v1", "algorithms": {"mine": "mean"}, "out": "out"}
    lab(**settings)
    Path("other").mkdir(), Path("other/thesis.tex").touch()
    before = contents(".")
    for change, message in [
        ({"steps": 700}, "steps is 20 there and 700 here"),
        ({"env_kwargs": {"sutton_barto_reward": True}}, "env_kwargs is {} there"),
        ({"wrapper": "lab_envs:Scaled"}, r"wrappers is \[\] there"),
        ({"threshold": 10}, "threshold is 475.0 there"),
        ({"n_envs": 2}, "settings is"),
        ({"batched": True}, "batched is False"),
        ({"algorithms": {"mine": "lab_envs:Stubborn:baseline=mean"}}, "the code of lab_envs.py"),
        ({"algorithms": {"mine": "a2c"}, "env": LOTTERY}, "the runs of mine there differ"),
        ({"out": "other"}, "neither empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            lab(**settings | change)
    with FileLock("out/.lock"), pytest.raises(ValueError, match="Another comparison"):
        lab(**settings)
    assert contents(".") == before


def test_runs_that_all_failed_do_not_hold_the_folder(lab):
    assert lab("lab_envs:Unlucky-v0", ["mean"], first_seed=1, out="out").failures
    result = lab("lab_envs:Unlucky-v0", ["a2c"], steps=30, out="out")
    assert len(result.runs) == 1 and not result.failures and board_runs("out") == ["a2c/seed0"]


def test_damage_is_named(lab):
    lab(LOTTERY, ["mean"], out="out")
    manifest = Path("out/experiment.json").read_text()
    for name, text, message in [
        ("records/mean_seed0.json", "{", r"mean_seed0\.json is damaged"),
        ("experiment.json", manifest[:99], r"experiment\.json is damaged"),
        ("experiment.json", manifest.replace('"short": "mean"', '"short": "../.."'), "is damaged"),
        ("experiment.json", '{"format_version": 3}', "newer sb3-reinforce"),
    ]:
        Path("out", name).write_text(text)
        with pytest.raises(ValueError, match=message):
            lab(LOTTERY, ["mean"], out="out")
    assert main(["report", "nowhere"]) == 2 and not Path("nowhere").exists()


@pytest.fixture
def old(lab):
    """Runs a command on a copy of the folder that 0.1.0 wrote."""
    shutil.copytree(STORED, "old")
    return lambda algorithms=STORED_ALGORITHMS, seeds=2: lab(
        "CartPole-v1", algorithms, seeds=seeds, steps=600, out="old"
    )


@pytest.mark.parametrize("by", ["its command", "report"])
def test_a_folder_of_release_0_1_0_opens_with_its_scores_whole(old, lab, by):
    for _ in "migrates", "opens again":
        result = old() if by == "its command" else Comparison.load("old")
        assert result.kept == 4 and not lab.trained and "Release 0.1.0 made the runs" in result.summary
        assert rows("old/runs.csv") == [row | {"env": "CartPole-v1"} for row in rows(STORED / "runs.csv")]
    assert json.loads(Path("old/experiment.json").read_text())["format_version"] == 2
    for kind in "records", "models":
        assert sorted(contents(f"old/{kind}").values()) == sorted(contents(STORED / kind).values())
    assert board_runs("old") == [f"{name}/seed{n}" for name in ("a2c-normatrue-na8", "mean-na8") for n in (0, 1)]
    assert len(scalars("old/tensorboard/mean-na8/seed0")["eval/mean_reward"]) == 21
    # Its last point was of other episodes than the rest.
    assert max(int(row["step"]) for row in rows("old/curves.csv") if row["curve"] == "greedy") == 570


def test_a_folder_of_release_0_2_0_opens_with_its_scores_whole(lab):
    stored = Path(__file__).parent / "stored/v2/comparison"
    result = Comparison.load(shutil.copytree(stored, "old"))
    assert result.kept == 4 and rows("old/runs.csv") == rows(stored / "runs.csv")
    assert [row["iqm"] for row in rows("old/curves.csv")] == [row["iqm"] for row in rows(stored / "curves.csv")]
    for row in rows("old/runs.csv"):
        assert Reinforce.load(Path("old", row["model"])).baseline == "mean"


def test_runs_of_release_0_1_0_get_rivals_but_no_new_seeds(old, lab):
    with pytest.raises(ValueError, match=r"made by release 0\.1\.0"):
        old(seeds=3)
    assert (
        contents("old").items() >= {Path("old", p.relative_to(STORED)): x for p, x in contents(STORED).items()}.items()
    )
    result = old({"mean, again": STORED_ALGORITHMS[0]}, seeds=1)
    assert (len(lab.trained), len(result.runs)) == (1, 5)


def test_release_0_1_0_cannot_vouch_for_a_users_own_env(old, lab):
    manifest = Path("old/experiment.json")
    manifest.write_text(manifest.read_text().replace("CartPole-v1", "Lottery-v0"))
    with pytest.raises(ValueError, match="did not record the code of Lottery-v0"):
        lab(LOTTERY, ["ppo"], steps=600, threshold=475, out="old")
