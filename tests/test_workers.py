"""Episodes played by other processes, and by a Dask cluster on 127.0.0.1."""

import os
import signal
import subprocess
import sys
import threading
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path

import distributed
import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from sb3_reinforce import EpisodeWorkers, NaturalReinforce, Reinforce, ReinforceWithBaseline, StopTrainingOnMeanReward
from sb3_reinforce.analysis import measure_estimator
from sb3_reinforce.workers import remote
from toys import IMAGE, SMALL, TABULAR, Hook, Scripted, scalars
from worker_envs import Death, Erratic, Stubborn, ThreadPool


@pytest.fixture(scope="module")
def two():
    """Real processes take seconds to start, so tests share these."""
    with EpisodeWorkers(Erratic, 2) as workers:
        yield workers


@pytest.fixture
def on_threads(monkeypatch):
    """Workers that get the same messages, in threads of this process."""
    monkeypatch.setattr("sb3_reinforce.workers.env.LocalPool", ThreadPool)
    monkeypatch.setattr("gc.freeze", lambda: None)
    return EpisodeWorkers


def weights(env, algorithm=ReinforceWithBaseline, policy="MlpPolicy", callback=None, **settings):
    model = algorithm(policy, env, seed=3, **{"policy_kwargs": SMALL, **settings})
    before = model.policy.parameters_to_vector()
    after = model.learn(1500, callback).policy.parameters_to_vector()
    assert not np.array_equal(before, after)
    return after


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"algorithm": NaturalReinforce},
        {"algorithm": Reinforce, "n_steps": 100},
        {"algorithm": Reinforce, "baseline": "leave_one_out", "group_size": 3},
        {"algorithm": Reinforce, "baseline": "greedy", "policy": "MlpLstmPolicy"},
    ],
    ids=str,
)
def test_the_weights_do_not_depend_on_the_workers(two, on_threads, settings):
    expected = weights(two, **settings)
    for n_workers in 1, 5:
        assert np.array_equal(weights(on_threads(Erratic, n_workers), **settings), expected)


def test_each_episode_is_the_one_that_its_seed_and_actions_give(two, algorithm):
    model = algorithm("MlpPolicy", two, n_episodes=40, seed=0).learn(1)
    batch, env = model.rollout_buffer, Erratic()
    assert len(set(batch.episode_seeds)) == 40 and model.num_timesteps == len(batch)
    assert 0 < batch.truncated.sum() < 40
    finals, ends = iter(batch.final_observations), batch.last_rows + 1
    for seed, end, length, cut in zip(batch.episode_seeds, ends, batch.episode_lengths, batch.truncated, strict=True):
        np.random.seed(seed)
        env.action_space.seed(int(seed) + 1)
        observation, _ = env.reset(seed=int(seed))
        for row in range(end - length, end):
            assert np.array_equal(observation, batch.observations[row])
            assert np.array_equal(env.action_masks(), batch.action_masks[row])
            observation, reward, terminated, truncated, _ = env.step(batch.actions[row, 0])
            assert reward == batch.rewards[row] and (terminated or truncated) == (row == end - 1)
        assert truncated == cut and (not cut or np.array_equal(observation, next(finals)))


@pytest.mark.parametrize("batch", [{"n_episodes": 12}, {"n_steps": 60}], ids=str)
def test_the_gradient_is_unbiased(on_threads, batch):
    env = on_threads(partial(gym.make, "GridWorld-v0", max_episode_steps=12), 3)
    model = Reinforce("MlpPolicy", env, baseline="mean", gamma=1, policy_kwargs=TABULAR, seed=0, **batch)
    report = measure_estimator(model, n_batches=150)
    assert report.looks_unbiased and report.standard_error < 0.25


class Tempered(ActorCriticPolicy):
    temperature = th.ones(3)

    def _get_action_dist_from_latent(self, latent_pi):
        return self.action_dist.proba_distribution(self.action_net(latent_pi) / self.temperature)


