"""Training on a GPU. These tests are skipped where there is none."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_reinforce import EpisodeWorkers, NaturalReinforce, Reinforce, ReinforceWithBaseline
from sb3_reinforce.analysis import measure_estimator
from sb3_reinforce.compat.threads import full_precision
from sb3_reinforce.fisher import Fisher
from toys import IMAGE, Fork, Hook, Spaces, vec, weights

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
BOX = spaces.Box(50, 90, (3,), np.float64)


@pytest.mark.parametrize(
    ("policy", "space", "action_space", "kwargs"),
    [
        ("MlpPolicy", BOX, spaces.Box(0, 900, (2,)), {}),
        ("MlpPolicy", BOX, spaces.Box(-2, 2, (2,)), {"use_sde": True}),
        ("MlpPolicy", spaces.Discrete(5), spaces.MultiDiscrete([2, 4]), {}),
        ("CnnPolicy", IMAGE, spaces.Discrete(3), {}),
        ("CnnLstmPolicy", IMAGE, spaces.Discrete(3), {}),
        ("PointerPolicy", spaces.Dict(items=spaces.Box(0, 9, (3, 2))), spaces.Discrete(3), {}),
        ("MultiInputPolicy", spaces.Dict(image=IMAGE, box=BOX), spaces.MultiBinary(2), {}),
    ],
)
def test_training_saving_and_loading_between_devices(algorithm, policy, space, action_space, kwargs):
    env = vec(lambda: Spaces(space, action_space), 3)
    model = algorithm(policy, env, n_steps=16, device="cuda", seed=0, **kwargs)
    before = weights(model)
    model.learn(100, Hook(lambda hook: "obs_tensor" in hook.locals)).save("model")
    assert model._n_updates == 3 and not np.array_equal(weights(model), before)
    on_cpu, observations = algorithm.load("model", env, device="cpu"), env.reset()
    assert on_cpu.predict(observations, deterministic=True)[0] == pytest.approx(
        model.predict(observations, deterministic=True)[0], rel=1e-3, abs=1e-3
    )
    on_cpu.learn(1).save("model")
    assert algorithm.load("model", env, device="cuda").learn(1).policy.device.type == "cuda"


@pytest.mark.parametrize("policy", ["PointerPolicy", "MlpPolicy", "MlpLstmPolicy"])
@pytest.mark.parametrize("groups", [{"baseline": "leave_one_out", "group_size": 4}, {"baseline": "greedy"}])
def test_masks_and_groups(algorithm, policy, groups):
    def tour():
        env = gym.make("Tour-v0", n_cities=5)
        return env if policy == "PointerPolicy" else gym.wrappers.FlattenObservation(env)

    model = algorithm(policy, vec(tour, 8), gamma=1, use_masking=True, device="cuda", seed=0, **groups)
    before = weights(model)
    batch = model.learn(500).rollout_buffer
    assert not np.array_equal(weights(model), before)
    assert batch.action_masks[np.arange(len(batch)), batch.actions.ravel()].all() and not batch.action_masks.all()


def test_the_first_model_of_a_process_gives_no_warning():
    code = "import sb3_reinforce as r; r.NaturalReinforce('MlpPolicy', 'CartPole-v1', device='cuda').learn(100)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "Warning" not in run.stderr


def test_workers_play_on_their_cpus_for_a_model_on_the_gpu():
    with EpisodeWorkers("CartPole-v1", 2) as workers:
        model = ReinforceWithBaseline("MlpPolicy", workers, device="cuda", seed=0).learn(20_000)
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) > 60


def test_only_a_cnn_or_a_wide_network_on_many_envs_goes_there_by_itself():
    wide = {"policy_kwargs": {"net_arch": [512, 512]}}
    assert Reinforce("MlpPolicy", gym.make_vec("CartPole-v1", 1024), **wide).learn(1).policy.device.type == "cuda"
    assert Reinforce("CnnPolicy", Spaces(IMAGE)).policy.device.type == "cuda"
    assert Reinforce("MlpPolicy", Spaces(BOX)).policy.device.type == "cpu"


def test_the_gradient_is_unbiased():
    kwargs = {"gamma": 1, "n_episodes": 12, "bootstrap_truncated": False, "policy_kwargs": {"net_arch": []}}
    report = measure_estimator(ReinforceWithBaseline("MlpPolicy", vec(Fork, 12), device="cuda", seed=0, **kwargs), 300)
    assert report.standard_error < 0.1 and report.looks_unbiased


def test_fisher_products_under_a_cnn_are_the_cpus():
    model = NaturalReinforce("CnnPolicy", Spaces(IMAGE), n_steps=32, device="cuda", seed=0).learn(128)
    model.save("model")
    on_cpu, batch, products = NaturalReinforce.load("model", device="cpu"), model.rollout_buffer, []
    for each in model, on_cpu:
        with full_precision(each.device):
            each.agent.evaluate(batch, slice(None)).log_prob.sum().backward()
            fisher = Fisher(each.agent, batch, units={})
            products.append(fisher.times(np.random.default_rng(0).normal(size=len(fisher.gradient())).astype("f")))
    assert np.linalg.norm(products[0] - products[1]) < 0.02 * np.linalg.norm(products[1])
    assert th.backends.cudnn.enabled
