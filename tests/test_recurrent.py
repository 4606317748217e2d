"""Policies with memory."""

from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_reinforce import Reinforce, ReinforceWithBaseline
from sb3_reinforce.agents.recompute import recomputed
from sb3_reinforce.analysis import measure_estimator
from sb3_reinforce.experiments import compare
from sb3_reinforce.observations import take
from test_agents import ACTIONS, BOX
from test_masks import Picky, assert_allowed
from toys import IMAGE, Hook, ShortOrLong, Spaces, lockstep, vec, weights

TINY = {"lstm_hidden_size": 6, "net_arch": [5]}


def scrambled(model, std=0.3):
    model.policy.load_from_vector(weights(model) + np.random.default_rng(0).normal(0, std, len(weights(model))))
    return model


def collected(model):
    model.collect_rollouts(model.env, model._setup_learn(1, reset_num_timesteps=False)[1], model.rollout_buffer)
    return model.rollout_buffer


def step_by_step(policy, observations, actions):
    """V and log π for one episode, by sb3-contrib's own code."""
    blank = (th.zeros(policy.lstm_hidden_state_shape),) * 2
    actions = th.tensor(actions.ravel() if isinstance(policy.action_space, spaces.Discrete) else actions)
    starts = th.arange(len(actions)).eq(0).float()
    values, log_prob, _ = policy.evaluate_actions(
        policy.obs_to_tensor(observations)[0], actions, RNNStates(blank, blank), starts
    )
    return values.flatten(), log_prob


def assert_contribs_numbers(model):
    batch = collected(model)
    episodes = np.split(np.arange(len(batch)), batch.last_rows[:-1] + 1)
    results = [step_by_step(model.policy, take(batch.observations, rows), batch.actions[rows]) for rows in episodes]
    values, log_prob = (th.cat(each) for each in zip(*results, strict=True))
    assert batch.log_probs == pytest.approx(log_prob.detach().numpy(), abs=1e-4), "acting"
    assert batch.values == pytest.approx(values.detach().numpy(), abs=1e-4)
    model.compute_gradient(batch)
    parameters = list(model.policy.parameters())
    expected = th.autograd.grad(
        -(th.tensor(batch.advantages) * log_prob).sum() / batch.divisor, parameters, allow_unused=True
    )
    for parameter, gradient in zip(parameters, expected, strict=True):
        assert (
            parameter.grad is None
            if gradient is None
            else (parameter.grad - gradient).norm() <= 1e-3 * gradient.norm() + 1e-6
        )


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize(
    ("policy", "space"),
    [("MlpLstmPolicy", spaces.Discrete(4)), ("CnnLstmPolicy", IMAGE), ("MultiInputLstmPolicy", spaces.Dict(a=BOX))],
)
def test_every_space(algorithm, policy, space, action):
    env = vec(lambda: Spaces(space, ACTIONS[action]), 2)
    model = algorithm(policy, env, n_episodes=4, ent_coef=0, policy_kwargs=TINY, seed=0)
    if algorithm is ReinforceWithBaseline:
        assert_contribs_numbers(scrambled(model, 0.03 if space is IMAGE else 0.3))
    before = weights(model)
    model.learn(1).save("model")
    ours, theirs, observations = algorithm.load("model"), model.policy, env.reset()
    assert not np.array_equal(weights(model), before)
    assert ours.predict(observations)[0].shape == (2, *ACTIONS[action].shape)
    states = None, None
    for starts in [True, True], [False, False], [False, True]:
        results = [
            x.predict(observations, state, np.array(starts), True)
            for x, state in zip((ours, theirs), states, strict=True)
        ]
        (actions, _), states = zip(*results, strict=True)
        assert results[0][0] == pytest.approx(results[1][0], abs=1e-5) and np.allclose(*states, atol=1e-5)
        assert actions.shape == (2, *ACTIONS[action].shape)


