import io
import json
import pickle
from copy import copy, deepcopy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy

import sb3_reinforce
from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline
from toys import InStep, probabilities, train_for, values, weights

STORED = Path(__file__).parent / "stored" / "v1"


class Tally:
    updates = 0

    def predict(self, batch):
        return self.updates

    def update(self, batch):
        self.updates += 1


@pytest.mark.parametrize(
    ("algorithm", "kwargs"),
    [
        (Reinforce, {"baseline": "mean"}),
        (Reinforce, {"baseline": Tally()}),
        (ReinforceWithBaseline, {"normalize_observations": True}),
        (NaturalReinforce, {"target_kl": lambda left: 0.01 * left}),
    ],
)
def test_a_loaded_model_goes_on_as_the_original_does(algorithm, kwargs):
    model = algorithm("MlpPolicy", "CartPole-v1", n_steps=50, seed=0, **kwargs).learn(300)
    model.save(file := io.BytesIO())
    loaded = algorithm.load(file, gym.make("CartPole-v1"))
    assert len(loaded.rollout_buffer) == 0
    for each in model, loaded:
        each.set_random_seed(5)
        each.learn(300)
    assert np.array_equal(weights(loaded), weights(model))


@pytest.mark.parametrize("clone", [deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent(algorithm, clone):
    model = algorithm("MlpPolicy", "GridWorld-v0", n_steps=20, seed=0).learn(40)
    before, twin = weights(model), clone(model)
    twin.learn(40)
    assert np.array_equal(weights(model), before) and not np.array_equal(weights(twin), before)
    assert twin.get_env().envs[0].total_steps == model.get_env().envs[0].total_steps + twin.num_timesteps


def test_loading_with_other_settings(algorithm):
    model = algorithm("MlpPolicy", "CartPole-v1", n_episodes=2, seed=0).learn(50)
    model.save("folder/model")
    bare = algorithm.load("folder/model.zip", custom_objects={"learning_rate": 0.0, "lr_schedule": lambda _: 0.0})
    assert np.array_equal(weights(bare), weights(model))
    with pytest.raises(ValueError, match="no env"):
        bare.learn(1)
    wider = algorithm.load("folder/model", make_vec_env("CartPole-v1", 4), n_steps=5, gamma=0.0)
    assert (wider.learn(1).rollout_buffer.returns == 1).all()
    with pytest.raises(ValueError, match="n_episodes"):
        algorithm.load("folder/model", InStep(make_vec_env("CartPole-v1", 4))).learn(1)
    with pytest.raises(ValueError, match="gamma"):
        algorithm.load("folder/model", gamma=2)
    with pytest.raises(TypeError, match="did you mean 'gamma'"):
        algorithm.load("folder/model", gama=0.5)


def test_resuming_draws_new_random_numbers():
    model = Reinforce("MlpPolicy", "CartPole-v1", learning_rate=0, seed=0)
    first = train_for(model, 100)
    model.save("model")
    resumed, again = (
        train_for(Reinforce.load("model", gym.make("CartPole-v1")), 100, reset_num_timesteps=False) for _ in range(2)
    )
    for name, rows in ("actions", 60), ("observations", 1):
        assert np.array_equal(resumed[name], again[name]) and not np.array_equal(
            resumed[name][:rows], first[name][:rows]
        )


def test_a_crash_while_saving_keeps_the_previous_file(tmp_path, monkeypatch):
    model = Reinforce("MlpPolicy", "CartPole-v1")
    model.save("saves/model")
    before = Path("saves/model.zip").read_bytes()
    monkeypatch.setattr(th, "save", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.learn(1).save("saves/model")
    assert [path.read_bytes() for path in Path("saves").iterdir()] == [before]


def test_wrong_files(algorithm):
    A2C("MlpPolicy", "CartPole-v1").save("a2c")
    (ReinforceWithBaseline if algorithm is Reinforce else Reinforce)("MlpPolicy", "CartPole-v1").save("sibling")
    model = algorithm("MlpPolicy", "CartPole-v1")
    model.format_version += 1
    model.save("future")
    Path("cut.zip").write_bytes(Path("future.zip").read_bytes()[:5000])
    for name, message in {
        "a2c": "A2C",
        "sibling": r"use Reinforce\w*.load",
        "future": "Upgrade",
        "cut": "trunc",
    }.items():
        with pytest.raises(ValueError, match=message):
            algorithm.load(name)


def test_format_1_opens(algorithm):
    """These files stand for users' models. Never write them again: add files for a new format beside them."""
    expected = json.loads((STORED / "gridworld.json").read_text())[algorithm.__name__]
    model = algorithm.load(STORED / f"{algorithm.__name__}.zip", gym.make("GridWorld-v0"))
    cells = [[0, 0], [2, 1]]
    assert probabilities(model, cells) == pytest.approx(np.array(expected["probabilities"]), abs=1e-5)
    assert values(model, cells) == pytest.approx(expected["values"], abs=1e-4)
    assert model.num_timesteps == expected["num_timesteps"]
    if algorithm is Reinforce:
        assert model.policy.optimizer.state and model._baseline.sums[0] == pytest.approx(expected["state"])
    else:
        assert model.critic.optimizer.state and model.critic.scale == pytest.approx(expected["state"])
    assert model.learn(50, reset_num_timesteps=False).num_timesteps > expected["num_timesteps"]


def test_what_load_can_and_cannot_change():
    Reinforce("MlpPolicy", "CartPole-v1", baseline="leave_one_out").learn(1).save("model")
    assert len(Reinforce.load("model", make_vec_env("CartPole-v1", 12)).learn(1).rollout_buffer.truncated) == 12
    assert Reinforce.load("model", custom_objects={"baseline": None}, use_rms_prop=False).baseline is None
    for name, value in ("use_rms_prop", True), ("normalize_observations", False):
        with pytest.raises(ValueError, match=name):
            Reinforce.load("model", **{name: value})


def test_starting_from_a2cs_weights(algorithm):
    (a2c := A2C("MlpPolicy", "CartPole-v1").learn(10)).save("a2c")
    model = algorithm("MlpPolicy", "CartPole-v1")
    with pytest.warns(UserWarning, match="left out"):
        model.set_parameters("a2c", exact_match=False)
    assert np.array_equal(weights(model), weights(a2c)) and model.learn(1)._n_updates == 1


EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_acts_as_it_did(name):
    expected = EXPECTED[name]
    algorithm, observations = getattr(sb3_reinforce, expected["algorithm"]), np.array(expected["observations"])
    model = algorithm.load(STORED / f"{name}.zip", gym.make(expected["env"]))
    for _ in range(2):
        pi = model.policy.get_distribution(model.policy.obs_to_tensor(observations)[0]).distribution
        policy = pi.probs if hasattr(pi, "probs") else th.cat([pi.mean, pi.stddev], 1)
        assert policy.detach().numpy() == pytest.approx(np.array(expected["policy"]), abs=1e-5)
        assert values(model, observations) == pytest.approx(expected["values"], abs=1e-4)
        assert model.predict(observations, deterministic=True)[0] == pytest.approx(
            np.array(expected["actions"]), abs=1e-5
        )
        model.save("again")
        model = algorithm.load("again", gym.make(expected["env"]))
    assert model.learn(50, reset_num_timesteps=False).num_timesteps > expected["num_timesteps"]


STORED_2 = STORED.with_name("v2")
EXPECTED_2 = json.loads((STORED_2 / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED_2)
def test_format_2_acts_as_it_did(name):
    """The file holds an episode's first steps, and what release 0.2.0 made of them."""
    expected = EXPECTED_2[name]
    model = getattr(sb3_reinforce, expected["algorithm"]).load(STORED_2 / name, gym.make(expected["env"]))
    batch, seen, masks = copy(model.rollout_buffer), expected["observations"], expected["action_masks"]
    batch.observations = {key: np.array(x) for key, x in seen.items()} if isinstance(seen, dict) else np.array(seen)
    batch.actions, batch.action_masks = np.array(expected["actions"]), None if masks is None else np.array(masks)
    batch.rewards = batch.timesteps = np.arange(len(batch.actions))
    assert model.agent.evaluate(batch, slice(None)).log_prob.tolist() == pytest.approx(expected["log_probs"], abs=1e-4)
    assert model.agent.values(batch, slice(None)).tolist() == pytest.approx(expected["values"], rel=1e-4, abs=1e-4)
    assert (model.num_timesteps, model.uses_masks) == (expected["num_timesteps"], masks is not None)
    assert model.learn(50, reset_num_timesteps=False).num_timesteps > expected["num_timesteps"]


def test_format_1_models_from_a_comparison_open():
    (path, _) = sorted(STORED.glob("comparison/models/a2c*.zip"))
    assert A2C.load(path).policy.features_extractor.count > 500


@pytest.mark.parametrize("trained", [False, True])
def test_numpy_numbers_in_the_arguments(algorithm, trained):
    kwargs = {"net_arch": [np.int64(80)], "optimizer_kwargs": {"eps": np.float32(1e-6)}}
    model = algorithm("MlpPolicy", gym.make_vec("CartPole-v1", np.int64(2)), policy_kwargs=kwargs, n_steps=np.int32(9))
    model.learn(int(trained)).save("model")
    assert np.array_equal(weights(algorithm.load("model")), weights(model))
    model.set_parameters("model")


@pytest.mark.parametrize("kind", ["plain", "gsde", "hooked"])
def test_a_policy_can_be_copied_at_any_time(algorithm, kind):
    class Own(ActorCriticPolicy):
        def forward(self, *args):
            return super().forward(*args)

    model = algorithm(Own if kind == "hooked" else "MlpPolicy", "Pendulum-v1", use_sde=kind == "gsde", n_episodes=1)
    copies = [deepcopy(model.policy), deepcopy(model.learn(1).policy)]
    model.save("model")
    copies.append(deepcopy(algorithm.load("model").policy))
    assert [np.array_equal(each.parameters_to_vector(), weights(model)) for each in copies] == [False, True, True]


def test_parameters_are_tensors_except_for_optimizers(algorithm):
    model, other = (algorithm("MlpPolicy", "CartPole-v1", n_steps=20, seed=seed) for seed in (0, 1))
    parameters = model.learn(40).get_parameters()
    assert all(th.is_tensor(x) for name, state in parameters.items() if "optimizer" not in name for x in state.values())
    other.set_parameters(deepcopy(parameters))
    for name, state in other.get_parameters().items():
        th.testing.assert_close(state.get("state", state), parameters[name].get("state", parameters[name]))


@pytest.mark.parametrize("how", [{"custom_objects": {"learning_rate": 0.0}}, {"learning_rate": 0.0}])
def test_the_natural_critics_rate_can_be_set_on_loading(how):
    NaturalReinforce("MlpPolicy", "CartPole-v1", n_steps=20).learn(1).save("model")
    model = NaturalReinforce.load("model", gym.make("CartPole-v1"), **how)
    before = model.policy.value_net.weight.clone()
    assert before.any() and th.equal(model.learn(1).policy.value_net.weight, before)


def test_format_1_goes_on_with_steps_of_the_same_size():
    model = ReinforceWithBaseline.load(STORED / "normalized.zip", gym.make("Pendulum-v1"), learning_rate=1e-3)
    model.policy.optimizer.state.clear()  # a first step of Adam's moves each weight by the rate
    before = weights(model)
    moved = (weights(model.learn(1, reset_num_timesteps=False)) - before)[0]  # log_std comes first
    assert abs(moved) == pytest.approx(1e-3, rel=0.01)
