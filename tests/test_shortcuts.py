"""Each way of saving time must give what the plain way gives."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_reinforce import Reinforce, ReinforceWithBaseline, StopTrainingOnMeanReward, defaults
from sb3_reinforce.agents.kernels import quick_linear
from sb3_reinforce.analysis import measure_estimator
from sb3_reinforce.policy_setup import gains_from_gpu
from sb3_reinforce.rollout.tape import ObservationTape
from toys import IMAGE, TABULAR, Fork, Hook, ShortOrLong, Spaces, vec, weights


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("settings", [{}, {"n_steps": 25}, {"n_episodes": 4}], ids=str)
def test_an_env_that_plays_alone_gives_the_run_that_a_callback_sees(n_envs, settings):
    def run(callback):
        env = vec(lambda: gym.wrappers.TimeLimit(ShortOrLong(9), 7), n_envs)
        return ReinforceWithBaseline("MlpPolicy", env, seed=0, **settings).learn(400, callback)

    alone, watched = run(None), run(Hook())
    assert alone.num_timesteps == watched.num_timesteps and np.array_equal(weights(alone), weights(watched))


def test_a_callback_that_needs_no_steps_stops_at_the_same_update():
    def run(*others):
        model = ReinforceWithBaseline("MlpPolicy", "CartPole-v1", seed=0, stats_window_size=10)
        return model.learn(20_000, [StopTrainingOnMeanReward(50), *others])

    quiet, watched = run(), run(Hook())
    assert quiet.num_timesteps < 20_000 and np.array_equal(weights(quiet), weights(watched))


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_a_share_of_the_rows_gives_the_whole_gradient_on_average(policy, monkeypatch):
    model = Reinforce(policy, vec(partial(ShortOrLong, 5), 8), policy_kwargs=TABULAR, seed=0)
    model.collect_rollouts(model.env, model._setup_learn(1)[1], batch := model.rollout_buffer)

    def gradient():
        model.compute_gradient(batch)
        return model.policy.action_net.weight.grad.numpy().ravel().copy()

    whole = gradient()
    monkeypatch.setattr(defaults, "gradient_share", lambda *_: 0.4)
    samples = np.array([gradient() for _ in range(400)])
    error = np.linalg.norm(samples.std(axis=0)) / 20
    assert 0 < error < 0.15 * np.linalg.norm(whole) and np.linalg.norm(samples.mean(axis=0) - whole) < 3 * error


def test_a_batch_that_the_user_sized_is_used_whole(monkeypatch):
    monkeypatch.setattr(defaults, "gradient_share", lambda *_: 1e-9)
    model = Reinforce("MlpPolicy", vec(Fork, 4), n_episodes=12, gamma=1, policy_kwargs=TABULAR, seed=0)
    assert measure_estimator(model, 100).looks_unbiased


def test_rows_are_left_out_only_where_many_carry_signal():
    dense, rare = np.ones(2**19), np.zeros(2**19)
    rare[:5000] = 1
    assert defaults.gradient_share(dense, n_episodes=4096) == 2**14 / 2**19
    assert defaults.gradient_share(1e200 * dense, n_episodes=128) == 64 / 128
    assert defaults.gradient_share(dense, n_episodes=16) == defaults.gradient_share(rare, n_episodes=4096) == 1


def test_the_critic_reads_the_features_of_each_rows_own_frame(source):
    lengths = iter([2, 5, 3])
    env = source(vec(lambda: gym.wrappers.TimeLimit(Spaces(IMAGE), next(lengths)), 3))
    model = ReinforceWithBaseline("CnnPolicy", env, n_episodes=6, seed=0).learn(30)
    model.collect_rollouts(model.env, model._setup_learn(1)[1], batch := model.rollout_buffer)
    expected = model.policy.predict_values(th.as_tensor(batch.observations)).detach().numpy().ravel()
    assert batch.features is not None and np.ptp(expected) > 1e-3
    assert batch.values == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_frames_are_sorted_in_place(seed):
    rng, tape = np.random.default_rng(seed), ObservationTape(spaces.Box(0, 255, (50, 50), np.uint8))
    tape.write(frames := rng.integers(256, size=(30, 50, 50), dtype=np.uint8))
    assert np.array_equal(tape.read(order := rng.permutation(30)), frames[order])


def test_a_convolution_stands_in_for_a_wide_linear_layer():
    th.manual_seed(0)
    layer, x = th.nn.Linear(600, 500), th.randn(64, 600, requires_grad=True)
    ours, theirs = (th.autograd.grad(y.square().sum(), [x, layer.weight]) for y in (quick_linear(x, layer), layer(x)))
    assert all(th.allclose(a, b, atol=1e-3) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize(
    ("space", "width", "n_envs", "expected"),
    [(IMAGE, 64, 1, True), (4, 512, 1024, True), (4, 64, 1024, False), (4, 512, 8, False), (10_000, 64, 1024, False)],
)
def test_where_a_gpu_would_be_taken(space, width, n_envs, expected):
    policy, space = ("CnnPolicy", space) if space is IMAGE else ("MlpPolicy", spaces.Discrete(space))
    model = Reinforce(policy, Spaces(space), policy_kwargs={"net_arch": [width, width]}, device="cpu")
    assert gains_from_gpu(model.policy, n_envs) is expected


def test_a_discrete_observation_may_be_given_as_a_float():
    model = Reinforce("MlpLstmPolicy", Spaces(spaces.Discrete(4)), seed=0)
    as_float, as_int = (model.predict(np.array([2], dtype), deterministic=True)[1] for dtype in (float, int))
    assert np.any(as_int) and np.array_equal(as_float, as_int)
