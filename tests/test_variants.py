"""Subclasses that replace the public hooks, and policies that SB3 does not ship."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline
from sb3_reinforce.analysis import exact_return, measure_estimator
from sb3_reinforce.experiments.models import setting_names
from sb3_reinforce.fisher import Fisher
from toys import IMAGE, TABULAR, FirstChoice, Fork, Spaces, probabilities, vec

BOX = spaces.Box(-1, 1, (4,))


class WholeReturn(Reinforce):
    def __init__(self, label, *args, **kwargs):  # a constructor that `load` could not call
        super().__init__(*args, **kwargs)

    def compute_returns(self, batch):
        return np.repeat(super().compute_returns(batch)[batch.episode_starts], batch.episode_lengths)


class OnlyGains(Reinforce):
    def compute_loss(self, pi, advantages, divisor):
        return super().compute_loss(pi, (advantages - 2).clamp(min=0), divisor)


def test_measure_estimator_judges_subclasses():
    settings = {"gamma": 1, "n_episodes": 12, "policy_kwargs": TABULAR, "seed": 0}
    plain, whole, biased = (
        measure_estimator(make("MlpPolicy", vec(Fork), **settings), 400)
        for make in (Reinforce, lambda *args, **kwargs: WholeReturn("whole", *args, **kwargs), OnlyGains)
    )
    assert whole.looks_unbiased and whole.variance > 1.1 * plain.variance and not biased.looks_unbiased


def test_the_variance_alone_on_an_env_with_no_table():
    # One step that pays 3 or 0 under a uniform policy. Each of four weights gets ±1.5 or 0, so a variance of 0.75².
    model = Reinforce("MlpPolicy", FirstChoice((1, 1), (0, 3)), n_episodes=1, policy_kwargs=TABULAR, seed=0)
    report = measure_estimator(model, 1000)
    assert report.variance == pytest.approx(4 * 0.75**2, rel=0.02) and repr(report).startswith("variance")
    with pytest.raises(ValueError, match="only the variance"):
        _ = report.bias
    models = [Reinforce("MlpPolicy", "CartPole-v1", baseline=x, n_episodes=4, seed=0) for x in (None, "mean")]
    plain, with_mean = (measure_estimator(model, 100).variance for model in models)
    assert with_mean < plain


def test_ones_own_baseline_gets_the_guards_that_it_asks_for(algorithm):
    class Others:
        needs_other_episodes = True
        predict, update = staticmethod(lambda batch: 0.0), staticmethod(lambda batch: None)

    with pytest.raises(ValueError, match="other episodes"):
        algorithm("MlpPolicy", "CartPole-v1", baseline=Others(), n_steps=50)
    assert len(algorithm("MlpPolicy", "CartPole-v1", baseline=Others()).learn(1).rollout_buffer.truncated) == 8


def test_another_baseline_takes_the_critics_place(critic_algorithm):
    critic_algorithm("MlpPolicy", "GridWorld-v0", baseline="mean", seed=0).learn(20_000).save("model")
    model = critic_algorithm.load("model", gym.make("GridWorld-v0"))
    assert exact_return(model, deterministic=True) == 8 and not model.learn(1).policy.value_net.weight.any()
    with pytest.raises(ValueError, match="no effect unless"):
        critic_algorithm("MlpPolicy", "GridWorld-v0", baseline=None, gae_lambda=0.9)


class Permuting(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4 * 3 * 3)
        self.convolution = nn.Conv2d(2, 4, 3)

    def forward(self, observations):
        return self.convolution(observations.permute(0, 3, 1, 2)).flatten(1)


def test_fused_adam_takes_plain_adams_step_under_a_permuting_extractor():
    class Unfused(ReinforceWithBaseline):
        def make_value_optimizer(self, groups):
            return th.optim.Adam(groups)

    kwargs = {"features_extractor_class": Permuting, "share_features_extractor": False}
    plain = {"optimizer_kwargs": {"eps": 1e-10}}
    changes = []
    for algorithm, extra in (ReinforceWithBaseline, {}), (Unfused, plain):
        model = algorithm(
            "MlpPolicy", Spaces(spaces.Box(-1, 1, (5, 5, 2))), n_steps=32, policy_kwargs=kwargs | extra, seed=0
        )
        before = deepcopy(model.policy.state_dict())
        changes.append(
            [
                (x - before[name]).flatten()
                for name, x in model.learn(1).policy.state_dict().items()
                if "convolution.weight" in name
            ]
        )
    for fused, unfused in zip(*changes, strict=True):
        assert th.cosine_similarity(fused, unfused, 0) > 0.999


class Own(ActorCriticPolicy):
    def forward(self, *args):
        return super().forward(*args)


@pytest.mark.parametrize("policy", ["MlpPolicy", Own])
def test_kl_stays_finite_for_a_certain_binary_action(algorithm, policy):
    model = algorithm(policy, Spaces(BOX, spaces.MultiBinary(2)), target_kl=0.01, n_steps=64, seed=0)
    model.policy.action_net.bias.data[0] = 16.635  # where float32's sigmoid turns to 1
    for _ in range(5):
        before = model.policy.action_net.bias[1].item()
        assert 0 < model.learn(1).logger.name_to_value["train/approx_kl"] <= 0.01
        assert model.policy.action_net.bias[1] != before


class Attention(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 16)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.embed = nn.Linear(1, 8)

    def forward(self, observations):
        return self.layer(self.embed(observations[:, :, None])).flatten(1)


def test_the_natural_step_through_fused_attention():
    kwargs = {"features_extractor_class": Attention}
    model = NaturalReinforce("MlpPolicy", FirstChoice((1, 1), (0, 1)), n_steps=32, policy_kwargs=kwargs, seed=0)
    assert probabilities(model.learn(32 * 12), [0])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("space", "action_space", "policy"),
    [
        (BOX, spaces.Discrete(3), "MlpPolicy"),
        (BOX, spaces.MultiDiscrete([2, 4]), "MlpPolicy"),
        (BOX, spaces.MultiBinary(2), "MlpPolicy"),
        (BOX, spaces.Box(-1, 1, (2,)), "MlpPolicy"),
        (BOX, spaces.Discrete(3), Own),
        (IMAGE, spaces.Discrete(3), "CnnPolicy"),
    ],
)
def test_fisher_products_against_the_hessian_of_kl(space, action_space, policy):
    model = NaturalReinforce(policy, Spaces(space, action_space), n_steps=32, seed=0).learn(128)
    batch, parameters = model.rollout_buffer, [p for p in model.policy.parameters() if p.grad is not None]
    observations = th.tensor(batch.observations)
    with th.no_grad():
        fixed = deepcopy(model.policy.get_distribution(observations))
    kl = kl_divergence(fixed, model.policy.get_distribution(observations)).sum() / len(batch)
    slope = th.cat([x.flatten() for x in th.autograd.grad(kl, parameters, create_graph=True)])
    fisher = Fisher(model.agent, batch, units={})
    for vector in fisher.gradient(), np.random.default_rng(0).normal(size=len(slope)).astype(np.float32):
        exact = th.cat(
            [x.flatten() for x in th.autograd.grad(slope @ th.tensor(vector), parameters, retain_graph=True)]
        )
        assert np.linalg.norm(fisher.times(vector) - exact.numpy()) < 0.02 * exact.norm()


def test_no_float64_tensor_is_made_outside_the_cpu(algorithm):
    """Apple's MPS has none. The meta device stands in for it, so this checks how arrays become tensors."""
    agent = algorithm("MlpPolicy", Spaces(spaces.Box(-1, 1, (2,), np.float64))).agent
    agent.device = th.device("meta")
    tensors = (
        agent.tensor(np.zeros(2)),
        agent.on_device(np.zeros((1, 2))),
        agent.on_device({"a": np.zeros((1, 2))})["a"],
    )
    assert {(tensor.dtype, tensor.device.type) for tensor in tensors} == {(th.float32, "meta")}


