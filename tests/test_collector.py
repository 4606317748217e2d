"""Which steps reach a batch."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_reinforce import Reinforce, ReinforceWithBaseline
from toys import Batches, Hook, InStep, Scripted, ShortOrLong, train_for, vec, weights


def assert_whole(batches, lengths):
    """Each episode's clock runs from 0 without a gap, in one episode of one env, to an allowed length."""
    assert len(batches["episode_lengths"])
    for episode in np.split(batches["observations"], batches["episode_lengths"].cumsum()[:-1]):
        assert episode[:, 2].tolist() == list(range(len(episode))) and len(episode) in lengths
        assert (episode[:, :2] == episode[0, :2]).all()


@pytest.mark.parametrize("batch", [{}, {"n_episodes": 16}, {"n_episodes": 21}, {"n_steps": 5}, {"n_steps": 200}])
def test_long_and_short_episodes_count_alike(batch, source):
    model, logged = Reinforce("MlpPolicy", source(make_vec_env(ShortOrLong, 16)), seed=0, **batch), []
    batches = Batches()
    model.learn(40_000, [batches, Hook(rollout_end=lambda _: logged.extend(e["l"] for e in model.ep_info_buffer))])
    assert_whole(batches, {1, 50})
    assert np.mean(batches["episode_lengths"] == 50) == pytest.approx(0.5, abs=0.05)
    assert np.mean(np.equal(logged, 50)) == pytest.approx(0.5, abs=0.05)
    if "n_episodes" in batch:
        assert {len(lengths) for lengths in batches.seen["episode_lengths"]} == {batch["n_episodes"]}


def test_surplus_steps_are_counted_but_not_used():
    env = DummyVecEnv([lambda: Monitor(Scripted([1] * 2)), lambda: Monitor(Scripted([1] * 8))])
    model = Reinforce("MlpPolicy", InStep(env), n_episodes=2).learn(1)
    assert (model.num_timesteps, len(model.rollout_buffer)) == (16, 10)
    assert model.logger.name_to_value["rollout/unused_fraction"] == 6 / 16
    assert sorted(episode["l"] for episode in model.ep_info_buffer) == [2, 8]


def test_few_steps_are_unused_on_16_cartpoles(algorithm):
    model = algorithm("MlpPolicy", InStep(make_vec_env("CartPole-v1", 16)), seed=0)
    assert len(train_for(model, 100_000)["rewards"]) / model.num_timesteps > 0.75


def test_one_env_skips_no_item(source):
    model = Reinforce("MlpPolicy", source(vec(lambda: Scripted([1, 1]))), n_episodes=3)
    seen = [train_for(model, 12, reset_num_timesteps=False)["observations"][::2, 1] for _ in range(2)]
    assert np.concatenate(seen).tolist() == list(range(12))


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("batch", [{"n_episodes": 6}, {"n_steps": 10}])
def test_the_cap_cuts_an_endless_env(algorithm, n_envs, batch, source):
    env = source(vec(lambda: Scripted([1], terminates=False), n_envs))
    model = algorithm("MlpPolicy", env, max_episode_steps=7, **batch)
    with pytest.warns(UserWarning, match="cut at max_episode_steps") as caught:
        batches = train_for(model, 100)
    assert len(caught) == 1
    assert_whole(batches, {7})
    assert batches["truncated"].all() and (batches["final_observations"][:, 2] == 7).all()
    assert {episode["r"] for episode in model.ep_info_buffer} == {7}


@pytest.mark.filterwarnings("ignore:An episode was cut")
def test_the_tail_of_a_cut_episode_is_left_out(source):
    env = source(make_vec_env(ShortOrLong, 4, env_kwargs={"long": 9}))
    model = Reinforce("MlpPolicy", env, max_episode_steps=6, seed=0)
    assert_whole(batches := train_for(model, 3000), {1, 6})
    assert np.array_equal(batches["truncated"], batches["episode_lengths"] == 6)


def test_default_cap():
    with pytest.warns(UserWarning, match="TimeLimit"):
        model = Reinforce("MlpPolicy", Scripted([1], terminates=False)).learn(1)
    assert len(model.rollout_buffer) == 10_000
    declared = gym.wrappers.TimeLimit(Scripted([1], terminates=False), 10_050)  # and so no warning
    assert len(Reinforce("MlpPolicy", declared).learn(1).rollout_buffer) == 10_050


