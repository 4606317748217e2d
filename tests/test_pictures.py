import gymnasium as gym
import numpy as np
import pytest
from matplotlib import pyplot as plt
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_reinforce import Reinforce, ReinforceWithBaseline, analysis
from toys import Batches, probabilities, values


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("cls", [ReinforceWithBaseline, A2C, PPO])
def test_pictures_show_the_models_numbers(cls):
    env, history = gym.make("GridWorld-v0", layout="S.G\n#X."), analysis.TrainingHistory()
    model = cls("MlpPolicy", env, n_steps=64, seed=0, tensorboard_log="logs").learn(200, history, log_interval=1)
    cells = [[0, 0], [0, 1], [1, 2]]
    policy = probabilities(model, cells)

    up, down, left, right = analysis.plot_policy(model).axes[0].collections
    assert np.column_stack([up.Y, up.X]).tolist() == cells
    assert np.column_stack([-up.V, down.V, -left.U, right.U]) == pytest.approx(0.45 * policy, abs=1e-6)

    bars = analysis.plot_action_probabilities(model, (1, 2)).axes[0].patches
    assert [bar.get_height() for bar in bars] == pytest.approx(policy[2], abs=1e-6)

    learned, exact = (ax.images[-1].get_array() for ax in analysis.plot_values(model).axes[:2])
    assert learned.compressed() == pytest.approx(values(model, cells), abs=1e-4)
    assert exact[0, 0] == pytest.approx(analysis.exact_return(model, gamma=0.99))

    reward, mean, loss, length = (ax.lines[0].get_ydata() for ax in analysis.plot_training(history, window=3).axes)
    monitor = model.get_env().envs[0]
    assert reward.tolist() == monitor.episode_returns and length.tolist() == monitor.episode_lengths
    assert mean[[0, 4]] == pytest.approx([reward[0], reward[2:5].mean()])
    assert len(loss) == model._n_updates // getattr(model, "n_epochs", 1)


def test_history_leaves_out_surplus_episodes():
    history, batches = analysis.TrainingHistory(), Batches()
    Reinforce("MlpPolicy", make_vec_env("GridWorld-v0", 4), n_episodes=4, seed=0).learn(500, [history, batches])
    assert sorted(history.lengths) == sorted(batches["episode_lengths"])


def test_refusals():
    model = Reinforce("MlpPolicy", "GridWorld-v0")
    with pytest.raises(ValueError, match="learns no values"):
        analysis.plot_values(model)
    with pytest.raises(ValueError, match="cell must be"):
        analysis.plot_action_probabilities(model, (0, 4))
    with pytest.raises(ValueError, match="needs a GridWorld"):
        analysis.plot_policy(Reinforce("MlpPolicy", "CartPole-v1"))
    model.save("model")
    with pytest.raises(ValueError, match="pass one"):
        analysis.plot_policy(Reinforce.load("model"))