def test_measuring_leaves_vec_normalize_as_it_was():
    model = Reinforce("MlpPolicy", env := VecNormalize(make_vec_env("GridWorld-v0")), n_episodes=2, seed=0).learn(100)
    count = env.obs_rms.count
    measure_estimator(model, n_batches=5, warmup=1)
    assert env.obs_rms.count == count and env.training


def test_a_critic_model_loads_with_another_baseline(critic_algorithm):
    critic_algorithm("MlpPolicy", "CartPole-v1", gae_lambda=0.9).save("model")
    batch = critic_algorithm.load("model", gym.make("CartPole-v1"), baseline="leave_one_out").learn(1).rollout_buffer
    assert batch.advantages[batch.episode_starts].sum() == pytest.approx(0, abs=1e-6) and batch.values.any()


def test_settings_that_would_fail_later_or_do_nothing_are_refused_at_once():
    with pytest.raises(ValueError, match="multiple of 4"):
        Reinforce("MlpPolicy", gym.make_vec("GridWorld-v0", 4), baseline="greedy", n_episodes=6)
    with pytest.raises(ValueError, match="only for its critic"):
        NaturalReinforce("MlpPolicy", "CartPole-v1", baseline="mean", use_rms_prop=True)
    with pytest.raises(ValueError, match="step size is target_kl"):
        NaturalReinforce("MlpPolicy", "CartPole-v1", 0.01, baseline="mean")


@pytest.mark.parametrize(
    ("hook", "wrong"),
    [
        ("compute_returns", lambda self, batch: batch.rewards[:, None]),
        ("compute_returns", lambda self, batch: batch.rewards[batch.last_rows]),
        ("compute_advantages", lambda self, batch: batch.rewards),
    ],
)
def test_a_hook_that_gives_the_wrong_shape_is_named(hook, wrong):
    with pytest.raises(ValueError, match=f"After {hook}"):
        type("Wrong", (Reinforce,), {hook: wrong})("MlpPolicy", "CartPole-v1").learn(1)


def test_annotations_that_only_a_type_checker_can_resolve():
    class Typed(Reinforce):
        def __init__(self, policy, env: OnlyForTypeCheckers, power: OnlyForTypeCheckers = 2, **kwargs):  # noqa: F821
            super().__init__(policy, env, **kwargs)

    assert Typed("MlpPolicy", "GridWorld-v0").learn(1).num_timesteps and {"power", "gamma"} <= setting_names(Typed)
