"""What an SB3 user takes for granted: budgets, schedules, callbacks, wrappers and logs."""

import csv
from types import MappingProxyType

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C
from stable_baselines3.common import callbacks, vec_env
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline
from sb3_reinforce.compat import callbacks as callback_locals
from sb3_reinforce.rollout import EpisodeBuffer
from toys import TABULAR, Hook, InStep, Scripted, Spaces, probabilities, scalars, train_for, vec, weights


def test_no_budget_means_100_000_steps():
    model = Reinforce("MlpPolicy", Scripted([1] * 500), policy_kwargs=TABULAR)
    assert isinstance(model, OnPolicyAlgorithm) and model.learn() is model
    assert model.num_timesteps == 100_000


@pytest.mark.parametrize(("n_envs", "batch"), [(1, {}), (3, {}), (3, {"n_steps": 4}), (2, {"n_episodes": 5})])
def test_a_budget_of_episodes(algorithm, n_envs, batch):
    model = algorithm("MlpPolicy", make_vec_env("GridWorld-v0", n_envs), seed=0, **batch)
    for total in (25, 10):
        assert len(train_for(model, total_episodes=total, reset_num_timesteps=False)["episode_lengths"]) == total


@pytest.mark.parametrize("budget", [{"total_timesteps": 35}, {"total_episodes": 7}])
def test_schedules_follow_the_budget(budget):
    model, rates = Reinforce("MlpPolicy", Scripted([1] * 5), lambda left: left, n_episodes=2), []
    model.policy.optimizer.register_step_post_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"]))
    model.learn(**budget)
    assert rates == pytest.approx([1, 5 / 7, 3 / 7, 1 / 7]) and model.num_timesteps == 40


def test_one_rollout_under_a_schedule_learns(algorithm):
    step_size = "target_kl" if algorithm is NaturalReinforce else "learning_rate"
    model = algorithm("MlpPolicy", "GridWorld-v0", seed=0, **{step_size: lambda left: 0.01 * left})
    assert not np.allclose(probabilities(model, [[0, 0]]), probabilities(model.learn(1), [[0, 0]]))


@pytest.mark.parametrize(("budget", "shown"), [({"total_timesteps": 20}, "20/20"), ({"total_episodes": 4}, "4/4")])
def test_progress_bar(budget, shown, capsys):
    Reinforce("MlpPolicy", Scripted([1] * 5), n_episodes=2).learn(**budget, progress_bar=True)
    assert shown in "".join(capsys.readouterr())


def test_the_same_seed_gives_the_same_weights(algorithm):
    models = [algorithm("MlpPolicy", make_vec_env("CartPole-v1", 2), n_steps=50, seed=seed) for seed in (3, 3, 4)]
    first, again, other = (weights(model.learn(500)) for model in models)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_events_come_in_a2cs_order(algorithm):
    class Events(callbacks.BaseCallback):
        def _on_step(self):
            return self.seen.append(("step", self.num_timesteps, self.model._last_obs.tolist())) or True

    for name in ("training_start", "rollout_start", "rollout_end", "training_end"):
        setattr(Events, f"_on_{name}", lambda self, name=name: vars(self).setdefault("seen", []).append(name))
    ours, a2cs = Events(), Events()
    for cls, callback in (algorithm, ours), (A2C, a2cs):
        cls("MlpPolicy", vec(lambda: Scripted([1] * 3), 2), n_steps=3).learn(12, callback)
    assert ours.seen == a2cs.seen and len(ours.seen) == 12


@pytest.mark.parametrize("falsy", [False, None, 0, np.False_])
def test_any_falsy_result_stops(falsy):
    with pytest.warns(UserWarning, match="made no update"):
        assert Reinforce("MlpPolicy", "CartPole-v1").learn(100, lambda *_: falsy).num_timesteps == 1


