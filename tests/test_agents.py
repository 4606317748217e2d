"""The NumPy and torch paths, and the policies that users bring."""

from copy import deepcopy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_reinforce import Reinforce, ReinforceWithBaseline
from sb3_reinforce.agents import Agent, NumpyAgent, TorchAgent
from toys import IMAGE, SMALL, Batches, FirstChoice, Hook, Spaces, train_for, vec, weights

BOX = spaces.Box(-2, 2, (3,))
OBSERVATIONS = {
    "box": BOX,
    "matrix": spaces.Box(-1, 1, (2, 3), np.float64),
    "integers": spaces.Box(0, 5, (2,), np.int32),
    "discrete": spaces.Discrete(5),
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "multi_binary": spaces.MultiBinary([2, 2]),
    "dict": spaces.Dict(z=BOX, a=spaces.Discrete(3), m=spaces.MultiDiscrete([2, 2])),
    "image": IMAGE,
    "dict_image": spaces.Dict(image=IMAGE, box=BOX),
}
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "multi_discrete": spaces.MultiDiscrete([2, 4]),
    "multi_binary": spaces.MultiBinary(3),
    "matrix": spaces.Box(-1, 2, (2, 2), np.float64),
}


def policy_for(space):
    return "MultiInputPolicy" if isinstance(space, spaces.Dict) else "CnnPolicy" if space is IMAGE else "MlpPolicy"


@pytest.mark.parametrize("observation", OBSERVATIONS)
@pytest.mark.parametrize("action", ACTIONS)
def test_every_space(algorithm, observation, action):
    space = OBSERVATIONS[observation]
    three = vec(lambda: Spaces(space, ACTIONS[action]), 3)
    kwargs = {} if algorithm is Reinforce else {"n_value_steps": 1}
    env = Spaces(space, ACTIONS[action])
    model = algorithm(policy_for(space), env, n_steps=8, policy_kwargs=SMALL, seed=0, **kwargs)
    before = weights(model)
    assert not np.array_equal(weights(model.learn(8)), before)
    noise = np.random.default_rng(0).normal(0, 0.02, len(before))  # Adam's first step can leave two actions tied
    model.policy.load_from_vector(weights(model) + noise)
    model.save("model")
    loaded = algorithm.load("model", three)
    three.seed(0)
    for obs in env.reset(seed=5)[0], three.reset():
        ours, sb3s = loaded.predict(obs, deterministic=True)[0], model.policy.predict(obs, deterministic=True)[0]
        assert (ours.shape, ours.dtype) == (sb3s.shape, sb3s.dtype) and ours == pytest.approx(sb3s, abs=1e-5)
    assert len(loaded.learn(8).rollout_buffer) == 24


def assert_paths_agree(space, action_space, policy="MlpPolicy", **kwargs):
    """Whichever agent plays a batch, SB3's own `evaluate_actions` gives the same numbers for it."""
    for kind, hooked in (NumpyAgent, None), (TorchAgent, "action_net"), (Agent, ""):
        model = ReinforceWithBaseline(policy, vec(lambda: Spaces(space, action_space), 2), n_steps=48, seed=1, **kwargs)
        model.learn(1).policy.load_from_vector(
            weights(model) + np.random.default_rng(0).normal(0, 0.02, len(weights(model)))
        )
        if hooked is not None:
            model.policy.get_submodule(hooked).register_forward_hook(lambda *_: None)
        assert type(model.agent) is kind
        model.ent_coef = 0.3
        model.collect_rollouts(model.env, model._setup_learn(1)[1], batch := model.rollout_buffer)
        model.compute_gradient(batch)

        actions = th.tensor(batch.actions.ravel() if isinstance(action_space, spaces.Discrete) else batch.actions)
        values, log_prob, entropy = model.policy.evaluate_actions(obs_as_tensor(batch.observations, "cpu"), actions)
        loss = -(th.tensor(batch.advantages) * log_prob + 0.3 * entropy).sum() / batch.divisor
        assert batch.log_probs == pytest.approx(log_prob.detach().numpy(), abs=1e-4)
        assert batch.values == pytest.approx(values.detach().numpy().ravel(), abs=1e-4)
        parameters = list(model.policy.parameters())
        for parameter, expected in zip(parameters, th.autograd.grad(loss, parameters, allow_unused=True), strict=True):
            assert parameter.grad is None if expected is None else th.allclose(parameter.grad, expected, atol=1e-4)


