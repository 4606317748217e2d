"""What people type, and what is refused before any training."""

import doctest
import subprocess
import sys

import pytest
from stable_baselines3 import DQN, PPO

from sb3_reinforce.experiments import compare, make_model, models, short_names
from sb3_reinforce.experiments.cli import main
from sb3_reinforce.experiments.envs import EnvMaker, find_spec
from sb3_reinforce.experiments.experiment import Options, plan
from sb3_reinforce.experiments.names import ALGORITHMS, parse_algorithm, parse_env_argument, whole_number
from sb3_reinforce.experiments.short_names import short_name, slug


def test_names_as_people_type_them():
    typed = " Leave_One_Out: learning_rate=lin_1e-3, normalize_advantage=true,policy_kwargs=dict(net_arch=[8, 8])"
    expected = {"learning_rate": "lin_1e-3", "normalize_advantage": True, "policy_kwargs": {"net_arch": [8, 8]}}
    assert parse_algorithm(typed) == ("leave-one-out", expected)
    assert parse_algorithm("my.algos:Mine:K=3,options={'a': 1}") == ("my.algos:Mine", {"K": 3, "options": {"a": 1}})
    assert models.find_class("stable_baselines3:DQN") is models.find_class("stable_baselines3.DQN") is DQN
    typed_envs = " cartpole-v1", "CartPole", "reinforce_envs:gridworld", "lab_envs.py:Lottery"
    assert [find_spec(x).id for x in typed_envs] == ["CartPole-v1", "CartPole-v1", "GridWorld-v0", "Lottery-v0"]
    arguments = dict(map(parse_env_argument, ["slip=0.2", r"layout=S.\n.G", "flag=FALSE"]))
    assert arguments == {"slip": 0.2, "layout": "S.\n.G", "flag": False}


def test_labels_are_the_same_in_every_process():
    contenders = [DQN, ("mean", {"learning_rate": lambda left: left}), "a2c:policy_kwargs=dict(net_arch=[8])"]
    experiment = plan(["gridworld:slip=0.1, goal_reward=5"], contenders, Options(steps=10))
    assert list(experiment.setups) == [
        ("GridWorld-v0:goal_reward=5,slip=0.1", label)
        for label in ("DQN", "mean:learning_rate=<lambda>", "a2c:policy_kwargs={'net_arch': [8]}")
    ]