@pytest.mark.parametrize("edited", ["step", "rewards", "returns", "advantages", "recomputed"])
def test_edits_reach_the_update(algorithm, edited):
    def edit_buffer(hook):
        buffer = hook.locals["rollout_buffer"]
        getattr(buffer, edited.replace("recomputed", "rewards"))[:] = 0
        if edited == "recomputed":
            buffer.compute_returns_and_advantage(last_values=None, dones=hook.locals["dones"])

    model = algorithm("MlpPolicy", "GridWorld-v0", n_steps=30, seed=0)
    before = probabilities(model, [[0, 0]])
    model.learn(1, Hook(lambda hook: hook.locals["rewards"].fill(0)) if edited == "step" else Hook(None, edit_buffer))
    assert np.array_equal(probabilities(model, [[0, 0]]), before) and model._n_updates == 1


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_tensors_in_locals_are_real_and_computed_on_demand(env_id, monkeypatch):
    def read(hook):
        found = dict(hook.locals) if hook.n_calls % 2 else hook.locals
        values, log_probs, _ = hook.model.policy.evaluate_actions(found["obs_tensor"], th.tensor(found["actions"]))
        assert np.array_equal(found["obs_tensor"], hook.model._last_obs) and found.get("values").shape == (2, 1)
        assert th.allclose(found["values"], values, atol=1e-3) and th.allclose(found["log_probs"], log_probs, atol=1e-5)

    reading, silent = (ReinforceWithBaseline("MlpPolicy", make_vec_env(env_id, 2), seed=0) for _ in range(2))
    reading.learn(500, [Hook(), Hook(read)])
    monkeypatch.setattr(callback_locals, "_tensors", None)
    assert np.array_equal(weights(silent.learn(500, [Hook()])), weights(reading))


def test_sb3s_callbacks(algorithm, tmp_path):
    stop = callbacks.StopTrainingOnRewardThreshold(7.9)
    evaluate = callbacks.EvalCallback(make_vec_env("GridWorld-v0"), stop, eval_freq=500, best_model_save_path=".")
    others = [callbacks.CheckpointCallback(400, "."), callbacks.LogEveryNTimesteps(300)]
    model = algorithm("MlpPolicy", "GridWorld-v0", seed=0).learn(callback=[evaluate, *others])
    assert evaluate.best_mean_reward == 8 and model.num_timesteps < 20_000
    assert algorithm.load("rl_model_400_steps").num_timesteps == 400 and (tmp_path / "best_model.zip").exists()
    model.set_env(Spaces(model.observation_space, model.action_space))
    model.n_episodes = 1
    assert model.learn(callback=callbacks.StopTrainingOnMaxEpisodes(3)).num_timesteps == 12


def test_collect_rollouts_called_directly(algorithm):
    model = algorithm("MlpPolicy", vec(lambda: Scripted([1] * 3), 2), n_steps=4)
    _, callback = model._setup_learn(100, Hook(lambda hook: hook.locals["values"].shape == (2, 1)))
    assert model.collect_rollouts(model.env, callback, buffer := model.rollout_buffer, n_rollout_steps=model.n_steps)
    assert len(buffer.actions) == len(buffer.returns) == len(buffer.log_probs) == buffer.size() == 12
    model.train()
    assert model._n_updates == 1


def test_a_buffer_class_of_ones_own():
    class Tagged(EpisodeBuffer):
        def __init__(self, *args, tag):
            super().__init__(*args)
            self.tag = tag

    model = Reinforce("MlpPolicy", "CartPole-v1", rollout_buffer_class=Tagged, rollout_buffer_kwargs={"tag": 1})
    assert model.learn(1).rollout_buffer.tag == 1


@pytest.mark.parametrize("wrapper", [vec_env.VecNormalize, vec_env.VecCheckNan, vec_env.VecMonitor, "subprocess"])
def test_wrappers_process_the_final_observation(critic_algorithm, wrapper):
    makers = [lambda: gym.make("Pendulum-v1", max_episode_steps=5)] * 2
    env = vec_env.SubprocVecEnv(makers, "fork") if wrapper == "subprocess" else wrapper(vec_env.DummyVecEnv(makers))
    finals = []
    hook = Hook(lambda h: finals.extend(i["terminal_observation"] for i in h.locals["infos"] if h.locals["dones"][0]))
    model = critic_algorithm("MlpPolicy", env, n_episodes=2).learn(30, hook)
    env.close()
    assert np.array_equal(model.rollout_buffer.final_observations, finals[-2:]) and len(model.ep_info_buffer) == 6