class Lives(Scripted):
    """A game of three lives, of 2 + `name` steps each."""

    ale = property(lambda self: self)

    def __init__(self, name):
        super().__init__([1] * 3 * (2 + name), name)

    def lives(self):
        return 3 - self.t // (2 + self.name)


def test_envs_that_cannot_be_reset_early(source):
    env = source(make_vec_env(lambda: Monitor(ShortOrLong(9), allow_early_resets=False), 3))
    assert_whole(train_for(Reinforce("MlpPolicy", env, n_steps=4, seed=0), 2000), {1, 9})

    env = DummyVecEnv([lambda name=name: EpisodicLifeEnv(Monitor(Lives(name))) for name in (2, 5)])
    model = Reinforce("MlpPolicy", source(env), n_episodes=2)
    batches = train_for(model, 400)
    for name, _, t in batches["observations"][batches["episode_lengths"].cumsum() - batches["episode_lengths"]]:
        assert t in (0, 3 + name, 5 + 2 * name), "a life starts one no-op after the last one ended"
    assert {episode["l"] for episode in model.ep_info_buffer} <= {12, 21}, "only whole games are logged"


@pytest.mark.filterwarnings("ignore:An episode was cut")
def test_an_endless_env_that_cannot_be_reset(source):
    env = source(vec(lambda: Monitor(Scripted([1], terminates=False), allow_early_resets=False)))
    with pytest.raises(ValueError, match="cannot be reset early"):
        Reinforce("MlpPolicy", env, max_episode_steps=5).learn(100)


class ReusingEnv(Scripted):
    def observe(self):
        array = vars(self).setdefault("array", np.zeros(3, np.float32))
        array[:] = super().observe()
        return array


class ReusingVecEnv(VecEnvWrapper):
    def reuse(self, *arrays):
        kept = vars(self).setdefault("kept", {})
        for index, array in enumerate(arrays):
            kept.setdefault(index, array.copy())[:] = array
        return [kept[index] for index in range(len(arrays))]

    def reset(self):
        return self.reuse(self.venv.reset())[0]

    def step_wait(self):
        *arrays, infos = self.venv.step_wait()
        return *self.reuse(*arrays), infos


@pytest.mark.parametrize("reuser", ["env", "VecEnv", "VecFrameStack"])
def test_reused_arrays_change_nothing(reuser):
    def run(cls, outer):
        env = DummyVecEnv([lambda n=n: cls(list(range(n)), n, terminates=False, truncates=True) for n in (3, 5)])
        return train_for(
            ReinforceWithBaseline(
                "MlpPolicy", outer(VecFrameStack(env, 2) if reuser == "VecFrameStack" else env), n_steps=4, seed=0
            ),
            60,
        )

    if reuser == "env":
        copying, reusing = (run(cls, lambda env: env) for cls in (Scripted, ReusingEnv))
    else:
        copying, reusing = (run(Scripted, outer) for outer in (InStep, ReusingVecEnv))
    for name in copying.seen:
        assert np.array_equal(copying[name], reusing[name]), name
    assert np.array_equal(copying["final_observations"][:, -1], copying["episode_lengths"])


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
def test_stepping_the_envs_ourselves_gives_sb3s_steps(wrap):
    ours, sb3s = (wrap(make_vec_env("Pendulum-v1", 3, seed=0, env_kwargs={"max_episode_steps": 4})) for _ in range(2))
    sb3s.reset()

    def compare(hook):
        observations, rewards, dones, infos = sb3s.step(hook.locals["clipped_actions"])
        assert hook.locals["new_obs"] == pytest.approx(observations) and hook.locals["new_obs"].dtype == np.float32
        assert hook.locals["rewards"] == pytest.approx(rewards, rel=1e-5) and (hook.locals["dones"] == dones).all()
        for info, expected in zip(hook.locals["infos"], infos, strict=True):
            assert info.keys() == expected.keys() and info["TimeLimit.truncated"] == expected["TimeLimit.truncated"]
            assert info.get("terminal_observation") == pytest.approx(expected.get("terminal_observation"), abs=1e-5)

    assert Reinforce("MlpPolicy", ours, n_episodes=6).learn(96, Hook(compare))._n_updates == 4


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("field", ["observation", "reward"])
def test_bad_numbers_are_named_before_any_update(algorithm, field, bad, source):
    class Broken(Scripted):
        def observe(self):
            return np.array([bad if field == "observation" and self.t == 2 else 0, 0, 0], np.float32)

    rewards = [0, 0, bad if field == "reward" else 0, 0]
    env = source(DummyVecEnv([lambda: Scripted([1] * 4), lambda: Broken(rewards)]))
    model = algorithm("MlpPolicy", env, n_episodes=2)
    before = weights(model)
    with pytest.raises(ValueError, match=f"{field} is NaN or infinite in env 1 at step 6"):
        model.learn(100)
    assert np.array_equal(weights(model), before)


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_nan_logits_are_named(env_id, hooked):
    model = Reinforce("MlpPolicy", env_id)
    model.policy.action_net.bias.data[0] = np.nan
    if hooked:
        model.policy.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="logits or means are NaN in env 0 at step 1"):
        model.learn(10)


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
def test_statistics_without_a_monitor_are_raw(wrap):
    model = Reinforce("MlpPolicy", wrap(vec(lambda: Scripted([10, 20]), 2))).learn(1)
    assert {(episode["r"], episode["l"]) for episode in model.ep_info_buffer} == {(30, 2)}