@pytest.mark.parametrize("typed", ["100000", "100,000", "100_000", "100 000", "1e5", "1.0E+5", "100k", "0.1M", " 1e5 "])
def test_numbers_as_people_type_them(typed):
    assert whole_number(typed) == 100_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--seeds 0,1,2", "write --seeds 3"),
        ("--seeds 1,2", "not one number"),
        ("--seeds 0,100", "not one number"),
        ("--seeds 0-4", "write --seeds 3"),
        ("--steps 100.000", "ambiguous"),
        ("--steps 1.000.000", "ambiguous"),
        ("--steps 1,5", "not one number"),
        ("--steps 2.5", "not a whole number"),
        ("--steps 1e999999999", "not a whole number"),
    ],
)
def test_numbers_that_could_mean_something_else(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", *arguments.split()])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("CartPol-v1", "nearest is 'CartPole-v1'"),
        ("nowhere:Id-v0", "Cannot import 'nowhere'"),
        ("CartPole cartpole-v1", "twice"),
        ("CartPole Acrobot --threshold 5", "One threshold"),
        ("--algorithms baselin", "nearest is 'baseline'"),
        ("--algorithms dqn", "stable_baselines3:DQN"),
        ("--algorithms stable_baselines3:DQM", "nearest is 'DQN'"),
        ("--algorithms stable_baselines3:DQN:bufer_size=9", "nearest is 'buffer_size'"),
        ("--algorithms lab_envs:Stubborn:allways=1", "nearest is 'always'"),
        ("--algorithms pathlib:Path", "subclass of SB3's BaseAlgorithm"),
        ("GridWorld Pendulum --algorithms stable_baselines3:DQN", "DQN on Pendulum-v1"),
        ("CartPole --algorithms sb3_contrib:ARS:normalize=true", "takes a features_extractor_class"),
        ("Tour --algorithms mean:normalize=true", "normalize needs Box"),
        ("Battery-v0", "module:Battery-v0"),
        ("--algorithms a2c:learning_rat=1", "nearest is 'learning_rate'"),
        ("--algorithms a2c:gamma", "Cannot read"),
        ("--algorithms a2c:gamma=1,gamma=0", "each name once"),
        ("--algorithms natural:n_step=1", "nearest is 'n_steps'"),
        ("--algorithms reinforce:gae_lambda=1", "no critic"),
        ("--algorithms ppo:gamma=2", "gamma must be"),
        ("--algorithms a2c:open('x','w')", "Cannot read"),
        ("--algorithms a2c A2C", "twice"),
        ("--algorithms baseline:normalize=no", "normalize must be"),
        ("--algorithms baseline:device=gpu", "gpu"),
        ("--algorithms baseline:lr=1", "learning_rate"),
        ("--env-kwargs slipp=0.1", "nearest is 'slip'"),
        ("--env-kwargs slip=0.1,goal_reward=1", "one env argument or several"),
        ("--env-kwargs layout=S?G", "line 1, column 2"),
        ("FrozenLake-v1 --env-kwargs map_name=5x5", "5x5"),
        ("--wrapper TimeLimit", "module:TimeLimit"),
        ("--wrapper gymnasium.wrappers:TimeLimt", "nearest is 'TimeLimit'"),
        ("--wrapper gymnasium.wrappers:TimeLimit", "max_episode_steps"),
        ("--wrapper gymnasium.wrappers:NormalizeObservation", "normalize=True"),
        ("--wrapper builtins:str", "must return an env"),
        ("--score-range GridWorld 5 1", "the lower first"),
        ("--score-range CartPole 0 1", "nearest is 'GridWorld-v0'"),
        ("--seeds 0", "seeds must be"),
        ("--seeds 10001", "seeds must be"),
        ("--seeds 1 2 3", "write --seeds 3"),
        ("--steps 0", "steps must be"),
        ("--n-envs 0", "n_envs must be"),
        ("ale_py:ALE/Pong-v5 --batched --algorithms reinforce", "Leave out --batched"),
    ],
)
def test_bad_input_fails_in_one_line_before_any_training(arguments, message, capsys, tmp_path):
    if "ale_py" in arguments:
        pytest.importorskip("ale_py")
    assert main(["compare", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": [0, 1, 2]}, "seeds must be"),
        ({"algorithms": {"=1+1": "a2c"}}, "must start with a letter"),
        ({"algorithms": [object()]}, "An algorithm must be"),
        ({"env": [object()]}, "by its id"),
    ],
)
def test_bad_input_in_python(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(**arguments)


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "sb3_reinforce", "compare", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--algorithms" in result.stdout and " torch\n" not in result.stderr


def test_a_missing_extra_gives_the_install_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gymnasium.envs.box2d.lunar_lander", None)
    assert main(["compare", "LunarLander-v3"]) == 2
    assert 'pip install ".[box2d]"' in capsys.readouterr().err


def test_short_names_differ_and_are_safe_in_a_path():
    labels = ["a/b", "a_b", "A_b", "..", "学习", "sb3_contrib:TRPO", "x" * 90, "x" * 91]
    labels += [f"leave-one-out:learning_rate={rate},policy_kwargs={{'net_arch': [8]}}" for rate in (0.1, 0.01)]
    names = []
    for label in labels:
        names.append(short_name(label, names))
    assert len(set(names)) == len(set(map(slug, labels))) == len(labels)
    assert names[5] == "trpo" and names[-2:] == ["leave-one-lr0.1-na8", "leave-one-lr0.01-na8"]
    assert all(len(name) <= 22 and "/" not in name and name[0].isalnum() for name in names)
    assert doctest.testmod(short_names) == (0, 2)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_preset_builds(name):
    # Stand-ins with the same kind of actions, so that no optional extra is needed.
    stand_in = dict.fromkeys(["Hopper-v5", "Walker2d-v5", "PendulumNoVel-v1"], "Pendulum-v1")
    stand_in["LunarLander-v3"] = "Acrobot-v1"
    for env_id in models.preset_file(name).keys() - {"default", "atari"}:
        settings = models.combine(name, env_id, True, {})
        model = models.build(models.find_class(name), settings, EnvMaker(find_spec(stand_in.get(env_id, env_id))), 0)
        assert model.gamma == settings.get("gamma", 0.99)
        assert model.gae_lambda == 1 or name in ("a2c", "a2c-gae", "ppo")


def test_a_subclass_has_its_ancestors_presets():
    class Mine(PPO):
        pass

    assert models.preset(Mine, "CartPole-v1") == models.preset_file("ppo")["CartPole-v1"]
    assert models.preset(DQN, "CartPole-v1") == {}
    assert type(make_model("ppo", "CartPole-v1")) is PPO