@pytest.mark.parametrize("observation", [name for name in OBSERVATIONS if name != "dict_image"])
@pytest.mark.parametrize("action", ACTIONS)
def test_paths_agree_on_every_space(observation, action):
    policy = "MultiInputPolicy" if observation == "dict" else "MlpPolicy"
    assert_paths_agree(OBSERVATIONS[observation], ACTIONS[action], policy)


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU, nn.LeakyReLU, nn.ELU])
@pytest.mark.parametrize("net_arch", [[], [7], {"pi": [5, 6, 7], "vf": [3]}])
@pytest.mark.parametrize("variant", ["plain", "normalized", "discrete"])
def test_paths_agree_on_every_architecture(activation, net_arch, variant):
    policy_kwargs = {"activation_fn": activation, "net_arch": net_arch, "share_features_extractor": net_arch == [7]}
    space = spaces.Discrete(4) if variant == "discrete" else BOX
    normalize = variant == "normalized"
    assert_paths_agree(space, ACTIONS["matrix"], policy_kwargs=policy_kwargs, normalize_observations=normalize)


@pytest.mark.parametrize("action", ACTIONS)
def test_samples_follow_torchs_distribution(action):
    model = Reinforce("MlpPolicy", Spaces(BOX, ACTIONS[action]), seed=0, policy_kwargs={"log_std_init": -1})
    th.nn.init.normal_(model.policy.action_net.bias)
    obs = np.ones((20_000, 3), np.float32)
    sb3s = model.policy.predict(obs)[0]
    model.agent.begin_rollout(len(obs))
    for ours in model.predict(obs)[0], model.agent.for_env(model.agent.act(obs, np.arange(len(obs)))):
        assert ours.mean(axis=0) == pytest.approx(sb3s.mean(axis=0), abs=0.04)
        assert ours.std(axis=0) == pytest.approx(sb3s.std(axis=0), abs=0.04)


@pytest.mark.parametrize("how", ["in_place", "vector", "set_parameters", "new_parameter"])
def test_the_next_action_uses_new_weights(how):
    model = Reinforce("MlpPolicy", Spaces(BOX), n_steps=40, seed=0)
    model.predict(BOX.sample())
    donor = Reinforce("MlpPolicy", Spaces(BOX))
    donor.policy.action_net.bias.data[2] = 100

    def change(hook):
        if hook.n_calls != 10:
            return
        if how == "in_place":
            model.policy.action_net.bias.data[2] = 100
        elif how == "vector":
            model.policy.load_from_vector(weights(donor))
        elif how == "set_parameters":
            model.set_parameters(donor.get_parameters())
        else:
            model.policy.action_net.bias = donor.policy.action_net.bias

    model.learn(1, batches := Batches(change))
    assert set(batches["actions"][10:, 0]) == {2} != set(batches["actions"][:10, 0])
    assert model.predict(BOX.sample())[0] == 2


class Masked(ActorCriticPolicy):
    """Forbids action 0 in `forward` and `evaluate_actions` alone."""

    def masked(self, obs):
        pi, vf = self.mlp_extractor(self.extract_features(obs))
        return self.action_dist.proba_distribution(self.action_net(pi) + th.tensor([-1e8, 0, 0])), self.value_net(vf)

    def forward(self, obs, deterministic=False):
        distribution, values = self.masked(obs)
        return (actions := distribution.get_actions(deterministic)), values, distribution.log_prob(actions)

    def evaluate_actions(self, obs, actions):
        distribution, values = self.masked(obs)
        return values, distribution.log_prob(actions), distribution.entropy()


def test_overrides_are_honoured(algorithm):
    model = algorithm(Masked, Spaces(BOX), n_steps=60, ent_coef=0.1, seed=0)
    assert set(train_for(model, 120)["actions"].ravel()) == {1, 2}
    assert model.policy.action_net.bias[0] == 0 != model.policy.action_net.bias[1]


def test_a_custom_distribution_samples_for_itself(algorithm):
    class AlwaysLast(CategoricalDistribution):
        def sample(self):
            return th.full_like(super().sample(), 2)

    model = algorithm("MlpPolicy", Spaces(BOX), n_steps=20)
    model.policy.action_dist = AlwaysLast(3)
    assert set(train_for(model, 20)["actions"].ravel()) == {2}


