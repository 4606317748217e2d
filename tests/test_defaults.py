"""The defaults work whatever the env's units, and however its episodes end."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces, wrappers
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from sb3_reinforce import Reinforce, ReinforceWithBaseline
from sb3_reinforce.analysis import TrainingHistory
from sb3_reinforce.rollout.normalizer import Normalizer
from small_envs import EndlessShop, FirstChoice, Thermostat, Warehouse, WhichIsLarger
from toys import IMAGE, TABULAR, Batches, Hook, Scripted, Spaces, probabilities, train_for, values, vec, weights


def returns(algorithm, env, steps, policy="MlpPolicy"):
    algorithm(policy, env, seed=0).learn(steps, history := TrainingHistory())
    return np.array(history.returns)


def in_other_units(change):
    return wrappers.TransformObservation(WhichIsLarger(), change, spaces.Box(-np.inf, np.inf, (4,)))


def test_declared_bounds_change_nothing(critic_algorithm):
    curves = [returns(critic_algorithm, WhichIsLarger(high), 15_000) for high in (1, 100, np.inf)]
    assert curves[0][-100:].mean() >= 9 and np.array_equal(curves[0], curves[1]) and np.array_equal(*curves[1:])


@pytest.mark.parametrize("units", ["small", "large", "shifted", "dict"])
def test_the_units_of_observations_change_nothing(critic_algorithm, units):
    changes = {"small": lambda x: x * 1e-3, "large": lambda x: x * 1e3, "shifted": lambda x: x + 1000}
    if units == "dict":
        space = spaces.Dict(a=spaces.Box(0, 100, (1,)), b=spaces.Box(0, 1, (3,)))
        env = wrappers.TransformObservation(WhichIsLarger(), lambda x: {"a": x[:1] * 50, "b": x[1:]}, space)
        curve = returns(critic_algorithm, env, 6000, "MultiInputPolicy")
    else:
        curve = returns(critic_algorithm, in_other_units(changes[units]), 6000)
    plain = returns(critic_algorithm, WhichIsLarger(), 6000)
    assert np.array_equal(curve[:12], plain[:12]), "the first two batches are the same, action for action"
    assert curve[-200:].mean() == pytest.approx(plain[-200:].mean(), abs=0.3) and curve[-200:].mean() > 7


@pytest.mark.parametrize("use_sde", [False, True])
def test_the_units_of_actions_and_rewards_change_nothing(algorithm, use_sde):
    def actions(scale, shift, pay):
        box = spaces.Box(shift - 2 * scale, shift + 2 * scale, (1,))
        env = wrappers.TransformAction(
            gym.make("Pendulum-v1", max_episode_steps=20), lambda a: (a - shift) / scale, box
        )
        model = algorithm(
            "MlpPolicy", wrappers.TransformReward(env, lambda r: r * pay), n_episodes=4, use_sde=use_sde, seed=0
        )
        played = train_for(model, 240)["actions"]
        return (played - shift) / scale

    plain = actions(1, 0, 1)
    assert np.abs(actions(400, 900, 1e3) - plain).mean() < 0.05 * plain.std()


@pytest.mark.expensive
def test_a_thermostat_is_learned_and_held(critic_algorithm):
    means = np.convolve(returns(critic_algorithm, Thermostat(), 60_000), np.ones(50) / 50, "valid")
    assert means[-1] >= 50 and (np.maximum.accumulate(means) - means).max() < 20


def test_a_gaussian_starts_as_wide_as_its_box_unless_told(algorithm):
    model = algorithm("MlpPolicy", Warehouse())
    assert model.policy.log_std.exp().tolist() == pytest.approx([150, 450])
    assert model.predict(np.zeros(4), deterministic=True)[0].tolist() == [150, 450]
    assert not algorithm("MlpPolicy", Warehouse(), policy_kwargs={"log_std_init": 0}).policy.log_std.any()


def test_a_shop_that_never_closes(critic_algorithm):
    with pytest.warns(UserWarning, match="in pieces"):
        model = critic_algorithm("MlpPolicy", EndlessShop(), seed=0).learn(60_000)
    assert 1000 * model.rollout_buffer.rewards.mean() > 600


@pytest.mark.filterwarnings("ignore:An episode has not ended")
@pytest.mark.parametrize("n_envs", [1, 12])
def test_an_endless_episode_is_played_on_in_pieces(source, n_envs):
    env = source(vec(lambda: Scripted([1], terminates=False), n_envs))
    batches = train_for(ReinforceWithBaseline("MlpPolicy", env, policy_kwargs=TABULAR), 16_000)
    assert set(batches["episode_lengths"]) == {10_000 if n_envs == 1 else 1000, 128} and batches["truncated"].all()
    assert not batches["observations"][:, 1].any(), "no env is ever reset"
    last_steps = batches["observations"][batches["episode_lengths"].cumsum() - 1]
    assert np.array_equal(batches["final_observations"][:, 2], last_steps[:, 2] + 1)


@pytest.mark.filterwarnings("ignore:An episode has not ended")
@pytest.mark.expensive
def test_a_late_reward_reaches_an_update(algorithm, source):
    model = algorithm("MlpPolicy", source(vec(partial(FirstChoice, 12_000, 1, 1, late=True))), policy_kwargs=TABULAR)
    model.policy.action_net.bias.data[1] = 10
    batches = train_for(model, 24_000)
    assert batches["rewards"].sum() == 2 and batches["episode_lengths"][-1] == 12_000, "once seen to end, it is whole"


@pytest.mark.expensive
def test_each_env_counts_equally(critic_algorithm, source):
    env = source(DummyVecEnv([partial(FirstChoice, 2, 0, 1), partial(FirstChoice, 200, 1, 10)]))
    assert probabilities(critic_algorithm("MlpPolicy", env, seed=0).learn(), [[1]])[0, 1] > 0.9


@pytest.mark.parametrize("n_envs", [32, 256])
@pytest.mark.expensive
def test_many_ordinary_envs(critic_algorithm, n_envs):
    model = critic_algorithm("MlpPolicy", make_vec_env("CartPole-v1", n_envs), seed=0).learn()
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) >= 400 and model.num_timesteps < 105_000


def test_too_many_batched_envs_for_the_budget():
    with pytest.warns(UserWarning, match=r"only 1 update.*Give it [12]\d,\d{3},\d{3} steps"):
        ReinforceWithBaseline("MlpPolicy", gym.make_vec("CartPole-v1", 4096), policy_kwargs=TABULAR, seed=0).learn()


def test_a_batch_in_lockstep_is_bounded_in_bytes(monkeypatch):
    class Geometric(Scripted):
        def step(self, action):
            return self.observe(), 1.0, self.np_random.random() < 0.01, False, {}

    monkeypatch.setattr("sb3_reinforce.defaults.BATCH_BYTES", 500 * 4 * 12)  # 500 steps of four stacked frames
    batches, env = Batches(lambda hook: hook.num_timesteps < 50_000), VecFrameStack(vec(lambda: Geometric([1]), 16), 4)
    Reinforce("MlpPolicy", env, policy_kwargs=TABULAR, seed=0).learn(10**7, batches)
    assert np.mean([len(lengths) for lengths in batches.seen["episode_lengths"]]) < 1.5 * 16


def test_the_bonus_follows_the_advantages_and_ends(algorithm):
    def coefficients(pay, **kwargs):
        env, seen = wrappers.TransformReward(WhichIsLarger(), lambda r: r * pay), []
        model = algorithm("MlpPolicy", env, n_steps=200, seed=0, **kwargs)
        model.learn(4000, Hook(rollout_end=lambda _: seen.append(model.logger.name_to_value["train/ent_coef"])))
        return np.array(seen[1:])

    plain = coefficients(1)
    assert plain[:8].any() == (algorithm is not Reinforce) and not plain[8:].any()
    assert coefficients(1024)[:4] == pytest.approx(1024 * plain[:4], rel=0.05)
    assert set(coefficients(1024, ent_coef=0.25)) == {0.25} and not coefficients(1, ent_coef=0).any()


@pytest.mark.parametrize("how", ["state_dict", "cloned"])
def test_weights_from_elsewhere_keep_their_meaning(algorithm, how):
    far = [[1000, 1001, 1002, 999]]
    model = algorithm("MlpPolicy", env := in_other_units(lambda x: x + 1000), n_steps=20, target_kl=1e-9)
    if how == "state_dict":
        other = A2C("MlpPolicy", env).learn(50)
        model.policy.load_state_dict(other.policy.state_dict())
        assert values(model, far) == pytest.approx(values(other, far))
    else:
        th.nn.init.normal_(model.policy.action_net.weight, std=0.1)
    before = probabilities(model, far)
    assert probabilities(model.learn(60), far) == pytest.approx(before, abs=1e-3)
    assert not model.policy.features_extractor.count


@pytest.mark.parametrize(
    ("policy", "kwargs"),
    [
        ("MlpPolicy", {}),
        ("MlpPolicy", {"net_arch": []}),
        ("MlpPolicy", {"share_features_extractor": False}),
        ("MlpLstmPolicy", {}),
        ("MlpLstmPolicy", {"shared_lstm": True, "enable_critic_lstm": False}),
        ("MlpLstmPolicy", {"enable_critic_lstm": False}),
    ],
)
def test_a_new_mean_leaves_a_gaussian_policy_and_the_critic_as_they_are(policy, kwargs, monkeypatch):
    model = ReinforceWithBaseline(policy, Warehouse(), policy_kwargs=kwargs, seed=0)
    batch, extractor = model.learn(300).rollout_buffer, model.policy.features_extractor

    @th.no_grad()
    def answers():
        return th.cat([model.agent.evaluate(batch, slice(None)).log_prob, model.agent.values(batch, slice(None))])

    before, mean, std = answers(), extractor.mean.clone(), extractor.std.clone()

    monkeypatch.setattr(Normalizer, "update", lambda self, _: self.mean.add_(self.std))
    model.update_statistics(batch)
    assert th.equal(extractor.mean, mean + std) and answers().numpy() == pytest.approx(before.numpy(), rel=1e-4)


def test_only_measurements_are_scaled():
    space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(50, 60, (2,)), c=IMAGE, d=spaces.Box(-1e-3, 0, (1,)))
    model = Reinforce("MultiInputPolicy", Spaces(space), n_steps=200, seed=0).learn(1)
    tensor = model.policy.obs_to_tensor(model.rollout_buffer.observations)[0]
    features = model.policy.extract_features(tensor).detach()
    assert set(features[:, :3].flatten().tolist()) == {0, 1} and features[:, 5:-1].min() == 0
    assert features[:, [3, 4, -1]].mean(0).abs().max() < 0.01 and features[:, [3, 4, -1]].std(0).min() > 0.98
    assert not hasattr(
        Reinforce("MlpPolicy", Warehouse(), normalize_observations=False).policy.features_extractor, "mean"
    )


def test_the_statistics_travel_with_the_policy():
    model = ReinforceWithBaseline("MlpPolicy", in_other_units(lambda x: x + 1000), seed=0).learn(2000)
    observations = np.float32([[1000.9, 1000.1, 1000, 1000], [1e6, 0, 0, 0]])
    model.policy.save("policy.pth")
    traced = th.export.export(model.policy.features_extractor, (th.zeros(2, 4),)).module()
    assert th.equal(traced(th.tensor(observations)), model.policy.features_extractor(th.tensor(observations)))
    model.policy, expected = type(model.policy).load("policy.pth"), probabilities(model, observations)
    assert np.array_equal(probabilities(model, observations), expected)


@pytest.mark.parametrize(("bound", "kwargs"), [(np.finfo("f").max, {}), (1e4, {"log_std_init": 0})])
def test_a_box_that_says_nothing_of_the_actions_size(algorithm, bound, kwargs):
    class Half(Scripted):
        action_space = spaces.Box(-bound, bound, (1,))

        def step(self, action):
            return self.observe() * 0, -float((action[0] - 0.5) ** 2), True, False, {}

    model = algorithm("MlpPolicy", Half([0]), n_episodes=32, policy_kwargs=kwargs, seed=0)
    assert train_for(model, 32 * 60)["actions"][-200:].mean() == pytest.approx(0.5, abs=0.3)


def test_a_loaded_model_remembers_that_its_env_is_endless():
    with pytest.warns(UserWarning, match="in pieces"):
        ReinforceWithBaseline("MlpPolicy", EndlessShop()).learn(1).save("model")
    assert ReinforceWithBaseline.load("model", EndlessShop()).learn(500).num_timesteps == 512


@pytest.mark.filterwarnings("ignore:An episode has not ended")
def test_an_episode_that_ends_replaces_its_pieces_in_the_log():
    model = Reinforce("MlpPolicy", make_vec_env(lambda: Scripted([1] * 1100), 10), n_episodes=10).learn(11_000)
    assert [episode["r"] for episode in model.ep_info_buffer] == [1100] * 10


@pytest.mark.parametrize("when", [5, 700])
def test_one_wild_reading_does_not_blind_the_policy(when):
    counter = itertools.count()
    env = in_other_units(lambda x: x * 0 if next(counter) == when else x + 1e5)
    extractor = ReinforceWithBaseline("MlpPolicy", env, seed=0).learn(1000).policy.features_extractor
    assert extractor.std.tolist() == pytest.approx([12**-0.5] * 4, rel=0.1)


def test_a_feature_that_is_rarely_on_still_counts():
    counter = itertools.count()
    env = in_other_units(lambda x: x * 0 + (next(counter) == 5))
    model = Reinforce("MlpPolicy", env, n_steps=100).learn(1)
    assert model.policy.features_extractor.std.tolist() == pytest.approx([(0.01 * 0.99) ** 0.5] * 4)


def test_an_offset_that_float32_cannot_hold_warns():
    with pytest.warns(UserWarning, match=r"around 1\.7e\+09.*Subtract the offset"):
        Reinforce("MlpPolicy", Spaces(spaces.Box(1.7e9, 1.7e9 + 10, (2,), float))).learn(1)


@pytest.mark.parametrize(
    ("low", "high", "mean", "std"), [(2e6, 6e6, 4e6, 2e6), (0, 6e6, 3e6, 3e6), (-1e6, 1e6, 0, 1), (0, 1e9, 0, 1)]
)
def test_a_wide_box_is_meant_unless_it_stands_for_infinity(low, high, mean, std):
    model = Reinforce("MlpPolicy", Spaces(spaces.Box(0, 1, (1,)), spaces.Box(low, high, (1,))))
    assert [model.policy.action_net.bias.item(), model.policy.log_std.exp().item()] == pytest.approx([mean, std], 1e-5)


def test_tiny_returns_are_logged_whole():
    model = Reinforce("MlpPolicy", wrappers.TransformReward(Scripted([1, 2]), lambda r: r * 1e-8)).learn(1)
    assert model.ep_info_buffer[-1]["r"] == pytest.approx(3e-8, rel=1e-5, abs=0)


def test_a_frozen_first_layer_freezes_the_statistics():
    model = ReinforceWithBaseline("MlpPolicy", WhichIsLarger(), seed=0).learn(100)
    mean = model.policy.features_extractor.mean
    first = mean.clone()
    model.learn(100).policy.mlp_extractor.policy_net.requires_grad_(False)
    second = mean.clone()
    model.learn(100)
    assert not th.equal(first, second) and th.equal(second, mean)


def test_a_last_layer_that_is_frozen_at_zero_is_refused():
    model = Reinforce("MlpPolicy", WhichIsLarger())
    model.policy.action_net.requires_grad_(False)
    with pytest.raises(ValueError, match="frozen while it is still zero"):
        model.learn(1)


def test_hidden_layers_of_ones_own_beside_the_statistics():
    model = Reinforce("MlpPolicy", Warehouse(), n_episodes=1)
    model.policy.mlp_extractor.policy_net = th.nn.Bilinear(4, 4, 64)
    model.policy.mlp_extractor.policy_net.register_forward_pre_hook(lambda _, inputs: inputs * 2)
    assert model.learn(104).policy.features_extractor.count == 104


def test_a_policy_class_keeps_its_own_extractor():
    class Doubling(FlattenExtractor):
        def forward(self, observations):
            return 2 * observations

    class Own(ActorCriticPolicy):
        def __init__(self, *args, features_extractor_class=Doubling, **kwargs):
            super().__init__(*args, features_extractor_class=features_extractor_class, **kwargs)

    with pytest.raises(ValueError, match="default features extractor"):
        Reinforce(Own, WhichIsLarger(), normalize_observations=True)


def test_the_critic_is_not_fitted_to_features_on_the_old_scale():
    env = Spaces(spaces.Dict(image=IMAGE, number=spaces.Box(0, 9, (2,))))
    model, kept = ReinforceWithBaseline("MultiInputPolicy", env, n_steps=8), []
    model.update_baseline = lambda batch: kept.append(batch.features)
    model.learn(1, Hook(rollout_end=lambda _: kept.append(model.rollout_buffer.features)))
    assert kept[0] is not None and kept[1] is None


def test_the_bonus_does_not_depend_on_the_logger():
    class Dumping(ReinforceWithBaseline):
        def update_baseline(self, batch):
            super().update_baseline(batch)
            self.logger.dump()

    models = [each("MlpPolicy", "CartPole-v1", seed=0).learn(3000) for each in (ReinforceWithBaseline, Dumping)]
    assert np.array_equal(*map(weights, models))


@pytest.mark.parametrize(
    ("env", "settings", "rate"),
    [
        ("CartPole-v1", {}, 1e-3),
        ("CartPole-v1", {"normalize_observations": False}, 1.5e-3),
        ("FrozenLake-v1", {}, 1.5e-3),
    ],
)
def test_a_larger_first_layer_gets_a_lower_rate(env, settings, rate):
    assert Reinforce("MlpPolicy", env, **settings).policy.optimizer.param_groups[0]["lr"] == pytest.approx(rate)
