"""Whole comparisons in real processes, some of which are killed."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lab import WITH_TESTS, record_of, rows
from sb3_reinforce import Reinforce, ReinforceWithBaseline
from sb3_reinforce.experiments import Comparison, compare
from sb3_reinforce.experiments.cli import main
from toys import scalars

pytest_plugins = ["lab_fixture"]
REPEATABLE = ("sampled_return", "training_curve", "greedy_curve")


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_whole_comparison(capsys):
    arguments = "compare --algorithms reinforce baseline:learning_rate=0 a2c --seeds 2 --first-seed 3 --steps 5e2"
    assert main([*arguments.split(), "--workers", "1", "--out", "my runs", "--env-kwargs", "max_episode_steps=10"]) == 0
    out, printed, table = Path("my runs"), capsys.readouterr().out, rows("my runs/runs.csv")
    assert "do not separate" in printed
    assert shlex.split(printed.splitlines()[-1]) == ["tensorboard", "--logdir", str(out.absolute() / "tensorboard")]
    labels = ["reinforce", "baseline:learning_rate=0", "a2c"]
    assert [(row["env"], row["algorithm"], row["seed"], row["steps"]) for row in table] == [
        ("GridWorld-v0", label, seed, "500") for label in labels for seed in "34"
    ]
    for row, cls in zip(table[::2], [Reinforce, ReinforceWithBaseline, A2C], strict=True):
        env = make_vec_env("GridWorld-v0", env_kwargs={"max_episode_steps": 10})
        assert evaluate_policy(cls.load(out / row["model"]), env, 1)[0] == float(row["final_return"])
    assert (out / "curves.png").read_bytes()[1:4] == b"PNG" and (out / "curves.pdf").read_bytes()[1:4] == b"PDF"
    assert "torch" in json.loads((out / "experiment.json").read_text())["versions"]
    assert "| a2c " in (out / "report.md").read_text(encoding="utf-8")

    assert {path.name for path in (out / "tensorboard").iterdir()} == {"_summary", "a2c", "baseline-lr0", "reinforce"}
    events = EventAccumulator(str(out / "tensorboard/a2c/seed3"), {"images": 0}).Reload()
    assert [image.step for image in events.Images("policy")] == [0, 100, 200, 300, 400, 500]
    assert "_hparams_/session_start_info" in events.PluginTagToContent("hparams")
    curves = [scalars(out / f"tensorboard/a2c/seed{seed}")["eval/mean_reward"] for seed in (3, 4)]
    assert scalars(out / "tensorboard/a2c/iqm")["aggregate/greedy_return"] == pytest.approx(np.mean(curves, axis=0))


def test_workers_change_nothing():
    class Local(Reinforce):
        pass

    contender, options = (
        (Local, {"learning_rate": lambda left: left / 100}),
        {"steps": 300, "n_envs": 2, "batched": True},
    )
    result = compare("CartPole-v1", [contender], 3, workers=2, **options)
    for seed, record in enumerate(result.runs):
        expected = record_of("CartPole-v1", contender, seed, **options)
        assert all(record[key] == expected[key] for key in REPEATABLE)
    assert len({record["sampled_return"] for record in result.runs}) == 3


@pytest.mark.parametrize("crash", [False, True])
def test_one_failing_run_loses_no_other(crash, capsys, request):
    if not crash:
        request.getfixturevalue("lab")
    arguments = f"compare lab_envs:Unlucky-v0 --env-kwargs crash={crash} --algorithms reinforce --seeds 3 --steps 20"
    assert main([*arguments.split(), "--workers", "1", "--out", "out"]) == 1
    assert "FAILED: reinforce, seed 1" in capsys.readouterr().out
    outcomes = [(bool(row["final_return"]), row["error"][:1].isalpha()) for row in rows("out/runs.csv")]
    assert outcomes == [(True, False), (False, True), (True, False)]


@pytest.fixture
def gate(tmp_path):
    """The env whose run with seed 1 waits halfway, until the file `gate` is removed."""
    (tmp_path / "gate").touch()
    return f"lab_envs:Gated-v0:folder={str(tmp_path)!r}"


def check_is_whole(result, env, contender, name):
    """As if nothing had been killed: the same scores, and each step of a curve once."""
    assert len(result.runs) == 3
    for seed, record in enumerate(result.runs):
        expected = record_of(env, contender, seed, steps=400)
        assert all(record[key] == expected[key] for key in REPEATABLE)
        assert len(list(Path(f"out/tensorboard/{name}/seed{seed}").iterdir())) == 1
        curves = scalars(f"out/tensorboard/{name}/seed{seed}")
        assert len(curves["eval/mean_reward"]) == 21
        assert all((np.diff([step for step, _ in points]) > 0).all() for points in curves.values())


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_drawn_live_then_killed_and_run_again(gate, how, lab):
    command = [sys.executable, "-m", "sb3_reinforce", "compare", gate, "--algorithms", "baseline:n_episodes=2"]
    command += ["--seeds", "3", "--steps", "400", "--out", "out", "--workers", "1"]
    # A suite that was started in the background ignores Ctrl-C, and its children would inherit that.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, env=WITH_TESTS, preexec_fn=listen) as process:
        try:
            first_is_stored = Path("out/records/baseline-ne2_seed0.json").exists
            wait_for(lambda: (Path("waiting").exists() and first_is_stored()) or process.poll() is not None)
            live = scalars("out/tensorboard/baseline-ne2/seed1")
            assert live["eval/mean_reward"][-1][0] == 180 and live["rollout/ep_rew_mean"]
            process.send_signal(how)
            assert process.wait(60) == (130 if how == signal.SIGINT else -how)
            wait_for(lambda: is_gone(int(Path("waiting").read_text())))
        finally:
            Path("gate").unlink()
    result = lab(gate, ["baseline:n_episodes=2"], seeds=3, steps=400, out="out")
    assert [job.seed for job in lab.trained] == [1, 2]
    check_is_whole(result, gate, "baseline:n_episodes=2", "baseline-ne2")


SCRIPT = """
import sys
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from sb3_reinforce import ReinforceWithBaseline
from sb3_reinforce.experiments import Comparison, compare

