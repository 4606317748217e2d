"""Against the real RL Zoo."""

import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

from sb3_reinforce import NaturalReinforce, ReinforceWithBaseline
from sb3_reinforce.experiments.cli import main
from sb3_reinforce.experiments.models import preset_file


def zoo(arguments):
    assert main(["zoo", *arguments.split()]) == 0


@pytest.mark.parametrize(
    ("name", "env"), [("reinforce", "GridWorld-v0"), ("baseline", "ShortCorridor-v0"), ("natural", "Pendulum-v1")]
)
def test_train_resume_and_enjoy(name, env, capsys):
    common = f"--algo {name} --env {env}"
    zoo(f"train {common} -n 2000 --eval-freq 1000 --eval-episodes 1 --seed 0")
    zoo(f"train {common} -n 500 -i logs/{name}/{env}_1/{env}.zip --seed 0")
    assert Path(f"logs/{name}/{env}_1/best_model.zip").exists() and Path(f"logs/{name}/{env}_2/{env}.zip").exists()
    capsys.readouterr()
    zoo(f"enjoy {common} -f logs --no-render -n 1000")
    assert f"{env}_2" in (printed := capsys.readouterr().out) and "Mean reward" in printed
    if name == "natural":
        model = NaturalReinforce.load(f"logs/{name}/{env}_2/{env}.zip")
        assert model.gamma == preset_file(name)[env]["gamma"] and model.target_kl(0) == 0 and model._n_updates == 2


@pytest.mark.parametrize("name", ["reinforce", "baseline", "natural"])
def test_optimize_and_reuse_a_trial(name):
    common = f"train --algo {name} --env GridWorld-v0 -n 300 --seed 0 --storage study.log --study-name s"
    zoo(f"{common} --optimize --n-trials 2 --no-optim-plots")
    (report,) = Path("logs", name).glob("*.csv")
    assert report.read_text().count("COMPLETE") == 2
    zoo(f"{common} --trial-id 1")
    assert "n_steps" in Path(f"logs/{name}/GridWorld-v0_2/GridWorld-v0/config.yml").read_text()


@pytest.mark.parametrize("name", ["a2c", "ppo"])
def test_the_peers_presets_are_zoos(name):
    published = yaml.safe_load((files("rl_zoo3") / "hyperparams" / f"{name}.yml").read_text())

    def squeezed(settings):
        return {key: value.replace(" ", "") if isinstance(value, str) else value for key, value in settings.items()}

    for env_id, settings in preset_file(name).items():
        assert squeezed(settings) == squeezed(published.get(env_id) or published[env_id.replace("v5", "v4")])


def test_without_zoo(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "rl_zoo3.train", None)
    assert main(["zoo", "train"]) == 2 and 'pip install ".[zoo]"' in capsys.readouterr().err


def test_atari():
    pytest.importorskip("ale_py")
    zoo("train --algo baseline --env BreakoutNoFrameskip-v4 -n 100 --eval-freq -1 --seed 0 -params n_envs:2")
    model = ReinforceWithBaseline.load("logs/baseline/BreakoutNoFrameskip-v4_1/BreakoutNoFrameskip-v4.zip")
    assert model.observation_space.shape == (4, 84, 84) and model._n_updates


def test_enjoy_carries_a_policys_memory(capsys):
    common = "--algo baseline --env TMaze-v0"
    zoo(f"train {common} -n 20000 --eval-freq -1 --seed 0 -params policy:'MlpLstmPolicy'")
    capsys.readouterr()
    zoo(f"enjoy {common} -f logs --no-render -n 330 --deterministic")
    assert "Mean reward: 1.00" in capsys.readouterr().out
