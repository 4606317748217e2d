"""The pointer policy, and the travelling salesman."""

from itertools import permutations

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_reinforce import PointerPolicy, Reinforce, ReinforceWithBaseline
from sb3_reinforce.experiments import make_model
from toys import Spaces, weights


class Knapsack(gym.Env):
    """Pack items until none fits. Weights are in grams, and the mask comes from a method."""

    def __init__(self, n=8):
        self.observation_space = spaces.Dict(items=spaces.Box(0, 1e4, (n, 2)), context=spaces.Box(0, 1e4, (1,)))
        self.action_space = spaces.Discrete(n)

    def observe(self):
        return {"items": self.items, "context": np.float32([self.room])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.items = self.np_random.uniform([100, 0], [1000, 50], (self.action_space.n, 2)).astype(np.float32)
        self.room, self.left = 1500.0, np.ones(self.action_space.n, bool)
        return self.observe(), {}

    def action_masks(self):
        return self.left & (self.items[:, 0] <= self.room)

    def step(self, action):
        assert self.action_masks()[action]
        self.room, self.left[action] = self.room - self.items[action, 0], False
        return self.observe(), float(self.items[action, 1]), not self.action_masks().any(), False, {}


def test_a_tours_return_is_minus_its_length():
    env, cities = gym.make("Tour-v0", n_cities=4), np.array([[0, 0], [0.3, 0], [0.3, 0.4], [0, 0.4]])
    lengths = set()
    for route in permutations([1, 2, 3]):
        env.reset(options={"cities": cities})
        steps = [env.step(city) for city in route]
        assert [step[2] for step in steps] == [False, False, True] and not steps[-1][0]["action_mask"].any()
        lengths.add(round(-sum(step[1] for step in steps), 9))
    assert lengths == {1.4, 1.6, 1.8}  # round the rectangle, or with both diagonals and either pair of sides


def test_a_salesman_sees_the_cities_round_their_middle():
    cities = [[0.5, 0], [0.9, 0.5], [0.1, 0.5]]  # he is south of the middle, so east is a quarter turn anticlockwise
    items = gym.make("Tour-v0", n_cities=3).reset(options={"cities": cities})[0]["items"]
    assert items[1:, 4:] == pytest.approx(np.array([[0.4, 0.5], [0.4, -0.5]]))


def test_what_a_salesman_sees():
    env = gym.make("Tour-v0", n_cities=3)
    env.reset(options={"cities": [[0.3, 0], [0.3, 0.4], [0, 0]]})
    observation = env.step(1)[0]
    # He faces home, which is due south. City 2 is 0.4 ahead and 0.3 to the west, which is on his right.
    assert observation["items"][2, :5] == pytest.approx([0.4, -0.3, 0.5, 0.3, 0]) and observation[
        "context"
    ] == pytest.approx(0.4)
    with pytest.raises(ValueError, match="has not been visited"):
        env.step(1)


def test_the_batched_tour_is_the_ordinary_one():
    one, batch = gym.make("Tour-v0", n_cities=6, render_mode="rgb_array"), gym.make_vec("Tour-v0", 3, n_cities=6)
    one.reset(seed=4), batch.reset(seed=4)
    for city in [3, 1, 5, 2, 4]:
        (observation, *outcome, _), (observations, *outcomes, info) = one.step(city), batch.step(np.full(3, city))
        assert outcome == [x[0] for x in outcomes] and one.observation_space.contains(observation)
        assert all(np.array_equal(x, info.get("final_obs", observations)[key][0]) for key, x in observation.items())
    assert one.render().shape == (512, 512, 3) and observations["action_mask"].sum() == 3 * 5


def test_nearest_neighbour_scores_what_is_published():
    env, total = gym.make_vec("Tour-v0", 4000), 0
    observation, _ = env.reset(seed=0)
    for _ in range(19):
        distances = np.where(observation["action_mask"], observation["items"][:, :, 2], np.inf)
        observation, rewards, *_ = env.step(distances.argmin(1))
        total -= rewards.mean()
    assert total == pytest.approx(4.50, abs=0.03)  # Kool, van Hoof and Welling (2019)


@pytest.fixture
def scrambled():
    model = Reinforce("PointerPolicy", gym.make("Tour-v0", n_cities=7), seed=0).learn(1)
    model.policy.load_from_vector(weights(model) + np.random.default_rng(0).normal(0, 0.2, len(weights(model))))
    return model


@th.no_grad()
def scores(policy, observation):
    tensor = policy.obs_to_tensor(observation)[0]
    return policy.get_distribution(tensor).distribution.probs[0].numpy(), policy.predict_values(tensor).item()


def test_neither_order_nor_padding_matters(scrambled):
    observation, _ = gym.make("Tour-v0", n_cities=7).reset(seed=0)
    order = np.random.default_rng(0).permutation(10)
    padded = observation | {
        "items": np.vstack([observation["items"], np.full((3, 6), 9)])[order],
        "action_mask": np.append(observation["action_mask"], [0] * 3)[order],
    }
    (plain, value), (moved, same_value) = (scores(scrambled.policy, x) for x in (observation, padded))
    assert plain.std() > 0.01 and moved == pytest.approx(np.append(plain, [0] * 3)[order], abs=1e-6)
    assert value == pytest.approx(same_value, abs=1e-5)


def test_the_agent_gives_the_policys_own_numbers(scrambled):
    scrambled.collect_rollouts(scrambled.env, scrambled._setup_learn(1)[1], batch := scrambled.rollout_buffer)
    tensor = scrambled.policy.obs_to_tensor(batch.observations)[0]
    log_prob = scrambled.policy.evaluate_actions(tensor, th.tensor(batch.actions.ravel()))[1].detach().numpy()
    assert batch.log_probs == pytest.approx(log_prob, abs=1e-5)
    scrambled.policy.save("policy")
    copy = PointerPolicy.load("policy")
    greedy = scrambled.predict(batch.observations, deterministic=True)[0]
    assert np.array_equal(copy.predict(batch.observations, deterministic=True)[0], greedy)


def test_a_model_trained_on_10_cities_runs_on_25(algorithm):
    model = algorithm("PointerPolicy", gym.make_vec("Tour-v0", 32, n_cities=10), seed=0).learn(25_000)
    larger = make_vec_env("Tour-v0", 10, seed=0, env_kwargs={"n_cities": 25})
    assert evaluate_policy(model, larger, 20)[0] > -7, "a random tour is 13 long"
    model.save("model")
    assert algorithm.load("model", larger).learn(1).rollout_buffer.episode_lengths[0] == 24
    model.set_env(gym.make_vec("Tour-v0", 32, n_cities=5))
    assert model.learn(1, reset_num_timesteps=False).rollout_buffer.episode_lengths[0] == 4
    with pytest.raises(ValueError, match="this env has"):
        algorithm.load("model", Knapsack())


def test_a_knapsack_in_grams_with_episodes_of_unequal_length():
    model = Reinforce("PointerPolicy", make_vec_env(Knapsack, 16), baseline="leave_one_out", group_size=4, seed=0)
    before = np.mean([episode["r"] for episode in model.learn(400).ep_info_buffer])
    assert np.mean([episode["r"] for episode in model.learn(6000).ep_info_buffer]) > 1.25 * before
    assert len(set(model.rollout_buffer.episode_lengths)) > 1


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(0, 1, (3, 2)), "Box 'items'"),
        (spaces.Dict(items=spaces.Box(0, 1, (3, 2)), other=spaces.Box(0, 1)), "at most"),
        (spaces.Dict(items=spaces.Box(0, 1, (4, 2))), r"Discrete\(4\)"),
    ],
)
def test_other_spaces_are_refused(space, message):
    with pytest.raises(ValueError, match=message):
        Reinforce("PointerPolicy", Spaces(space))