@pytest.mark.parametrize("given", ["raw", "vec"])
@pytest.mark.parametrize("by", ["EvalCallback", "EvalCallback, with no wrappers", "hand"])
def test_evaluating_on_the_training_env_is_refused(given, by):
    model = Reinforce("MlpPolicy", env := Scripted([1] * 9) if "no wrappers" in by else gym.make("CartPole-v1"))
    shared = env if given == "raw" else model.get_env()
    callback = EvalCallback(shared, eval_freq=5, verbose=0, warn=False)
    if by == "hand":
        callback = Hook(lambda hook: (hook.n_calls == 5 and evaluate_policy(model, shared, 1, warn=False)) or None)
    with pytest.raises(ValueError, match="evaluation its own env"):
        model.learn(100, callback)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("use", ["evaluate", "step", "raw"])
def test_using_the_env_between_two_learns(n_envs, use, source):
    model = Reinforce("MlpPolicy", env := source(make_vec_env(lambda: Scripted([1] * 5), n_envs)), n_steps=5).learn(10)
    if use == "evaluate":
        evaluate_policy(model, env, 3)
    elif use == "step":
        env.step(np.zeros(n_envs, int))
    else:
        env.envs[-1].unwrapped.reset(), env.envs[-1].unwrapped.step(0)
    assert_whole(train_for(model, 30, reset_num_timesteps=False), {5})


@pytest.mark.parametrize("early_resets", [True, False])
@pytest.mark.parametrize("how", ["callback", "ctrl-c"])
def test_resuming_after_a_stop(algorithm, how, early_resets, source):
    def stop(hook):
        if hook.n_calls == 12 and how == "ctrl-c":
            raise KeyboardInterrupt
        return hook.n_calls < 12

    env = source(vec(lambda: Monitor(Scripted([1] * 5), allow_early_resets=early_resets)))
    model = algorithm("MlpPolicy", env, n_episodes=2)
    with pytest.raises(KeyboardInterrupt) if how == "ctrl-c" else np.errstate():
        model.learn(100, Hook(stop))
    assert (model.num_timesteps, model._n_updates) == (12, 1)
    assert_whole(train_for(model, 30, reset_num_timesteps=False), {5})
    assert {episode["l"] for episode in model.ep_info_buffer} == {5}


def test_a_limit_that_is_raised_later():
    env = gym.wrappers.TimeLimit(Scripted([1], terminates=False), 10)
    model = Reinforce("MlpPolicy", env, n_episodes=1).learn(1)
    env._max_episode_steps = 50
    assert len(model.learn(1).rollout_buffer) == 50


def test_edited_rewards_stay_out_of_the_statistics(source):
    model = Reinforce("MlpPolicy", source(vec(lambda: Scripted([1, 2]))))
    model.learn(1, Hook(lambda hook: hook.locals["rewards"].fill(0)))
    assert {episode["r"] for episode in model.ep_info_buffer} == {3}
