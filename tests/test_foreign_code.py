"""Release 0.1.0 saved these models in Python 3.11, from a script with lambdas and classes of its own."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import sb3_reinforce
from sb3_reinforce import Reinforce, ReinforceWithBaseline
from sb3_reinforce.analysis import measure_estimator
from toys import probabilities

STORED = Path(__file__).parent / "stored" / "v1" / "own_code"
EXPECTED = json.loads((STORED / "expected.json").read_text())


class Halving(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.layer = th.nn.Linear(4, 4)

    def forward(self, observations):
        return self.layer(observations / 2)


class Tally:
    updates = 0

    def predict(self, batch):
        return self.updates

    def update(self, batch):
        self.updates += 1


@dataclass
class Lengths:
    seen: list[int] = field(default_factory=list)

    def predict(self, batch):
        return len(self.seen)

    def update(self, batch):
        self.seen.append(len(batch))


@pytest.fixture
def classes_in_script(monkeypatch):
    for kind in Halving, Tally, Lengths:
        monkeypatch.setattr(sys.modules["__main__"], kind.__name__, kind, raising=False)


def load(name, **kwargs):
    expected = EXPECTED[name]
    model = getattr(sb3_reinforce, expected["algorithm"]).load(STORED / name, gym.make("CartPole-v1"), **kwargs)
    assert probabilities(model, expected["observations"]) == pytest.approx(
        np.array(expected["probabilities"]), abs=1e-6
    )
    return model


@pytest.mark.parametrize(
    ("name", "lacks"),
    [
        ("schedules", "learning_rate=..., value_learning_rate=..."),
        ("natural_schedules", "target_kl=..., value_learning_rate=..."),
        ("baseline", "baseline=..."),
    ],
)
def test_a_model_acts_but_does_not_learn_without_its_code(name, lacks):
    model = load(name)
    model.save("again")
    for each in model, type(model).load("again", gym.make("CartPole-v1")):
        for job in (lambda model: model.learn(1)), measure_estimator:
            with pytest.raises(ValueError, match="another version of Python") as error:
                job(each)
            assert f"load(path, env, {lacks})" in str(error.value)


def test_schedules_are_given_again():
    load("schedules", learning_rate=lambda left: 0.3 * left).save("half")
    with pytest.raises(ValueError, match=r"env, value_learning_rate=...\)"):
        ReinforceWithBaseline.load("half", gym.make("CartPole-v1")).learn(1)
    model = ReinforceWithBaseline.load("half", gym.make("CartPole-v1"), custom_objects={"value_learning_rate": 0.2})
    assert (model.learn(1).policy.optimizer.param_groups[0]["lr"], model.value_learning_rate) == (0.3, 0.2)


@pytest.mark.parametrize("rate", ["learning_rate", "value_learning_rate"])
def test_either_name_gives_the_natural_critics_rate(rate):
    model = load("natural_schedules", target_kl=0.02, **{rate: 0.2}).learn(1)
    assert model.learning_rate == model.value_learning_rate == 0.2


def test_classes_come_from_the_script_and_objects_keep_their_state(classes_in_script):
    assert type(load("extractor").learn(1).policy.features_extractor) is Halving
    model = load("baseline")
    assert type(model.baseline) is Tally and model.baseline.updates == model._n_updates > 0
    assert model.learn(1).baseline.updates == model._n_updates


def test_a_dataclass_keeps_its_state_also_through_a_save_without_its_class(request):
    load("dataclass").save("again")
    request.getfixturevalue("classes_in_script")
    for model in load("dataclass"), Reinforce.load("again", gym.make("CartPole-v1")):
        assert sum(model.baseline.seen) == model.num_timesteps > 0
        assert len(model.learn(1).baseline.seen) == model._n_updates


def test_a_class_from_inside_a_function_is_not_the_scripts_of_that_name(classes_in_script):
    """The saved one is called Halving too, but divides by 5."""
    with pytest.raises(ValueError, match="policy_kwargs"):
        Reinforce.load(STORED / "local_class")


def test_a_class_that_acting_needs_is_asked_for():
    with pytest.raises(ValueError, match=r"Python 3\.11 .*custom_objects=\{'policy_kwargs': \.\.\.\}"):
        Reinforce.load(STORED / "extractor")
    settings = {"policy_kwargs": {"net_arch": [8], "features_extractor_class": Halving}}
    for how in settings, {"custom_objects": settings}:
        assert load("extractor", **how).learn(1).num_timesteps