class Mine(ReinforceWithBaseline):
    pass

class Pole(CartPoleEnv):
    pass

gymnasium.register("Pole-v0", "__main__:Pole", max_episode_steps=9)
env, cluster = sys.argv[1:]
assert not compare(env, {"mine": Mine}, 3, steps=400, out="out", cluster=cluster).failures
assert compare("Pole-v0", ["stable_baselines3:DQN"], 1, steps=150, out="dqn", cluster=cluster).runs[0]["updates"]
"""


@pytest.mark.expensive
def test_a_dask_cluster_with_a_scripts_own_class_and_a_worker_killed(gate, lab):
    dask, local = [sys.executable, "-m", "dask"], ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    scheduler = [*dask, "scheduler", "--port", "0", "--no-dashboard", "--scheduler-file", "scheduler.json", *local]
    processes = [subprocess.Popen(scheduler)]
    try:
        wait_for(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
        address = json.loads(Path("scheduler.json").read_text())["address"]
        for folder in ("one", "two"):
            Path(folder).mkdir()
            worker = [*dask, "worker", address, "--nthreads", "1", "--no-nanny", "--no-dashboard", *local]
            processes.append(subprocess.Popen(worker, env=WITH_TESTS, cwd=folder))
        processes.append(subprocess.Popen([sys.executable, "-c", SCRIPT, gate, address], env=WITH_TESTS))
        wait_for(lambda: Path("waiting").exists() or processes[-1].poll() is not None)
        pid = int(Path("waiting").read_text())
        assert pid in [process.pid for process in processes[1:3]]
        os.kill(pid, signal.SIGKILL)
        Path("gate").unlink()
        assert processes[-1].wait(180) == 0
    finally:
        for process in processes:
            process.kill(), process.wait()
    assert not list(Path().glob("[ot][nw]?/*"))
    check_is_whole(Comparison.load("out"), gate, "baseline", "mine")