def test_a_hook_added_later_is_honoured():
    model = Reinforce("MlpPolicy", Spaces(BOX), n_steps=20).learn(20)
    handle = model.policy.action_net.register_forward_hook(lambda _, __, out: out + th.tensor([0, 100, 0]))
    assert set(train_for(model, 20)["actions"].ravel()) == {1} and model.predict(BOX.sample())[0] == 1
    handle.remove()
    assert type(model.agent) is NumpyAgent


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(th.__version__ < "2.10", reason="torch 2.9 cannot compile in Python 3.14")
def test_a_compiled_policy():
    model = ReinforceWithBaseline("MlpPolicy", FirstChoice((1, 1), (0, 1)), 0.02, n_steps=8, seed=0)
    model.policy = th.compile(model.policy, backend="eager")
    assert train_for(model, 160)["actions"][-40:].mean() > 0.9


class Modal(FlattenExtractor):
    def __init__(self, space):
        super().__init__(space)
        self.layers = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.5))

    def forward(self, obs):
        return self.layers(obs)


@pytest.mark.parametrize("shared", [True, False])
def test_batch_norm_and_dropout(algorithm, shared):
    policy_kwargs = {"features_extractor_class": Modal, "share_features_extractor": shared}
    model, modes = algorithm("MlpPolicy", Spaces(BOX), n_steps=8, policy_kwargs=policy_kwargs), []
    model.learn(24, Hook(lambda _: modes.extend(module.training for module in model.policy.modules())))
    assert not any(modes)
    assert model.policy.pi_features_extractor.layers[0].num_batches_tracked == 3, (
        "once an update, and not by the critic"
    )
    if not shared:
        assert (model.policy.vf_features_extractor.layers[0].num_batches_tracked > 0) == (algorithm is not Reinforce)


def test_the_callers_policy_kwargs_are_not_changed(algorithm):
    given = {"features_extractor_kwargs": {"features_dim": 8}, "normalize_images": False}
    given |= {"optimizer_class": th.optim.AdamW, "optimizer_kwargs": {"eps": 1e-3}}
    kept = deepcopy(given)
    model = algorithm("CnnPolicy", Spaces(IMAGE), n_steps=4, policy_kwargs=given).learn(4)
    assert given == kept == model.policy_kwargs
    assert type(model.policy.optimizer) is th.optim.AdamW and model.policy.optimizer.defaults["eps"] == 1e-3


@pytest.mark.parametrize("algorithm", [Reinforce, ReinforceWithBaseline])
def test_the_optimizer_steps_once_an_update(algorithm):
    model, steps = algorithm("MlpPolicy", Spaces(BOX), n_steps=8, rms_prop_eps=1e-3), []
    model.policy.optimizer.register_step_post_hook(lambda *_: steps.append(1))
    assert model.learn(24)._n_updates == len(steps) == 3
    assert type(model.policy.optimizer) is th.optim.RMSprop and model.policy.optimizer.defaults["eps"] == 1e-3


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize(("frequency", "draws"), [(-1, 1), (2, 4)])
def test_gsde(algorithm, squash, frequency, draws):
    env, noises = vec(lambda: Spaces(BOX, spaces.Box(1, 3, (2,))), 2), set()
    kwargs = {"use_sde": True, "sde_sample_freq": frequency, "policy_kwargs": {"squash_output": squash}}
    model = algorithm("MlpPolicy", env, n_steps=8, ent_coef=0.01, **kwargs)
    before = model.policy.log_std.clone()
    model.learn(1, Hook(lambda _: noises.add(model.policy.action_dist.exploration_matrices.sum().item())))
    assert len(noises) == draws and not th.equal(model.policy.log_std, before)
    model.save("model")
    assert env.action_space.contains(algorithm.load("model").predict(BOX.sample())[0])


def test_no_false_alarm_from_seterr(algorithm):
    model = algorithm("MlpPolicy", Spaces(BOX), gamma=1e-200, discount_gradient=True, n_steps=8)
    model.policy.load_from_vector(weights(model) * 1e-25)
    with np.errstate(all="raise"):
        assert model.learn(16).predict(BOX.sample())[0] in range(3)


def test_predict_refuses_what_sb3_refuses():
    model = Reinforce("MlpPolicy", "CartPole-v1")
    for obs, message in [(np.zeros(3), "shape"), ((np.zeros(4), {}), "tuple"), (np.full(4, np.nan), "NaN")]:
        with pytest.raises(ValueError, match=message):
            model.predict(obs)
    with pytest.raises(RuntimeError):
        Reinforce("MlpPolicy", "FrozenLake-v1").predict(-1)
