from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_reinforce import Reinforce, ReinforceWithBaseline
from sb3_reinforce.rollout import VectorEnvAdapter, infos
from test_collector import assert_whole
from toys import IMAGE, Batches, Scripted, ShortOrLong, Spaces, train_for

MODES = [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]


def timed(mode, cls=SyncVectorEnv, lengths=(1, 3, 4), **kwargs):
    return cls([partial(Scripted, [1] * n, n, False, True) for n in lengths], autoreset_mode=mode, **kwargs)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("batch", [{"n_episodes": 7}, {"n_steps": 1}, {"n_steps": 6}])
def test_the_filler_never_enters_a_batch(algorithm, mode, batch):
    model = algorithm("MlpPolicy", timed(mode, copy=False), **batch)
    assert_whole(batches := train_for(model, 100), {1, 3, 4})
    assert (batches["rewards"] == 1).all() and batches["truncated"].all()
    assert np.array_equal(batches["final_observations"][:, 2], batches["episode_lengths"])
    assert {(episode["r"], episode["l"]) for episode in model.ep_info_buffer} == {(1, 1), (3, 3), (4, 4)}


@pytest.mark.parametrize("mode", MODES)
def test_one_env_skips_no_item(mode):
    batches = train_for(Reinforce("MlpPolicy", timed(mode, lengths=[2]), n_episodes=2), total_episodes=8)
    assert batches["observations"][::2, 1].tolist() == list(range(8))


@pytest.mark.filterwarnings("ignore:An episode was cut")
@pytest.mark.parametrize("mode", MODES)
def test_the_cap(mode):
    env = SyncVectorEnv([partial(ShortOrLong, 9)] * 3, autoreset_mode=mode)
    assert_whole(train_for(Reinforce("MlpPolicy", env, n_episodes=9, max_episode_steps=6, seed=0), 1500), {1, 6})


def test_set_env_and_load(algorithm):
    model = algorithm("MlpPolicy", timed(MODES[0]), n_steps=4).learn(10)
    model.save("model")
    model.set_env(timed(MODES[1], AsyncVectorEnv))
    for resumed in model, algorithm.load("model", timed(MODES[0], lengths=[3, 4])):
        assert_whole(train_for(resumed, 40, reset_num_timesteps=False), {1, 3, 4})
        resumed.get_env().close()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("policy", "space"), [("CnnPolicy", IMAGE), ("MultiInputPolicy", spaces.Dict(a=spaces.Discrete(3), b=IMAGE))]
)
def test_images_and_dicts(mode, policy, space):
    env = SyncVectorEnv([partial(Spaces, space, spaces.MultiBinary(2))] * 2, autoreset_mode=mode)
    buffer = ReinforceWithBaseline(policy, env, n_episodes=4).learn(1).rollout_buffer
    final = buffer.final_observations
    assert (final if policy == "CnnPolicy" else final["b"]).shape == (2, 1, 36, 36)


@pytest.mark.parametrize("mode", MODES)
def test_callbacks_and_wrappers_see_sb3s_infos(mode):
    finals = []

    def step(hook):
        finals.extend(info["terminal_observation"] for info in hook.locals["infos"] if info["TimeLimit.truncated"])

    model = Reinforce("MlpPolicy", VecNormalize(VectorEnvAdapter(timed(mode, lengths=[4]))), n_episodes=3)
    model.learn(1, batches := Batches(step))
    assert np.array_equal(batches["final_observations"], finals) and (np.array(finals)[:, 2] != 4).all()


def test_others_get_an_end_together_with_the_next_start():
    env = Reinforce("MlpPolicy", timed(MODES[0], lengths=[2, 3], copy=False)).learn(1).get_env()
    env.reset()
    seen = []
    for _ in range(6):
        observations, rewards, dones, step_infos = env.step([0, 0])
        final = step_infos[0].get("terminal_observation", [None] * 3)
        seen.append((observations[0, 2], rewards[0], dones[0], step_infos[0]["TimeLimit.truncated"], final[2]))
    assert seen == [(1, 1, False, False, None), (2, 1, False, False, None), (0, 0, True, True, 2)] * 2


def test_evaluation_starts_each_episode_with_an_empty_memory():
    class SameStart(gym.Wrapper):
        def reset(self, **_):
            return self.env.reset(seed=0)

    def make():
        return Monitor(SameStart(gym.make("CartPole-v1")))

    model = ReinforceWithBaseline("MlpLstmPolicy", SyncVectorEnv([make]), seed=0).learn(3000)
    on_own_env, on_plain_env = (evaluate_policy(model, env, 4) for env in (model.get_env(), make()))
    assert on_own_env == on_plain_env and on_own_env[1] == 0


def test_statistics_come_from_gymnasiums_recorder():
    env = gym.wrappers.vector.RecordEpisodeStatistics(timed(MODES[0], lengths=[3, 3]))
    model = Reinforce("MlpPolicy", gym.wrappers.vector.TransformReward(env, lambda r: r / 10), n_steps=5).learn(1)
    assert {episode["r"] for episode in model.ep_info_buffer} == {3}


def test_batched_cartpole_needs_no_work_per_env(monkeypatch):
    made, row = [], infos._row
    monkeypatch.setattr(infos, "_row", lambda *args: made.append(1) or row(*args))
    model = ReinforceWithBaseline("MlpPolicy", gym.make_vec("CartPole-v1", 512), n_steps=30, seed=0).learn(1)
    assert not made
    assert (model.rollout_buffer.rewards == 1).all()
    assert model.rollout_buffer.episode_lengths.mean() == pytest.approx(22.2, abs=1.5)  # a random policy's


@pytest.mark.filterwarnings("ignore:EnvPool seeds are fixed", "ignore:.*precision lowered")
def test_envpool():
    envpool = pytest.importorskip("envpool")
    model = ReinforceWithBaseline("MlpPolicy", envpool.make_gymnasium("CartPole-v1", num_envs=16, seed=0), seed=0)
    batches = train_for(model, 100_000)
    assert (batches["rewards"] == 1).all() and batches["episode_lengths"].max() <= 500
    assert np.abs(model.rollout_buffer.observations[model.rollout_buffer.episode_starts]).max() <= 0.05
    assert batches.seen["episode_lengths"][-1].mean() > 150


def test_refusals():
    with pytest.raises(ValueError, match="autoreset_mode"):
        Reinforce("MlpPolicy", timed(AutoresetMode.DISABLED))
    with pytest.raises(ValueError, match="filler"):
        Reinforce("MlpPolicy", VecFrameStack(VectorEnvAdapter(timed(MODES[0])), 2)).learn(1)