def test_atari():
    gym.register_envs(pytest.importorskip("ale_py"))
    env = vec_env.VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", 2, seed=0), 4)
    model = ReinforceWithBaseline("CnnPolicy", env, n_steps=40, seed=0).learn(400)
    assert model.rollout_buffer.observations.shape[1:] == (4, 84, 84) and model._n_updates > 1
    assert all(episode["l"] > 300 for episode in model.ep_info_buffer), "frames of whole games, not steps of lives"


def test_tensorboard_overlays_with_a2c(algorithm, tmp_path):
    A2C("MlpPolicy", "Pendulum-v1", tensorboard_log="logs").learn(300, log_interval=50)
    model = algorithm("MlpPolicy", "Pendulum-v1", n_episodes=1, tensorboard_log=tmp_path / "logs").learn(1)
    expected = set(scalars("logs/A2C_1")) | {"train/entropy", "train/approx_kl", "train/grad_norm"}
    expected |= {
        "train/advantage_std",
        "train/ent_coef",
        "time/episodes",
        "rollout/truncated_fraction",
        "rollout/unused_fraction",
    }
    expected -= {"train/value_loss", "train/explained_variance"} if algorithm is Reinforce else set()
    expected -= {"train/learning_rate"} if algorithm is NaturalReinforce else set()
    logged = scalars(f"logs/{algorithm.__name__}_1")
    assert set(logged) == expected
    assert logged["rollout/ep_rew_mean"] == [(200, pytest.approx(model.rollout_buffer.rewards.sum()))]
    assert logged["rollout/truncated_fraction"] == logged["time/episodes"] == [(200, 1)]

    model.learn(400, reset_num_timesteps=False)
    assert [step for step, _ in scalars(f"logs/{algorithm.__name__}_1")["train/policy_loss"]] == [200, 400, 600]


@pytest.mark.parametrize(("log_interval", "rows"), [("auto", range(150, 203)), (300, [4]), (1, [1000]), (None, [0])])
def test_how_often_logs_are_written(log_interval, rows):
    model = Reinforce("MlpPolicy", Scripted([1]), n_episodes=1, policy_kwargs=TABULAR)
    model.set_logger(configure("logs", ["csv"]))
    model.learn(1000, log_interval=log_interval).logger.close()
    with open("logs/progress.csv") as file:
        assert len(list(csv.DictReader(file))) in rows


def test_success_rate():
    class Succeeds(Scripted):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": self.episode % 4 == 0}

    model = Reinforce("MlpPolicy", Succeeds([1, 1]), n_episodes=8, tensorboard_log="logs").learn(1)
    assert scalars(model.logger.dir)["rollout/success_rate"] == [(16, 0.25)]


@pytest.mark.parametrize(
    "kwargs",
    [
        *({"gamma": 1.1}, {"gamma": float("nan")}, {"n_steps": 0}, {"n_episodes": 2.5}, {"n_episodes": 1}),
        *({"n_steps": 5, "n_episodes": 5}, {"learning_rate": -1}, {"learning_rate": "1e-3"}, {"ent_coef": -1}),
        *({"max_grad_norm": 0}, {"target_kl": 0}, {"max_episode_steps": 0}, {"normalize_advantage": "no"}),
        *({"seed": -1}, {"stats_window_size": 0}, {"sde_sample_freq": 4}, {"rollout_buffer_class": dict}),
        *({"rms_prop_eps": 1e-5, "use_rms_prop": False}, {"policy_kwargs": [64]}, {"vf_coef": 0.5}, {"gama": 1}),
        *({"baseline": "median"}, {"baseline": "leave_one_out", "n_steps": 8}, {"gae_lambda": 2}),
    ],
    ids=str,
)
def test_invalid_arguments_are_named(algorithm, kwargs):
    with pytest.raises((ValueError, TypeError), match=next(iter(kwargs))):
        algorithm("MlpPolicy", InStep(make_vec_env("CartPole-v1", 2)), **kwargs)