def canned(observation_space, action_space):
    env = gym.wrappers.TransformAction(Scripted([1.0, 2.0, 3.0]), lambda _: 0, action_space)
    shown = deepcopy(observation_space.sample())
    return gym.wrappers.TransformObservation(env, lambda _: shown, observation_space)


@pytest.mark.parametrize(
    ("make", "policy", "settings"),
    [
        (Erratic, "MlpLstmPolicy", {}),
        (Erratic, Tempered, {}),
        (partial(gym.make, "Tour-v0", n_cities=5), "PointerPolicy", {"baseline": "leave_one_out", "group_size": 2}),
        (
            partial(gym.make, "Pendulum-v1", max_episode_steps=9),
            "MlpPolicy",
            {"use_sde": True, "normalize_observations": False},
        ),
        (partial(canned, IMAGE, spaces.Box(-1, 1, (2, 2))), "CnnPolicy", {}),
        (partial(canned, spaces.Dict(a=spaces.Discrete(3)), spaces.MultiDiscrete([2, 3])), "MultiInputPolicy", {}),
    ],
)
def test_workers_play_the_policy_as_it_is_now(on_threads, make, policy, settings):
    errors = []

    def compare(_):
        batch, agent = model.rollout_buffer, model.agent
        for rows in agent.parts(batch):
            errors.append(abs(agent.evaluate(batch, rows).log_prob.detach().numpy() - batch.log_probs[rows]).max())

    def cool(*_):
        model.policy.temperature = th.tensor([0.1, 1, 1])

    model = Reinforce(policy, on_threads(make, 2), 0.005, n_episodes=4, seed=0, **settings)
    model.learn(callback=Hook(lambda _: True, compare), total_episodes=8)
    cool()
    model.learn(callback=Hook(lambda _: True, compare), total_episodes=8)
    assert len(errors) >= 4 and max(errors) < 1e-4


def test_weights_go_to_each_worker_once_a_batch(on_threads, monkeypatch):
    sent, answer = [], remote._play
    monkeypatch.setattr(remote, "_play", lambda *message: sent.append(message[1]) or answer(*message))
    monkeypatch.setattr(ThreadPool, "latency", 0)
    Reinforce("MlpPolicy", on_threads(Erratic, 1), n_episodes=16).learn(total_episodes=48)
    counts = {name: sum(x[name].pickled is not None for x in sent if name in x) for name in sent[-1]}
    assert len(sent) > 10 and counts == {"player": 1, "policy": 1, "weights": 3}


def test_callbacks_see_every_step_and_can_edit_rewards(two):
    seen = []

    def on_step(local, _):
        seen.append((local["infos"][0]["t"], local["dones"][0], local["actions"][0], local["obs_tensor"][0].numpy()))
        local["rewards"] *= 0
        return True

    model = Reinforce("MlpPolicy", two, n_episodes=9).learn(1, on_step)
    batch, (times, dones, actions, observations) = model.rollout_buffer, map(np.array, zip(*seen, strict=True))
    assert np.array_equal(times, batch.timesteps + 1) and np.array_equal(np.flatnonzero(dones), batch.last_rows)
    assert np.array_equal(actions, batch.actions[:, 0]) and np.array_equal(observations, batch.observations)
    assert not batch.returns.any() and any(episode["r"] for episode in model.ep_info_buffer)


@pytest.mark.filterwarnings("error::UserWarning")
def test_sb3s_tools_work(on_threads):
    model = ReinforceWithBaseline("MlpPolicy", on_threads("CartPole-v1", 2), tensorboard_log="logs", seed=0)
    evaluation = EvalCallback(model.get_env(), eval_freq=1000, n_eval_episodes=1, log_path=".", verbose=0)
    stop = StopTrainingOnMeanReward(60)
    model.learn(50_000, [evaluation, CheckpointCallback(2000, "saved"), stop], progress_bar=False)
    assert stop.solved and evaluation.evaluations_timesteps[:2] == [1000, 2000]
    assert scalars("logs/ReinforceWithBaseline_1")["rollout/ep_rew_mean"][-1][1] >= 60
    assert evaluate_policy(model, model.get_env(), 2)[0] > 60
    loaded = ReinforceWithBaseline.load("saved/rl_model_2000_steps", model.get_env())
    assert loaded.learn(500, reset_num_timesteps=False).num_timesteps >= 2500