@pytest.mark.parametrize("kind", [vec, lockstep, lambda make, n: SyncVectorEnv([make] * n)])
@pytest.mark.parametrize(
    "kwargs",
    [{}, {"n_lstm_layers": 2}, {"shared_lstm": True, "enable_critic_lstm": False}, {"enable_critic_lstm": False}],
    ids=str,
)
def test_memory_is_never_carried_over(kind, kwargs):
    env = kind(lambda: gym.wrappers.TimeLimit(ShortOrLong(9), 6), 3)
    model = ReinforceWithBaseline("MlpLstmPolicy", env, n_episodes=8, ent_coef=0, policy_kwargs=TINY | kwargs, seed=0)
    scrambled(model.learn(30)).agent.part_rows = 8  # less than two long episodes
    assert_contribs_numbers(model)
    model.save("model")
    assert_contribs_numbers(ReinforceWithBaseline.load("model", kind(lambda: ShortOrLong(20), 2)))


@pytest.mark.parametrize(("policy", "space"), [("MlpLstmPolicy", BOX), ("CnnLstmPolicy", IMAGE)])
@pytest.mark.parametrize("net_arch", [[], [5]], ids=str)
def test_gsde(algorithm, policy, space, net_arch):
    env, kwargs = vec(lambda: Spaces(space, spaces.Box(-9, 9, (2,))), 2), {"use_sde": True, "sde_sample_freq": 2}
    network = TINY | {"net_arch": net_arch}
    model = algorithm(policy, env, n_episodes=4, ent_coef=0, policy_kwargs=network, seed=0, **kwargs)
    if algorithm is ReinforceWithBaseline:
        assert_contribs_numbers(scrambled(model, 0.03))
    before, observations = weights(model), env.reset()
    assert not np.array_equal(weights(model.learn(1)), before)
    for deterministic in True, False:
        ours, theirs = (x.predict(observations, deterministic=deterministic)[0] for x in (model, model.policy))
        assert ours == pytest.approx(theirs, abs=1e-4)


def test_predicting_in_a_callback_leaves_the_training_memory_alone():
    models = [
        scrambled(Reinforce("MlpLstmPolicy", vec(partial(ShortOrLong, 9), 2), n_episodes=6, seed=0)) for _ in range(2)
    ]
    models[0].learn(1, Hook())
    models[1].learn(1, Hook(lambda hook: hook.model.predict(hook.locals["new_obs"], deterministic=True)))
    assert np.array_equal(*(model.rollout_buffer.log_probs for model in models))


def test_the_bootstrap_uses_the_episodes_own_memory():
    env = vec(lambda: Spaces(BOX), 3)  # every other episode is truncated
    model = scrambled(ReinforceWithBaseline("MlpLstmPolicy", env, n_episodes=9, gamma=0.5, policy_kwargs=TINY))
    model.agent.part_rows = 8
    batch = collected(model)
    assert 0 < batch.truncated.sum() < 9
    for last, final in zip(batch.last_rows[batch.truncated], batch.final_observations, strict=True):
        observations = np.vstack([batch.observations[last - 3 : last + 1], final])
        value = step_by_step(model.policy, observations, np.zeros(5, int))[0][-1].item()
        assert batch.returns[last] == pytest.approx(batch.rewards[last] + 0.5 * value, abs=1e-5)


def test_a_long_episode_under_a_cnn_is_computed_again_and_not_kept():
    model = scrambled(
        ReinforceWithBaseline("CnnLstmPolicy", Spaces(IMAGE), n_episodes=2, ent_coef=0, policy_kwargs=TINY), 0.03
    )
    model.agent.part_rows = 2
    assert_contribs_numbers(model)
    kept = []
    with th.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.ndim) or x, lambda x: x):
        model.agent.evaluate(model.rollout_buffer, np.arange(4))
    assert kept and max(kept) < 4, "no image or feature map"


