"""Action masks, however they arrive."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.maskable.utils import get_action_masks
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from sb3_reinforce import NaturalReinforce, Reinforce
from sb3_reinforce.analysis import exact_gradient, exact_return, measure_estimator
from sb3_reinforce.experiments import compare
from sb3_reinforce.experiments.envs import EnvMaker
from sb3_reinforce.experiments.probe import _random_play
from test_storage import STORED
from toys import TABULAR, Fork, Hook, InStep, Spaces, lockstep, vec, weights

pytest_plugins = ["lab_fixture"]

RAGGED = spaces.MultiDiscrete([2, 4, 3])


class Picky(gym.Env):
    """Allows other actions at each step, and raises on a forbidden one. Its final observation allows nothing."""

    def __init__(self, way="method", action_space=None, form=np.array):
        self.way, self.form, self.action_space = way, form, action_space or spaces.Discrete(5)
        self.sizes = np.ravel(getattr(self.action_space, "nvec", None) if action_space else 5)
        self.mask = np.zeros(self.sizes.sum(), bool)  # one array, which is written over
        self.observation_space = spaces.Box(0, 9, (1,))
        if way == "observation":
            self.observation_space = spaces.Dict(
                t=self.observation_space, action_mask=spaces.Box(0, 1, self.mask.shape)
            )
        if way == "method":
            self.action_masks = lambda: self.form(self.mask)

    def show(self, last):
        starts = self.sizes.cumsum() - self.sizes
        self.mask[:] = self.np_random.random(len(self.mask)) < 0.3
        self.mask[starts + self.np_random.integers(self.sizes)] = True
        self.mask &= not last
        t = np.float32([self.t])
        observation = {"t": t, "action_mask": self.mask.astype(np.float32)} if self.way == "observation" else t
        return observation, {"action_mask": self.form(self.mask)} if self.way == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(False)

    def step(self, action):
        assert self.mask[self.sizes.cumsum() - self.sizes + action].all(), "a forbidden action"
        self.t += 1
        last = self.t == 6 or self.np_random.random() < 0.2
        observation, info = self.show(last)
        return observation, float(np.sum(action)), last and self.t < 6, self.t == 6, info


KINDS = {
    "waiting": lambda make: make_vec_env(make, 3),
    "lockstep": lambda make: lockstep(make, 3),
    "subprocess": lambda make: SubprocVecEnv([make] * 2, "fork"),
    "next_step": lambda make: SyncVectorEnv([make] * 3),
    "same_step": lambda make: SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode.SAME_STEP),
    "async": lambda make: AsyncVectorEnv([make] * 2, context="fork"),
}


def model_for(algorithm, env, way="method", policy=None, **kwargs):
    policy = policy or ("MultiInputPolicy" if way == "observation" else "MlpPolicy")
    return algorithm(policy, env, **{"use_masking": way == "info" or None, "n_steps": 30, "seed": 0} | kwargs)


def assert_allowed(batch, sizes=(5,)):
    columns = np.cumsum(sizes) - sizes + batch.actions
    assert np.take_along_axis(batch.action_masks, columns, axis=1).all() and not batch.action_masks.all()


@pytest.mark.parametrize("way", ["method", "observation", "info"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_way_on_every_kind_of_env(algorithm, way, kind):
    model = model_for(algorithm, KINDS[kind](partial(Picky, way, RAGGED)), way).learn(200)
    model.get_env().close()
    assert_allowed(model.rollout_buffer, RAGGED.nvec)
    assert np.isfinite(weights(model)).all() and model._n_updates > 1


@pytest.mark.parametrize(
    "form",
    [lambda m: m, np.ndarray.tolist, lambda m: m.astype(np.int8), lambda m: m * 1.0, lambda m: (m[:2], m[2:6], m[6:])],
    ids=["reused", "list", "ints", "floats", "by_component"],
)
def test_masks_in_any_form(form, source):
    plain, other = (model_for(Reinforce, source(vec(partial(Picky, "method", RAGGED, f), 2))) for f in (np.array, form))
    assert np.array_equal(weights(plain.learn(100)), weights(other.learn(100)))


class Own(ActorCriticPolicy):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs)


@pytest.mark.parametrize("agent", ["numpy", "torch", "own"])
@pytest.mark.parametrize("logits", [0, 1e4])
def test_log_probabilities_and_extreme_logits(algorithm, agent, logits):
    model = model_for(algorithm, Picky(), policy=Own if agent == "own" else None, ent_coef=0.1, target_kl=0.01)
    if agent == "torch":
        model.policy.action_net.register_forward_hook(lambda *_: None)
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data = logits * th.tensor([1.0, -1, 0, 1, -1])
    seen = []
    batch = model.learn(1, Hook(lambda hook: seen.append(hook.locals["log_probs"].item()))).rollout_buffer
    assert_allowed(batch)
    assert (batch.action_masks.sum(1) == 1).any() and seen == pytest.approx(batch.log_probs, abs=1e-5)
    if not logits:
        assert batch.log_probs == pytest.approx(-np.log(batch.action_masks.sum(1)), abs=1e-6)
    logged = [model.logger.name_to_value[f"train/{name}"] for name in ("grad_norm", "entropy", "approx_kl")]
    assert np.isfinite(logged).all() and np.isfinite(weights(model)).all()


def test_a_million_samples_hold_no_forbidden_action():
    model = model_for(Reinforce, Picky())
    model.policy.action_net.bias.data = 1e4 * th.tensor([1.0, -1, 0, 1, -1])
    masks = np.random.default_rng(0).random((100_000, 5)) < 0.3
    masks[~masks.any(1), 1] = True
    for _ in range(10):
        model.agent.begin_rollout(len(masks))
        actions = model.agent.act(np.zeros((len(masks), 1), np.float32), np.arange(len(masks)), masks)
        assert masks[np.arange(len(masks)), actions].all()


def test_a_mask_that_allows_everything_changes_nothing(algorithm):
    envs = gym.make("CartPole-v1"), ActionMasker(gym.make("CartPole-v1"), lambda _: [True, True])
    plain, masked = (model_for(algorithm, env, ent_coef=0.1).learn(60) for env in envs)
    assert masked.uses_masks and not plain.uses_masks and weights(plain) == pytest.approx(weights(masked), abs=1e-3)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([0] * 5, "allows no action"),
        ([0, -np.inf] + [0] * 3, "has a negative or NaN entry"),
        ([1] * 4, "has 4 entries in place of 5"),
        (None, "is a NoneType and no array"),
    ],
)
def test_a_bad_mask_is_named(source, bad, message):
    env = DummyVecEnv([Picky, lambda: ActionMasker(Picky(), lambda env: bad)])
    with pytest.raises(ValueError, match=f"action mask {message} in env 1 at step 2"):
        model_for(Reinforce, source(env)).learn(1)


def test_a_bad_mask_for_predict_is_named():
    model, observations = model_for(Reinforce, env := Picky()), np.zeros((5, 1))
    for bad, message in (np.ones(5, bool), "has 5 entries in place of 25"), (env.action_masks, "is a function"):
        with pytest.raises(ValueError, match=message):
            model.predict(observations, action_masks=bad)


class MaskedFork(Fork):
    """With a third action, a copy of the first. Which of the three are allowed depends on the state."""

    def __init__(self):
        super().__init__()
        self.moves, self.n_actions, self.action_space = self.moves[:, [0, 1, 0]], 3, spaces.Discrete(3)

    def action_mask(self, state):
        return [[0, 1, 1], [1, 1, 1], [1, 0, 0], [1, 1, 0]][state % 4]

    def action_masks(self):
        return self.action_mask(self.state)


def test_the_masked_gradient_is_the_exact_one(algorithm, source):
    kwargs = {"gamma": 1, "n_episodes": 12, "policy_kwargs": TABULAR, "baseline": "mean", "seed": 0}
    model = algorithm("MlpPolicy", source(vec(MaskedFork, 3)), **kwargs)
    th.nn.init.normal_(model.policy.action_net.weight, std=0.3)
    report = measure_estimator(model, 400, warmup=20)
    assert report.standard_error < 0.06 and report.looks_unbiased
    start, step, returns = weights(model), 0.02 * report.exact / np.linalg.norm(report.exact), []
    for sign in (1, -1):
        model.policy.load_from_vector(start + sign * step)
        returns.append(exact_return(model))
    assert (returns[0] - returns[1]) / 2 == pytest.approx(report.exact @ step, rel=5e-3)
    model.learn(0, use_masking=False).policy.load_from_vector(start)
    assert np.linalg.norm(exact_gradient(model) - report.exact) > 0.1 * np.linalg.norm(report.exact)


def test_a_model_trained_with_masks_never_acts_without(algorithm):
    model_for(algorithm, Picky()).learn(1).save("model")
    model, env = algorithm.load("model"), make_vec_env(Picky, 2)
    for use in lambda: model.predict(env.reset()), lambda: evaluate_policy(model, env):
        with pytest.raises(ValueError, match="MaskableEvalCallback"):
            use()
    with pytest.raises(ValueError, match="MaskableEvalCallback"):
        algorithm.load("model", env).learn(50, EvalCallback(make_vec_env(Picky), eval_freq=5))
    with pytest.raises(ValueError, match="no 'action_mask'"):
        algorithm.load("model", Picky("none")).learn(1)
    assert evaluate_with_masks(model, env, 20, deterministic=False)[0] > 0


def test_sb3s_own_tools_when_the_mask_is_in_the_observation(algorithm):
    model = model_for(algorithm, Picky("observation"), "observation").learn(60)
    assert evaluate_policy(model, make_vec_env(partial(Picky, "observation"), 3), 30, deterministic=False)[0] > 0
    assert model.policy.features_extractor.std[1:].tolist() == [1] * 5, "the mask is not normalised"
    with pytest.raises(ValueError, match="norm_obs_keys"):
        model_for(algorithm, VecNormalize(vec(partial(Picky, "observation"))), "observation")
    model_for(algorithm, VecNormalize(vec(partial(Picky, "observation")), norm_obs_keys=["t"]), "observation").learn(60)


@pytest.mark.parametrize("policy", ["MlpPolicy", Own])
def test_predict_takes_masks_on_any_model(policy):
    model, observation = Reinforce(policy, "CartPole-v1"), np.zeros(4, np.float32)
    assert {int(model.predict(observation, action_masks=[0, 1])[0]) for _ in range(20)} == {1}
    assert model.predict(np.array([observation] * 2), deterministic=True, action_masks=np.eye(2))[0].tolist() == [0, 1]
    with pytest.raises(ValueError, match="allows no action"):
        model.predict(observation, action_masks=[0, 0])


def test_a_script_for_maskable_ppo(algorithm):
    def make():
        return Monitor(ActionMasker(Picky("none"), lambda env: env.mask))

    evaluation = MaskableEvalCallback(make(), eval_freq=50, verbose=0)
    model = algorithm(MaskableActorCriticPolicy, make(), gamma=0.4, seed=32, verbose=0)
    model.learn(200, callback=evaluation, use_masking=True).save("model")
    env = make()
    observation, _ = env.reset()
    env.step(algorithm.load("model").predict(observation, action_masks=get_action_masks(env))[0])
    assert evaluation.best_mean_reward > 0


def test_masks_in_info_are_taken_only_when_asked_for():
    assert Reinforce("MlpPolicy", "Taxi-v4").learn(1).rollout_buffer.rewards.min() == -10
    assert Reinforce("MlpPolicy", "Taxi-v4", use_masking=True).learn(1).rollout_buffer.rewards.min() == -1
    with pytest.raises(ValueError, match="no 'action_mask'"):
        Reinforce("MlpPolicy", "CartPole-v1", use_masking=True).learn(1)
    with pytest.raises(ValueError, match="Discrete or MultiDiscrete"):
        Reinforce("MlpPolicy", "Pendulum-v1", use_masking=True)


def test_masks_on_binary_actions_are_not_ignored_without_a_word():
    env = ActionMasker(Spaces(spaces.Discrete(2), spaces.MultiBinary(2)), lambda _: [1, 0, 1, 0])
    with pytest.raises(ValueError, match="MultiDiscrete of twos"):
        Reinforce("MlpPolicy", env)
    assert Reinforce("MlpPolicy", env, use_masking=False).learn(1).rollout_buffer.actions.any()


def test_a_format_1_model_goes_on_without_masks():
    env = ActionMasker(gym.make("Taxi-v4"), lambda env: env.unwrapped.action_mask(env.unwrapped.s))
    model = NaturalReinforce.load(STORED / "taxi.zip", env).learn(1)
    assert model.rollout_buffer.action_masks is None and model.predict(0)[0] in range(6)
    assert NaturalReinforce.load(STORED / "taxi.zip", env, use_masking=None).learn(1).uses_masks


@pytest.mark.parametrize("wrap", [lambda env: env, InStep])
def test_an_interrupted_episode_is_played_out_with_masks(wrap):
    model = model_for(
        Reinforce, wrap(vec(lambda: Monitor(Picky("info"), allow_early_resets=False))), "info", n_steps=200
    )
    with pytest.warns(UserWarning, match="no update"):
        model.learn(100, Hook(lambda hook: bool(hook.locals["dones"][0] or hook.n_calls < 2)))
    assert_allowed(model.learn(50, reset_num_timesteps=False).rollout_buffer)


@pytest.mark.parametrize("way", ["method", "observation"])
@pytest.mark.parametrize("kind", ["next_step", "same_step"])
def test_evaluation_on_a_vector_env_whose_final_mask_allows_nothing(way, kind):
    model = model_for(Reinforce, KINDS[kind](partial(Picky, way)), way).learn(1)
    evaluate = evaluate_with_masks if way == "method" else evaluate_policy
    _, lengths = evaluate(model, model.get_env(), 60, return_episode_rewards=True, warn=False)
    assert set(np.array(lengths) - (kind == "next_step")) == {1, 2, 3, 4, 5, 6}


def test_compare_evaluates_with_masks():
    settings = {"seeds": 1, "steps": 1000, "workers": 1, "progress_bar": False}
    masked, plain = compare("Taxi-v4", ["reinforce:use_masking=True", "reinforce"], **settings).runs
    assert masked["sampled_return"] >= -200 > plain["sampled_return"], "only a forbidden action costs more than 1"


def test_compare_names_a_contender_that_plays_without_masks(lab):
    class Offering(gym.Wrapper):
        def action_masks(self):
            return [True, True, True, True]

    lab("GridWorld-v0", ["reinforce", "a2c"], wrapper=Offering, steps=100, out="out")
    report = Path("out/report.md").read_text(encoding="utf-8")
    assert "but a2c trained and was scored without" in report and "but reinforce" not in report


@pytest.mark.parametrize("kind", ["VecEnvWrapper", "VectorWrapper"])
def test_masks_from_a_wrapper_around_all_envs(kind):
    class Never0(InStep if kind == "VecEnvWrapper" else gym.vector.VectorWrapper):
        def action_masks(self):
            return [[False, True]] * 2

    env = make_vec_env("CartPole-v1", 2) if kind == "VecEnvWrapper" else gym.make_vec("CartPole-v1", 2)
    assert Reinforce("MlpPolicy", Never0(env)).learn(1).rollout_buffer.actions.all()


@pytest.mark.parametrize("way", ["method", "observation"])
def test_compare_probes_an_env_with_allowed_actions(way):
    assert len(list(_random_play(Picky(way, RAGGED), 100))) == 100


def test_compare_keeps_the_mask_of_a_nested_observation():
    def nest(env):
        space = spaces.Dict(
            inner=spaces.Dict(t=env.observation_space["t"]), action_mask=env.observation_space["action_mask"]
        )
        return gym.wrappers.TransformObservation(
            env, lambda x: {"inner": {"t": x["t"]}, "action_mask": x["action_mask"]}, space
        )

    env = EnvMaker(EnvSpec("Picky-v0", lambda: Picky("observation")), wrappers=((nest, {}),))()
    assert_allowed(Reinforce("MlpPolicy", env).learn(1).rollout_buffer)