def test_a_stopped_run_goes_on(two):
    model = Reinforce("MlpPolicy", two, n_episodes=8, seed=0)
    model.learn(10**6, StopTrainingOnMaxEpisodes(20), progress_bar=True)
    assert model._n_updates == 2
    assert model.learn(total_episodes=8, reset_num_timesteps=False)._n_updates == 3
    assert np.isfinite(evaluate_with_masks(model, model.get_env(), 2)[0])


@pytest.mark.parametrize(
    "call", [("set_attr", "t", 0), ("get_attr", "t"), ("env_method", "reset"), ("set_options", {})]
)
def test_what_cannot_reach_the_workers_is_refused(two, call):
    with pytest.raises(ValueError, match=f"{call[0]}.* cannot reach"):
        getattr(two, call[0])(*call[1:])


def test_bad_set_ups_are_refused(two, on_threads):
    for arguments, message in [
        ((Erratic(),), "id or a function"),
        ((Erratic, 0), "n_workers must be"),
        ((lambda: Monitor(Erratic(), "file"),), "VecMonitor"),
        ((partial(lambda lock: Erratic(), threading.Lock()),), "cannot be sent"),
        ((lambda: make_vec_env(Erratic),), "one Gymnasium env"),
        ((lambda: make_vec_env(Erratic, monitor_kwargs={"allow_early_resets": False}).envs[0],), "start afresh"),
    ]:
        with pytest.raises(ValueError, match=message):
            on_threads(*arguments)
    with pytest.raises(ValueError, match="VecNormalize would see none"):
        Reinforce("MlpPolicy", VecNormalize(two)).learn(1)
    with pytest.warns(UserWarning, match=r"idle.* n_episodes=12"):
        Reinforce("MlpPolicy", on_threads(Erratic, 3), n_episodes=2).learn(1)


def test_an_endless_episode_is_cut_where_the_user_says_or_refused(on_threads, monkeypatch):
    monkeypatch.setattr("sb3_reinforce.defaults.LONGEST_ON_WORKERS", 300)
    endless = partial(Scripted, [1.0], terminates=False)
    with pytest.raises(ValueError, match=r"not ended after 300 steps.*TimeLimit"):
        Reinforce("MlpPolicy", on_threads(endless, 1)).learn(1)
    with pytest.warns(UserWarning, match="cut at max_episode_steps=7"):
        model = Reinforce("MlpPolicy", on_threads(endless, 1), max_episode_steps=7, n_episodes=2).learn(1)
    assert model.rollout_buffer.truncated.all() and [episode["r"] for episode in model.ep_info_buffer] == [7, 7]
    declared = on_threads(lambda: gym.wrappers.TimeLimit(endless(), 400), 1)
    assert Reinforce("MlpPolicy", declared, n_episodes=1).learn(1).num_timesteps == 400


@pytest.mark.parametrize(
    ("error", "arrives_as"), [(KeyError("jam"), KeyError), (SystemExit("jam"), RuntimeError), (None, RuntimeError)]
)
def test_an_envs_exception_arrives_with_its_traceback(on_threads, error, arrives_as):
    class Jammed(Erratic):
        def step(self, action):
            raise error or Stubborn("jam", threading.Lock())

    with pytest.raises(arrives_as, match="jam") as caught:
        Reinforce("MlpPolicy", on_threads(Jammed, 2)).learn(1)
    assert ", in step\n" in str(caught.value.__cause__) and "reset(seed=" in str(caught.value.__cause__)


def test_a_worker_that_is_killed_loses_nothing(two):
    pids = []

    def kill_one(local, _):
        if len(pids) == 700:
            os.kill(pids[-1], signal.SIGKILL)
        pids.append(local["infos"][0]["pid"])
        return True

    assert np.array_equal(weights(two, callback=kill_one, n_episodes=32), weights(two, n_episodes=32))
    assert not psutil.pid_exists(pids[699]) and len(set(pids)) >= 2