@pytest.mark.parametrize(
    "kwargs", [{}, {"baseline": "leave_one_out", "group_size": 4}, {"baseline": "greedy"}], ids=str
)
def test_the_gradient_against_every_history(kwargs):
    env = make_vec_env("TMaze-v0", 16, env_kwargs={"length": 2})
    model = Reinforce("MlpLstmPolicy", env, gamma=1, n_episodes=32, policy_kwargs=TINY, seed=0, **kwargs)
    model.policy.lstm_actor.weight_ih_l0.data *= 3  # so that the sign matters from the start
    th.nn.init.normal_(model.policy.action_net.weight, std=0.5)
    expected_return, report = 0, measure_estimator(model, 300, warmup=0)
    for way, actions in product([0, 1], product([0, 1], repeat=3)):
        observations = np.float32([[2 * way - 1, 0], [0, 0], [0, 1]])
        chance = step_by_step(model.policy, observations, np.array(actions))[1].sum().exp() / 2
        expected_return = expected_return + chance * (1 if actions[-1] == way else -1)
    gradients = th.autograd.grad(expected_return, list(model.policy.parameters()), materialize_grads=True)
    exact = th.cat([x.flatten() for x in gradients]).detach().numpy()
    assert report.standard_error < 0.15 * np.linalg.norm(exact), "too noisy to show anything"
    assert np.linalg.norm(report.mean - exact) < 3 * report.standard_error


def test_masks_and_groups(algorithm):
    model = algorithm(
        "MlpLstmPolicy", vec(Picky, 3), baseline="leave_one_out", group_size=2, policy_kwargs=TINY, seed=0
    )
    batch = collected(scrambled(model.learn(50)))
    assert_allowed(batch)
    for rows in model.agent.parts(batch):
        assert model.agent.evaluate(batch, rows).log_prob.tolist() == pytest.approx(batch.log_probs[rows], abs=1e-5)
    action, state = model.predict(np.zeros(1), action_masks=np.eye(5)[3])
    assert action == 3 and np.shape(state) == (2, 1, 1, 6)


@pytest.mark.expensive
def test_it_remembers_in_sb3s_tools_and_in_compare(algorithm):
    make = partial(make_vec_env, "TMaze-v0", env_kwargs={"length": 4})
    evaluation = EvalCallback(make(3), n_eval_episodes=20, eval_freq=1000, verbose=0)
    model = algorithm("MlpLstmPolicy", make(4), n_episodes=16, seed=0).learn(8000, evaluation)
    assert evaluation.best_mean_reward == 1 and evaluate_policy(model, make(5), 20)[0] == 1
    if algorithm is Reinforce:
        settings = {"seeds": 1, "steps": 8000, "workers": 1, "progress_bar": False, "env_kwargs": {"length": 4}}
        assert compare("TMaze-v0", ["baseline:policy=MlpLstmPolicy"], **settings).runs[0]["final_return"] == 1


def test_refusals():
    with pytest.raises(ValueError, match="bidirectional"):
        Reinforce("MlpLstmPolicy", "Pendulum-v1", policy_kwargs={"lstm_kwargs": {"bidirectional": True}})
    model = Reinforce("MlpLstmPolicy", "CartPole-v1")
    with pytest.raises(ValueError, match="for 3 envs"):
        model.predict(np.zeros((3, 4)), model.predict(np.zeros(4))[1])


def test_recomputing_gives_the_plain_gradient_also_with_dropout():
    module, x = th.nn.Sequential(th.nn.Linear(3, 8), th.nn.Dropout(), th.nn.Linear(8, 2)), th.randn(10, 3)
    chunks, results = np.split(np.arange(10), [4, 8]), []
    for run in recomputed, lambda network, chunks, _: th.cat([network(chunk) for chunk in chunks]):
        th.manual_seed(0)
        outputs = run(lambda rows: module(x[rows]), chunks, module)
        results.append([outputs, *th.autograd.grad(outputs.square().sum(), list(module.parameters()))])
    assert all(th.allclose(ours, plain, atol=1e-5) for ours, plain in zip(*results, strict=True))


def test_contribs_masked_evaluation_keeps_the_memory():
    class Offering(gym.Wrapper):
        def action_masks(self):
            return np.ones(self.action_space.n, bool)

    env = make_vec_env("TMaze-v0", 4, seed=0, env_kwargs={"length": 3}, wrapper_class=Offering)
    model = ReinforceWithBaseline("MlpLstmPolicy", env, seed=0).learn(8000)
    assert model.uses_masks and evaluate_with_masks(model, env, 40)[0] == 1
