import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from filelock import FileLock
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline
from sb3_reinforce.experiments import compare, make_model, models
from sb3_reinforce.experiments.cli import main
from sb3_reinforce.experiments.envs import find_spec
from sb3_reinforce.experiments.experiment import plan, slug
from sb3_reinforce.experiments.names import ALGORITHMS, parse_algorithm, parse_env_argument
from sb3_reinforce.experiments.run import EVALUATION_SEED, run
from sb3_reinforce.experiments.statistics import iqm, iqm_interval, probability_of_improvement, separated
from toys import scalars

WITH_TESTS = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}


def rows(folder):
    with Path(folder, "runs.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def scores(result):
    return [[r[key] for key in ("algorithm", "seed", "sampled_return", "training_curve")] for r in result.runs]


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_statistics():
    skewed = [0, 0, 1, 2, 3, 10, 50, 1000]
    assert iqm(skewed) == (1 + 2 + 3 + 10) / 4
    assert iqm_interval(skewed) == iqm_interval(skewed[::-1]) and iqm_interval([3, 3, 3]) == (3, 3, 3)
    assert np.isnan(iqm_interval([5]).low)
    assert probability_of_improvement([1, 3], [1, 2]) == (0.5 + 0 + 1 + 1) / 4
    # The most extreme split has p = 2 / C(6, 3) = 0.1 with three runs each, and 2 / C(8, 4) = 0.029 with four.
    assert not separated([8] * 3, [-6] * 3) and separated([8] * 4, [-6] * 4) and not separated([8] * 9, [8] * 9)


def test_the_interval_covers_the_true_iqm():
    samples = np.random.default_rng(0).normal(size=(20, 300))
    _, low, high = iqm_interval(samples, n_resamples=500)
    assert 0.88 < np.mean((low < 0) & (high > 0)) < 0.99


def test_names_as_people_type_them():
    typed = " Leave_One_Out: learning_rate=lin_1e-3, normalize_advantage=true,policy_kwargs=dict(net_arch=[8, 8])"
    expected = {"learning_rate": "lin_1e-3", "normalize_advantage": True, "policy_kwargs": {"net_arch": [8, 8]}}
    assert parse_algorithm(typed) == ("leave-one-out", expected)
    assert [find_spec(x).id for x in (" cartpole-v1", "CartPole", "reinforce_envs:gridworld")] == [
        *["CartPole-v1"] * 2,
        "GridWorld-v0",
    ]
    arguments = dict(map(parse_env_argument, ["slip=0.2", r"layout=S.\n.G", "flag=FALSE"]))
    assert arguments == {"slip": 0.2, "layout": "S.\n.G", "flag": False}
    assert len({slug(x) for x in ("a/b", "a_b", "A_b", "..")}) == 4 and "/" not in slug("../x")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("CartPol-v1", "nearest is 'CartPole-v1'"),
        ("nowhere:Id-v0", "Cannot import 'nowhere'"),
        ("--algorithms baselin", "nearest is 'baseline'"),
        ("--algorithms a2c:learning_rat=1", "nearest is 'learning_rate'"),
        ("--algorithms natural:n_step=1", "nearest is 'n_steps'"),
        ("--algorithms reinforce:gae_lambda=1", "no critic"),
        ("--algorithms ppo:gamma=2", "gamma must be"),
        ("--algorithms a2c:open('x','w')", "Cannot read"),
        ("--algorithms a2c A2C", "twice"),
        ("--env-kwargs slipp=0.1", "nearest is 'slip'"),
        ("--env-kwargs layout=S?G", "line 1, column 2"),
        ("--algorithms baseline:normalize=no", "normalize must be"),
        ("--algorithms baseline:device=gpu", "gpu"),
        ("--algorithms baseline:lr=1", "learning_rate"),
        ("FrozenLake-v1 --env-kwargs map_name=5x5", "5x5"),
        ("--seeds 0", "seeds must be"),
        ("--steps 0", "steps must be"),
        ("--n-envs 0", "n_envs must be"),
    ],
)
def test_bad_input_fails_in_one_line_before_any_training(arguments, message, capsys, tmp_path):
    assert main(["compare", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "sb3_reinforce", "compare", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--algorithms" in result.stdout and " torch\n" not in result.stderr


def test_a_missing_extra_gives_the_install_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gymnasium.envs.box2d.lunar_lander", None)
    assert main(["compare", "LunarLander-v3"]) == 2
    assert 'pip install ".[box2d]"' in capsys.readouterr().err


def test_a_whole_comparison(capsys):
    arguments = "compare --algorithms reinforce baseline:learning_rate=0 a2c --seeds 2 --first-seed 3 --steps 1e3"
    assert main([*arguments.split(), "--out", "my runs", "--env-kwargs", "max_episode_steps=10"]) == 0
    out, printed, table = Path("my runs"), capsys.readouterr().out, rows("my runs")
    assert "do not separate" in printed
    assert shlex.split(printed.splitlines()[-1]) == ["tensorboard", "--logdir", str(out.absolute() / "tensorboard")]
    labels = ["reinforce", "baseline:learning_rate=0", "a2c"]
    assert [(row["algorithm"], row["seed"], row["steps"]) for row in table] == [
        (label, seed, "1000") for label in labels for seed in "34"
    ]
    for row, cls in zip(table[::2], [Reinforce, ReinforceWithBaseline, A2C], strict=True):
        env = make_vec_env("GridWorld-v0", env_kwargs={"max_episode_steps": 10})
        assert evaluate_policy(cls.load(out / row["model"]), env, 1)[0] == float(row["final_return"])
    assert (out / "curves.png").read_bytes()[1:4] == b"PNG" and (out / "curves.pdf").read_bytes()[1:4] == b"PDF"
    assert "torch" in json.loads((out / "experiment.json").read_text())["versions"]
    assert "| a2c " in (out / "report.md").read_text(encoding="utf-8")

    events = EventAccumulator(str(out / "tensorboard/a2c/seed3"), {"images": 0}).Reload()
    assert [image.step for image in events.Images("policy")] == [0, 200, 400, 600, 800, 1000]
    assert "_hparams_/session_start_info" in events.PluginTagToContent("hparams")
    curves = [scalars(out / f"tensorboard/a2c/seed{seed}")["eval/mean_reward"] for seed in (3, 4)]
    assert scalars(out / "tensorboard/a2c/iqm")["aggregate/greedy_return"] == pytest.approx(np.mean(curves, axis=0))


def test_more_seeds_add_only_those_and_workers_change_nothing():
    settings = {"env": "CartPole-v1", "algorithms": {"a $x$ | y": ("mean", {"learning_rate": lambda left: left / 100})}}
    settings |= {"steps": 600, "n_envs": 2, "batched": True, "threshold": 10}
    compare(**settings, seeds=1, out="a", workers=1)
    (model,) = Path("a/models").iterdir()
    written = model.stat().st_mtime_ns
    extended, direct = (compare(**settings, seeds=3, out=out, workers=n) for out, n in [("a", 1), ("b", 2)])
    assert model.stat().st_mtime_ns == written
    assert scores(extended) == scores(direct) and len({run["sampled_return"] for run in direct.runs}) == 3
    assert r"\$x\$ \| y" in direct.summary

    Path("c").mkdir(), Path("c/thesis.tex").touch()
    before = {path: path.read_bytes() for path in Path().glob("[ac]/**/*.*") if path.is_file()}
    other_rate = {"a $x$ | y": ("mean", {"learning_rate": lambda left: left / 10})}
    for change, message in [
        ({"steps": 700, "out": "a"}, "steps is 600"),
        ({"algorithms": other_rate, "out": "a"}, "different experiment"),
        ({"out": "c"}, "neither empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare(**settings | change)
    assert before == {path: path.read_bytes() for path in Path().glob("[ac]/**/*.*") if path.is_file()}
    with FileLock("a/.lock"), pytest.raises(ValueError, match="Another comparison"):
        compare(**settings, out="a")


@pytest.mark.parametrize("crash", [False, True])
def test_one_failing_run_loses_no_other(crash, capsys):
    arguments = f"compare lab_envs:Unlucky-v0 --env-kwargs crash={crash} --algorithms reinforce --seeds 3 --steps 300"
    assert main([*arguments.split(), "--workers", "1", "--out", "out"]) == 1
    assert "FAILED: reinforce, seed 1" in capsys.readouterr().out
    assert [(bool(row["final_return"]), row["error"][:1].isalpha()) for row in rows("out")] == [
        (True, False),
        (False, True),
        (True, False),
    ]


@pytest.fixture
def gated(tmp_path):
    """The command for a comparison whose second run waits at a gate, and a check of its result."""
    (tmp_path / "gate").touch()
    settings = {"env_kwargs": {"folder": str(tmp_path)}, "seeds": 3, "steps": 400}
    command = [sys.executable, "-m", "sb3_reinforce", "compare", "lab_envs:Gated-v0", "--algorithms", "baseline"]
    command += ["--env-kwargs", f"folder={tmp_path}", "--seeds", "3", "--steps", "400", "--out", "out"]

    def check():
        result = compare("lab_envs:Gated-v0", ["baseline"], out="out", **settings)
        experiment = plan("lab_envs:Gated-v0", ["baseline"], 400, settings["env_kwargs"], None, False, False, None)
        for seed, record in enumerate(result.runs):
            expected, _ = run(experiment, "baseline", seed)
            assert all(record[key] == expected[key] for key in ("sampled_return", "training_curve", "greedy_curve"))
            for points in scalars(f"out/tensorboard/baseline/seed{seed}").values():
                assert (np.diff([step for step, _ in points]) > 0).all()
        assert len(result.runs) == 3

    return command, check


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_killed_and_run_again(gated, how):
    command, check = gated
    with subprocess.Popen([*command, "--workers", "1"], env=WITH_TESTS) as process:
        try:
            wait_for(lambda: Path("waiting").exists() and Path("out/records/baseline_seed0.json").exists())
            process.send_signal(how)
            assert process.wait(60) == (130 if how == signal.SIGINT else -how)
            wait_for(lambda: is_gone(int(Path("waiting").read_text())))
        finally:
            Path("gate").unlink()
    written = Path("out/models/baseline_seed0.zip").stat().st_mtime_ns
    check()
    assert Path("out/models/baseline_seed0.zip").stat().st_mtime_ns == written


def test_a_dask_cluster_with_a_worker_killed(gated):
    command, check = gated
    dask, local = [sys.executable, "-m", "dask"], ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    scheduler = [*dask, "scheduler", "--port", "0", "--no-dashboard", "--scheduler-file", "scheduler.json", *local]
    processes = [subprocess.Popen(scheduler, env=WITH_TESTS)]
    try:
        wait_for(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
        address = json.loads(Path("scheduler.json").read_text())["address"]
        for folder in ("one", "two"):
            Path(folder).mkdir()
            worker = [*dask, "worker", address, "--nthreads", "1", "--no-nanny", "--no-dashboard", *local]
            processes.append(subprocess.Popen(worker, env=WITH_TESTS, cwd=folder))
        processes.append(subprocess.Popen([*command, "--cluster", address], env=WITH_TESTS))
        wait_for(Path("waiting").exists)
        pid = int(Path("waiting").read_text())
        assert pid in [process.pid for process in processes[1:3]]
        os.kill(pid, signal.SIGKILL)
        Path("gate").unlink()
        assert processes[-1].wait(180) == 0
    finally:
        for process in processes:
            process.kill(), process.wait()
    assert len(rows("out")) == 3 and not list(Path().glob("[ot][nw]?/*"))
    check()


@pytest.mark.parametrize(("name", "cls"), [("natural:normalize_observations=True", NaturalReinforce), ("a2c", A2C)])
def test_observation_statistics_are_saved_with_the_model(name, cls):
    experiment = plan("Pendulum-v1", {"x": name}, 2400, {"max_episode_steps": 20}, None, False, True, None)
    record, files = run(experiment, "x", 0)
    Path("model.zip").write_bytes(files["model"])
    model = cls.load("model.zip")
    env = make_vec_env(lambda: gym.make("Pendulum-v1", max_episode_steps=20), 5, seed=EVALUATION_SEED)
    assert model.policy.features_extractor.count > 1000
    assert evaluate_policy(model, env, 50)[0] == pytest.approx(record["final_return"], rel=1e-4)


def test_solving_is_timed_by_the_last_100_episodes():
    # Every episode lasts 3 steps and pays −3, so the window is full at episode 100.
    kwargs = {"layout": "S#G", "max_episode_steps": 3}
    for threshold, expected in (-3, (True, 100, 300)), (-2, (False, None, None)):
        experiment = plan("GridWorld-v0", ["a2c", "reinforce:n_episodes=5"], 450, kwargs, 1, False, False, threshold)
        for label in experiment.algorithms:
            record, _ = run(experiment, label, 0)
            assert (record["solved"], record.get("episodes_to_solve"), record.get("steps_to_solve")) == expected


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_preset_builds(name):
    for env_id in models.preset_file(name).keys() - {"default"}:
        # Stand-ins with the same kind of actions, so that no optional extra is needed.
        stand_in = {"Hopper-v5": "Pendulum-v1", "Walker2d-v5": "Pendulum-v1", "LunarLander-v3": "Acrobot-v1"}
        settings = models.combine(name, env_id, True, {})
        model = models.build(name, settings, find_spec(stand_in.get(env_id, env_id)), {}, 0)
        assert model.gamma == settings.get("gamma", 0.99)
        assert model.gae_lambda == 1 or name in ("a2c", "a2c-gae", "ppo")
    assert type(make_model("ppo", "CartPole-v1")) is PPO