def fails_at(seed, error):
    class Fragile(Erratic):
        def reset(self, **kwargs):
            if kwargs.get("seed") == seed:
                raise error
            return super().reset(**kwargs)

    return Fragile


def test_the_episode_that_kills_its_workers_is_named(on_threads):
    def batch(make):
        return Reinforce("MlpPolicy", on_threads(make, 2), n_episodes=30, seed=0).learn(1).rollout_buffer

    seed = batch(Erratic).episode_seeds[5]
    with pytest.raises(RuntimeError, match=rf"3 workers died .* reset\(seed={seed}\)"):
        batch(fails_at(seed, Death))


def test_a_spare_episode_cannot_fail_the_run(on_threads):
    def seeds(make, n_workers, n_steps):
        model = Reinforce("MlpPolicy", on_threads(make, n_workers), n_steps=n_steps, seed=0)
        return model.learn(1).rollout_buffer.episode_seeds.tolist()

    first, spare, *_ = seeds(Erratic, 1, 50)
    assert seeds(fails_at(spare, KeyError), 4, 1) == [first]


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_a_vec_monitor_writes_the_episodes(two):
    env = VecMonitor(two, ".", info_keywords=("pid",))
    batch = Reinforce("MlpPolicy", env, n_episodes=7).learn(1).rollout_buffer
    env.results_writer.close()
    written = load_results(".")
    assert written.l.tolist() == batch.episode_lengths.tolist() and written.r.sum() == pytest.approx(
        batch.rewards.sum()
    )
    assert written.pid.nunique() == 2


def test_a_dask_cluster_gives_the_same_weights_also_when_all_its_workers_die(two):
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        pids = []

        def kill_all(local, _):
            if len(pids) == 700:
                for pid in set(pids):
                    os.kill(pid, signal.SIGKILL)
            pids.append(local["infos"][0]["pid"])
            return True

        with EpisodeWorkers(Erratic, cluster=f" {cluster.scheduler_address}\n") as workers:
            assert np.array_equal(weights(workers, callback=kill_all, n_episodes=32), weights(two, n_episodes=32))
        assert len(set(pids[:700])) == 2 and not psutil.pid_exists(pids[699])
        with distributed.Client(cluster, set_as_default=False) as client:
            assert not any(client.run(lambda: bool(remote._kept)).values())


SCRIPT = """
import sys, time
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
from sb3_reinforce import EpisodeWorkers, Reinforce

class Slow(CartPoleEnv):
    def step(self, action):
        print("playing", flush=True)
        time.sleep(1000)

gym.register("Slow-v0", Slow)
try:
    Reinforce("MlpPolicy", EpisodeWorkers(lambda: gym.make("Slow-v0"), 1)).learn()
except KeyboardInterrupt:
    print("stopped", flush=True)
    sys.stdin.read()
"""


def test_ctrl_c_leaves_no_worker_and_an_env_may_be_registered_in_the_script():
    Path("script.py").write_text(SCRIPT)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job would ignore it
    with subprocess.Popen(
        [sys.executable, "script.py"], text=True, start_new_session=True, preexec_fn=hear_ctrl_c, **pipes
    ) as run:
        try:
            assert run.stdout.readline() == "playing\n"
            workers = [x for x in psutil.Process(run.pid).children() if "resource_tracker" not in str(x.cmdline())]
            os.killpg(run.pid, signal.SIGINT)
            assert run.stdout.readline() == "stopped\n"
            assert len(workers) == 1 and not workers[0].is_running()
            assert run.communicate(timeout=60)[1] == ""
        finally:
            run.kill()


def test_a_module_that_registers_its_env_gives_no_warning(monkeypatch, tmp_path, capfd):
    Path("registering.py").write_text(
        "import gymnasium as gym\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
        "gym.register('Registered-v0', 'registering:CartPoleEnv')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import_module("registering")
    with EpisodeWorkers("Registered-v0", 1) as env:
        assert Reinforce("MlpPolicy", env, n_episodes=1).learn(1).num_timesteps
    assert not capfd.readouterr().err