def test_net_arch_is_refused_with_what_to_use():
    with pytest.raises(TypeError, match=r"'net_arch'.*width and n_layers"):
        Reinforce("PointerPolicy", "Tour-v0", policy_kwargs={"net_arch": [8]})


def test_padding_that_a_method_forbids_reaches_neither_the_statistics_nor_the_critic(critic_algorithm):
    class Padded(Knapsack):
        def observe(self):
            self.items[-2:] = 9999, self.padding  # too heavy to be allowed
            return super().observe()

    models = []
    for Padded.padding in 0, 5000:
        models.append(critic_algorithm("PointerPolicy", Padded(), n_episodes=8, seed=0).learn(60))
    assert weights(models[0]) == pytest.approx(weights(models[1]), abs=1e-5)


def test_the_tour_finds_its_policy():
    with pytest.raises(ValueError, match="Use 'PointerPolicy'"):
        Reinforce("MultiInputPolicy", "Tour-v0")
    assert type(make_model("reinforce", "Tour-v0").policy) is PointerPolicy


def test_the_bootstrap_sees_masks_that_come_from_a_method():
    model = ReinforceWithBaseline("PointerPolicy", gym.wrappers.TimeLimit(Knapsack(), 2), n_episodes=20, seed=0)
    batch = model.learn(200).rollout_buffer
    before, forbidden = model.agent.final_values(batch), ~batch.action_masks[batch.last_rows[batch.truncated]]
    batch.final_observations["items"][forbidden] *= 3
    assert forbidden.any() and before.any() and np.array_equal(model.agent.final_values(batch), before)
