"""On a plain DummyVecEnv, an env that has finished its share of the batch waits."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import ProgressBarCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_reinforce import Reinforce
from toys import Batches, Hook, Scripted, ShortOrLong, train_for


def scripted(*lengths):
    return DummyVecEnv([lambda n=n: Monitor(Scripted([1] * n, name=n)) for n in lengths])


@pytest.mark.parametrize("batch", [{}, {"n_episodes": 2}, {"n_episodes": 7}, {"n_steps": 30}])
@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
def test_counts_and_monitor_files_hold_exactly_what_was_trained_on(algorithm, batch, wrap):
    model = algorithm("MlpPolicy", wrap(make_vec_env(ShortOrLong, 5, monitor_dir="logs")), seed=0, **batch)
    batches = train_for(model, 1500)
    model.env.close()
    assert model.num_timesteps == len(batches["rewards"])
    assert sorted(load_results("logs")["l"]) == sorted(batches["episode_lengths"])
    assert model.logger.name_to_value["rollout/unused_fraction"] == 0


def test_envs_take_turns():
    model, played = Reinforce("MlpPolicy", scripted(1, 2, 3), n_episodes=2), []
    model.learn(
        total_episodes=6, callback=Hook(None, lambda _: played.append(model.rollout_buffer.episode_envs.tolist()))
    )
    assert played == [[0, 1], [0, 2], [1, 2]]


def test_callbacks_see_every_round_at_full_width():
    seen = []

    def note(hook):
        seen.append([hook.num_timesteps, *(hook.locals[key].tolist() for key in ("rewards", "dones", "counted"))])
        assert all(len(hook.locals[key]) == 2 for key in ("infos", "new_obs", "actions", "values", "obs_tensor"))
        hook.locals["rewards"] *= 10

    model = Reinforce("MlpPolicy", scripted(1, 3), n_episodes=2).learn(1, Hook(note))
    assert seen == [
        [2, [1, 1], [True, False], [True, True]],
        [3, [0, 1], [False, False], [False, True]],
        [4, [0, 1], [False, True], [False, True]],
    ]
    assert model.rollout_buffer.rewards.tolist() == [10] * 4


def test_sb3s_progress_bar_counts_only_the_envs_that_played():
    Reinforce("MlpPolicy", scripted(1, 4), n_episodes=2).learn(20, bar := ProgressBarCallback())
    assert bar.pbar.n == 20


def test_vec_normalize_learns_only_from_the_steps_that_were_played():
    env = VecNormalize(scripted(1, 9), gamma=1)
    Reinforce("MlpPolicy", env, n_episodes=2).learn(1)
    assert env.obs_rms.count == pytest.approx(2 + 10, abs=0.01)
    assert env.ret_rms.mean == pytest.approx(np.mean([1, *range(1, 10)]), abs=0.01)


def test_a_batch_of_images_stays_near_one_episode_an_env():
    class Frames(gym.Env):
        observation_space, action_space = spaces.Box(0, 255, (4, 4, 1), np.uint8), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.zeros((4, 4, 1), np.uint8), {}

        def step(self, action):
            return np.zeros((4, 4, 1), np.uint8), 1.0, self.np_random.random() < 0.001, False, {}

    batches = Batches(lambda hook: hook.num_timesteps < 100_000)
    Reinforce("MlpPolicy", make_vec_env(Frames, 16), seed=0, policy_kwargs={"net_arch": []}).learn(10**7, batches)
    assert len(batches.seen["rewards"]) > 2 and max(map(len, batches.seen["episode_lengths"])) <= 20
