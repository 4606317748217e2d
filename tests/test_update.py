"""What one update does, and what many of them learn."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline, StopTrainingOnMeanReward
from sb3_reinforce.analysis import exact_return
from toys import IMAGE, TABULAR, FirstChoice, Hook, Scripted, Spaces, probabilities, train_for, values, weights

SGD = {"net_arch": [], "optimizer_class": th.optim.SGD}


class Counter(Scripted):
    observation_space = spaces.Discrete(6)

    def observe(self):
        return self.t


class Blind(Scripted):
    def observe(self):
        return np.zeros(3, np.float32)


def uniform_sgd(env, algorithm=Reinforce, **kwargs):
    model = algorithm("MlpPolicy", env, 0.1, policy_kwargs=SGD, seed=0, **kwargs)
    th.nn.init.zeros_(model.policy.action_net.weight)
    return model


@pytest.mark.parametrize("kind", [int, float, bool])
def test_returns_sit_beside_their_observations(kind):
    big = kind(100)
    env = DummyVecEnv([lambda: Scripted([kind(1)] * 3, name=0), lambda: Scripted([big] * 2, name=1)])
    buffer = Reinforce("MlpPolicy", env, n_episodes=2, gamma=0.5).learn(1).rollout_buffer
    assert buffer.returns.tolist() == [1.75, 1.5, 1, 1.5 * big, big]
    assert buffer.observations[:, [0, 2]].tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1]]


@pytest.mark.parametrize("algorithm", [Reinforce, ReinforceWithBaseline])
@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({"n_episodes": 1}, [2.75, 3.5, 3]),  # 1 + 2/2 + 3/4, 2 + 3/2, 3
        ({"n_episodes": 1, "discount_gradient": True}, [2.75, 3.5 / 2, 3 / 4]),
        ({"n_steps": 2}, [2.75 / 2, 3.5 / 2, 3 / 2]),  # the divisor is 2, though 3 steps arrive
        ({"n_episodes": 1, "normalize_advantage": True}, np.array([-4, 5, -1]) / 14**0.5),
    ],
)
def test_one_sgd_step_by_hand(algorithm, kwargs, expected):
    model = uniform_sgd(Counter([1, 2, 3]), algorithm, gamma=0.5, **kwargs).learn(1)
    scores = np.eye(2)[model.rollout_buffer.actions.ravel()] - 0.5  # ∇ log softmax at a uniform policy
    moved = model.policy.action_net.weight.detach().numpy().T[:3]
    assert moved == pytest.approx(0.1 * np.array(expected)[:, None] * scores, abs=1e-6)


def test_entropy_bonus_by_hand():
    model = uniform_sgd(Counter([0, 0, 0]), n_episodes=1, ent_coef=0.5)
    model.policy.action_net.bias.data[1] = np.log(3)
    # At p = ¾, dH/dlogit = −p(1 − p) ln 3, and three steps are summed.
    change = model.learn(1).policy.action_net.bias[1].item() - np.log(3)
    assert change == pytest.approx(0.1 * 0.5 * 3 * -(3 / 16) * np.log(3), abs=1e-6)


@pytest.mark.parametrize("algorithm", [Reinforce, ReinforceWithBaseline])
def test_clipping_counts_the_policy_alone(algorithm):
    model = uniform_sgd(Counter([100, 200]), algorithm, n_episodes=1, max_grad_norm=0.5).learn(1)
    assert th.nn.utils.parameters_to_vector(model.policy.action_net.parameters()).norm().item() == pytest.approx(0.05)
    assert model.logger.name_to_value["train/grad_norm"] > 100


def test_parts_add_up_to_the_whole():
    models = [Reinforce("MlpPolicy", "CartPole-v1", 0.1, policy_kwargs=SGD, ent_coef=0.1, seed=0) for _ in range(2)]
    models[1].agent.part_rows = 8
    assert weights(models[0].learn(1)) == pytest.approx(weights(models[1].learn(1)), abs=1e-5)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "GridWorld-v0"])
def test_large_batches_get_sb3s_own_values_and_gradient(env_id):
    model = ReinforceWithBaseline("MlpPolicy", gym.make_vec(env_id, 600), 0.0, value_learning_rate=0.0, seed=0)
    model.policy.load_from_vector(weights(model) + np.random.default_rng(0).normal(0, 0.02, len(weights(model))))
    batch, parameters = model.learn(1).rollout_buffer, list(model.policy.mlp_extractor.policy_net.parameters())
    values, log_prob, _ = model.policy.evaluate_actions(th.tensor(batch.observations), th.tensor(batch.actions[:, 0]))
    expected = th.autograd.grad(-(th.tensor(batch.advantages) * log_prob).sum() / batch.divisor, parameters)
    assert len(batch) > 4096 and batch.values == pytest.approx(values.detach().numpy().ravel(), abs=1e-5)
    for parameter, gradient in zip(parameters, expected, strict=True):
        assert (parameter.grad - gradient).norm() < 1e-4 * gradient.norm()


def test_learning_leaves_the_thread_count_as_it_was():
    before, during = th.get_num_threads(), set()
    th.set_num_threads(2)
    Reinforce("MlpPolicy", "CartPole-v1").learn(1, Hook(lambda _: during.add(th.get_num_threads())))
    assert (during, th.get_num_threads()) == ({1}, 2)
    th.set_num_threads(before)


@pytest.mark.parametrize("target_kl", [1e-4, 1e-2])
def test_kl_bound(algorithm, target_kl):
    rate = {} if algorithm is NaturalReinforce else {"learning_rate": 0.3}
    model = algorithm("MlpPolicy", "CartPole-v1", target_kl=target_kl, n_steps=300, seed=0, **rate)
    for _ in range(4):
        seen = []
        hook = Hook(
            rollout_end=lambda _, seen=seen: seen.append(probabilities(model, model.rollout_buffer.observations))
        )
        model.learn(1, hook, reset_num_timesteps=False)
        old, new = seen[0].astype(float), probabilities(model, model.rollout_buffer.observations)
        kl = (old * np.log(old / new)).sum(axis=1).mean()
        assert target_kl / 10 < kl <= target_kl * 1.01
        assert model.logger.name_to_value["train/approx_kl"] == pytest.approx(kl, rel=0.01)


def test_natural_step_against_an_exact_fisher_solve():
    kwargs = {"cg_damping": 0.05, "cg_max_steps": 100, "target_kl": 1e-4, "n_steps": 200}
    model = NaturalReinforce("MlpPolicy", Spaces(spaces.Box(-1, 3, (2,))), policy_kwargs=TABULAR, seed=0, **kwargs)
    layer = model.policy.action_net
    th.nn.init.normal_(layer.weight)
    theta = lambda: th.cat([layer.weight, layer.bias[:, None]], 1).detach().double().numpy()  # noqa: E731
    before, batch = theta(), model.learn(1).rollout_buffer

    fisher, gradient = np.zeros((9, 9)), np.zeros(9)
    for obs, action, advantage in zip(batch.observations, batch.actions.ravel(), batch.advantages, strict=True):
        x = np.array([*obs, 1], float)
        p = np.exp(before @ x) / np.exp(before @ x).sum()
        fisher += np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) / len(batch)
        gradient += advantage * np.kron(np.eye(3)[action] - p, x)
    exact = np.linalg.solve(fisher + 0.05 * np.eye(9), gradient)
    exact *= (2e-4 / (exact @ fisher @ exact)) ** 0.5
    step = (theta() - before).ravel()
    assert step / np.linalg.norm(step) == pytest.approx(exact / np.linalg.norm(exact), abs=1e-3)
    assert 0.9 < np.linalg.norm(step) / np.linalg.norm(exact) < 1.001


@pytest.mark.parametrize("kwargs", [{}, {"normalize_advantage": True}])
def test_no_gradient_no_step(algorithm, kwargs):
    model = algorithm("MlpPolicy", Scripted([5.0 if kwargs else 0.0]), n_episodes=1, seed=0, **kwargs)
    before = probabilities(model, [[1, 2, 3]])
    assert np.array_equal(probabilities(model.learn(3), [[1, 2, 3]]), before)
    assert np.isfinite(weights(model)).all()


@pytest.mark.parametrize("lengths", [(6, 6), (1, 10)])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
@pytest.mark.expensive
def test_learns_a_late_reward_at_any_scale(algorithm, lengths, scale):
    model = algorithm("MlpPolicy", FirstChoice(lengths, (scale, 2 * scale)), gamma=1, n_steps=200, seed=0)
    assert probabilities(model.learn(12_000), [0])[0, 1] > 0.9


def test_learns_inside_an_offset_box(algorithm):
    class Thirteen(Blind):
        action_space = spaces.Box(10, 20, (1,))

        def step(self, action):
            assert 10 <= action[0] <= 20
            return self.observe(), -((action[0] - 13) ** 2), True, False, {}

    model = algorithm("MlpPolicy", Thirteen([0]), seed=0, n_episodes=16, policy_kwargs={"log_std_init": 0.7})
    model.learn(16 * 400 if algorithm is not NaturalReinforce else 16 * 80)
    assert model.predict(np.zeros(3), deterministic=True)[0] == pytest.approx(13, abs=1)
    model.policy.log_std.data.fill_(2)
    assert train_for(model, 64)["actions"].min() < 10, "the stored actions are the samples"


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_values_follow_the_observation(critic_algorithm, scale):
    model = critic_algorithm("MlpPolicy", Counter([0, 10 * scale]), gamma=0, n_episodes=4, n_value_steps=4, seed=0)
    assert values(model.learn(800), [0, 1]) / scale == pytest.approx([0, 10], abs=0.3)


@pytest.mark.parametrize(
    ("terminates", "bootstrap", "bootstrapped"), [(False, True, True), (False, False, False), (True, True, False)]
)
def test_time_limits(critic_algorithm, terminates, bootstrap, bootstrapped):
    env = Blind([1] * 5, terminates=terminates, truncates=True)
    kwargs = {"bootstrap_truncated": bootstrap, "n_value_steps": 3, "value_learning_rate": 0.03}
    model = critic_algorithm("MlpPolicy", env, gamma=0.9, n_episodes=1, seed=0, **kwargs).learn(750)
    assert model.rollout_buffer.rewards.tolist() == [1] * 5
    if bootstrapped:
        assert values(model, [[0, 0, 0]]) == pytest.approx(10, abs=0.2)
    else:
        assert model.rollout_buffer.returns[0] == pytest.approx(4.0951)


def test_reinforce_has_no_use_for_the_critic():
    model = Reinforce("MlpPolicy", Blind([1] * 5, terminates=False, truncates=True), gamma=0.9, n_episodes=1)
    th.nn.init.constant_(model.policy.value_net.bias, float("nan"))
    assert model.learn(10).rollout_buffer.advantages[0] == pytest.approx(4.0951)


def test_gae_by_hand():
    env = Counter([1, 2], terminates=False, truncates=True)
    model = ReinforceWithBaseline("MlpPolicy", env, gamma=0.5, gae_lambda=0.5, n_episodes=1, policy_kwargs=TABULAR)
    model.policy.value_net.weight.data[0, :3] = th.tensor([4.0, 8, 16])
    # δ_0 = 1 + 8/2 − 4 = 1 and δ_1 = 2 + 16/2 − 8 = 2.
    assert model.learn(1).rollout_buffer.advantages.tolist() == [1 + 2 / 4, 2]


def test_fitting_the_critic_leaves_a_shared_cnn_alone(critic_algorithm):
    model = critic_algorithm("CnnPolicy", Spaces(IMAGE), n_episodes=2, n_value_steps=2, seed=0).learn(1)
    images = model.rollout_buffer.observations
    policy, value = probabilities(model, images), values(model, images)
    model.update_baseline(model.rollout_buffer)
    assert np.array_equal(probabilities(model, images), policy) and not np.allclose(values(model, images), value)
    assert images.dtype == np.uint8


def test_a_change_of_scale_moves_no_prediction():
    model = ReinforceWithBaseline("MlpPolicy", env := Counter([1, 2]), n_episodes=1, seed=0).learn(20)
    before, scale = values(model, [0, 1]), model.critic.scale
    env.rewards, model.value_learning_rate = [1000, 2000], 0.0
    assert np.array_equal(values(model.learn(4), [0, 1]), before) and model.critic.scale > 100 * scale


def test_running_mean_uses_earlier_batches_only():
    model = Reinforce("MlpPolicy", env := Scripted([1, 2]), baseline="Mean", gamma=1, n_episodes=1)
    assert model.learn(1).rollout_buffer.values.tolist() == [0, 0]
    env.rewards = [5, 5, 5]
    assert model.learn(1).rollout_buffer.values.tolist() == [3, 2, 0]


def test_observation_statistics(algorithm):
    model = algorithm("MlpPolicy", "Pendulum-v1", normalize_observations=True, n_steps=200, seed=0)
    seen = train_for(model, 600)["observations"]
    assert model.policy.features_extractor.mean.numpy() == pytest.approx(seen.mean(axis=0), abs=1e-4)
    assert model.policy.features_extractor.std.numpy() == pytest.approx(seen.std(axis=0), rel=1e-4)


def test_defaults_solve_the_gridworld(algorithm):
    assert exact_return(algorithm("MlpPolicy", "GridWorld-v0", seed=0).learn(20_000), deterministic=True) == 8


def test_defaults_solve_cartpole():
    stop = StopTrainingOnMeanReward(450)
    model = ReinforceWithBaseline("MlpPolicy", gym.make("CartPole-v1"), seed=0).learn(callback=stop)
    assert stop.solved and model.num_timesteps < 100_000
    assert evaluate_policy(model, model.get_env(), 5)[0] > 450