@pytest.mark.parametrize(
    "kwargs", [{"total_timesteps": -1}, {"total_timesteps": 5, "total_episodes": 5}, {"log_interval": 0}]
)
def test_invalid_budgets_are_named(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        Reinforce("MlpPolicy", "CartPole-v1").learn(**kwargs)


def test_an_id_serves_wherever_an_env_does_and_a_function_is_refused():
    Reinforce("MlpPolicy", "CartPole-v1").save("model")
    model = Reinforce.load("model", "CartPole-v1").learn(1)
    model.set_env("CartPole-v1")
    assert model.learn(1)._n_updates == 2
    with pytest.raises(ValueError, match="Call it"):
        Reinforce("MlpPolicy", lambda: gym.make("CartPole-v1"))


@pytest.mark.parametrize(
    ("observation_space", "action_space", "wrapper"),
    [
        (spaces.Discrete(3, start=1), None, "FlattenObservation"),
        (spaces.Dict(a=spaces.MultiDiscrete([2], start=[-1])), None, "FlattenObservation"),
        (spaces.Tuple([spaces.Discrete(2)] * 2), None, "FlattenObservation"),
        (spaces.Dict(a=spaces.Dict(b=spaces.Discrete(2))), None, "FlattenObservation"),
        (spaces.Discrete(2), spaces.Discrete(3, start=-1), "TransformAction"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2)]), "TransformAction"),
        (spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (1,)), "TransformAction"),
    ],
)
def test_unsupported_spaces_name_their_wrapper(observation_space, action_space, wrapper):
    env = Spaces(observation_space, action_space)
    with pytest.raises(ValueError, match=wrapper):
        Reinforce("MlpPolicy", env)
    if wrapper == "FlattenObservation":
        assert Reinforce("MlpPolicy", gym.wrappers.FlattenObservation(env)).learn(1)._n_updates == 1


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_learning_under_vec_normalize_far_from_zero(dtype):
    class Threshold(Spaces):
        def reset(self, **kwargs):
            self.obs = super().reset(**kwargs)[0]
            return self.obs, {}

        def step(self, action):
            return self.obs, float(action == (self.obs[0] >= 25)), True, False, {}

    env = vec_env.VecNormalize(vec(lambda: Threshold(spaces.Box(20, 29, (1,), dtype), spaces.Discrete(2))))
    model = ReinforceWithBaseline("MlpPolicy", env, seed=0).learn(4000)
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) > 0.9
    assert model.rollout_buffer.observations.min() < -1


def test_freezing_and_replacing_the_critic(critic_algorithm):
    model = critic_algorithm("MlpPolicy", "CartPole-v1", n_steps=20, seed=0)
    hidden = model.policy.mlp_extractor.value_net.requires_grad_(False)
    before = hidden[0].weight.clone()
    assert model.learn(40).policy.value_net.weight.any() and th.equal(hidden[0].weight, before)
    model.policy.value_net = th.nn.Linear(64, 1)
    before = model.policy.value_net.weight.clone()
    assert not th.equal(model.learn(1).policy.value_net.weight, before)


@pytest.mark.parametrize("seed", range(3))
def test_actions_do_not_share_the_envs_random_numbers(seed):
    class Guess(Scripted):
        def step(self, action):
            return self.observe(), float(action == self.np_random.random(2).argmax()), True, False, {}

    model = Reinforce("MlpPolicy", Guess([0]), n_episodes=1000, seed=seed).learn(1)
    assert model.rollout_buffer.rewards.mean() == pytest.approx(0.5, abs=0.06)


def test_policy_kwargs_may_be_read_only(algorithm):
    settings = MappingProxyType({"net_arch": MappingProxyType({"pi": [5], "vf": [7]})})
    assert algorithm("MlpPolicy", "CartPole-v1", policy_kwargs=settings).learn(1).policy.value_net.in_features == 7


def test_a_dict_space_among_the_policy_kwargs_stays_a_space():
    class Own(FlattenExtractor):
        def __init__(self, observation_space, layout):
            super().__init__(observation_space)
            self.layout = layout

    layout = gym.spaces.Dict({"cart": gym.spaces.Discrete(2)})
    settings = {"features_extractor_class": Own, "features_extractor_kwargs": {"layout": layout}}
    assert Reinforce("MlpPolicy", "CartPole-v1", policy_kwargs=settings).policy.features_extractor.layout is layout
