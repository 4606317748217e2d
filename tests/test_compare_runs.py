"""One run: how it is trained, stopped and scored."""

import io

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from lab import record_of, setup_of
from lab_envs import Scaled, Stubborn
from sb3_reinforce import NaturalReinforce, Reinforce
from sb3_reinforce.experiments import evaluation, probe
from sb3_reinforce.experiments.evaluation import episode_seeds, play
from sb3_reinforce.experiments.models import build
from sb3_reinforce.experiments.run import run

pytest_plugins = ["lab_fixture"]


def replayed(model, env, seeds):
    """The greedy return, by a plain loop."""
    total = 0
    for seed in seeds:
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            observation, reward, *ends, _ = env.step(model.predict(observation, deterministic=True)[0])
            total, done = total + reward, any(ends)
    return total / len(seeds)


def test_seeds_share_no_episodes():
    evaluation_seeds = [own for seed in range(200) for group in episode_seeds(seed) for own in group]
    assert len(set(evaluation_seeds)) == 200 * 60 and min(evaluation_seeds) >= 200

    setup = setup_of("CartPole-v1", "a2c", n_envs=4)
    starts = [build(A2C, setup.settings, setup.task.maker, seed).env.reset() for seed in range(3)]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 3 * 4


@pytest.mark.parametrize("env", ["GridWorld-v0:slip=0.2", "lab_envs:Lottery-v0", "lab_envs:Careless-v0", "CartPole-v1"])
def test_a_policy_that_stays_the_same_has_a_flat_curve(env):
    curve = record_of(env, "reinforce:learning_rate=0", steps=20)["greedy_curve"]
    assert len(curve) == 21 and len(set(curve)) == 1


def test_returns_are_exact_where_the_env_has_a_table():
    setup = setup_of("GridWorld-v0:slip=0.2", "reinforce:learning_rate=0.01", steps=2000)
    record, saved, _ = run(setup, 0)
    assert record["greedy_curve"][-1] == record["final_return"] > record["greedy_curve"][0]
    assert max(record["greedy_curve"]) <= setup.task.facts.best + 1e-9
    model, env = Reinforce.load(io.BytesIO(saved)), make_vec_env(setup.task.maker, 20, seed=0)
    for column, deterministic in ("final_return", True), ("sampled_return", False):
        mean, std = evaluate_policy(model, env, 2000, deterministic)
        assert record[column] == pytest.approx(mean, abs=4 * std / 2000**0.5)


def test_a_table_is_not_trusted_where_the_env_departs_from_it():
    def noisy(env):
        return gym.wrappers.TransformObservation(
            env, lambda x: x + np.random.rand(2).astype("f"), env.observation_space
        )

    assert setup_of("GridWorld-v0").task.facts.best == 8 and setup_of("CliffWalking").task.facts.best == -13
    assert setup_of("FrozenLake", wrappers=gym.wrappers.FlattenObservation).task.facts.best == pytest.approx(
        0.744, 1e-3
    )
    assert setup_of("GridWorld-v0", wrappers=noisy).task.facts.best is None
    assert setup_of("GridWorld-v0", wrappers=Scaled).task.facts.best is None
    # Moving up stays put, for 20 steps of −1 and a toll of 100 each.
    assert record_of("lab_envs:Tolled-v0", Stubborn, steps=20)["final_return"] == -2020


@pytest.mark.parametrize(
    ("algorithm", "steps"), [("reinforce:max_episode_steps=20000", 20), ("reinforce", 10_500)], ids=["cap", "found"]
)
def test_an_env_that_ends_itself_late_is_scored_to_its_end(algorithm, steps):
    setup = setup_of("lab_envs:PaysLate-v0:length=10500", algorithm, steps=steps)
    model = build(setup.algorithm, setup.settings, setup.task.maker, 0)
    evaluator = evaluation.Evaluator(model, setup.task.maker, 0, setup.task.facts.horizon, False)
    assert evaluator.curve_point() == 1


def test_an_endless_env_is_cut_at_one_horizon_for_all_and_the_report_says_so(lab, monkeypatch):
    monkeypatch.setattr(probe, "DEFAULT_HORIZON", 3)
    env = "lab_envs:PaysLate-v0:length=1000"
    result = lab(env, ["a2c", "reinforce:max_episode_steps=5"], out="out")
    assert "100 of the episodes that scored a2c were cut at 5 steps" in result.summary
    assert "scored ppo were cut at 5 steps" in lab(env, ["ppo"], out="out").summary
    with pytest.raises(ValueError, match="horizon is 5 there and 9 here"):
        lab(env, ["mean:max_episode_steps=9"], out="out")


def test_a_goal_out_of_reach_is_never_solved(lab, capsys):
    layout = ["S" + "." * 59, *["." * 60] * 58, "." * 59 + "G"]
    result = lab(algorithms=["reinforce"], env_kwargs={"layout": layout, "observation": "position"})
    for text in result.summary, capsys.readouterr().err:
        assert "out of reach: it is 118 steps away, and the time limit is 100" in text
    assert result.runs[0]["solved"] is None


@pytest.mark.parametrize(
    ("env", "kwargs", "reason"),
    [
        ("GridWorld-v0", {"layout": "XS..G", "max_episode_steps": 2}, "3 steps away"),
        ("GridWorld-v0", {"layout": "XS..G", "max_episode_steps": 3}, None),
        ("GridWorld-v0", {"layout": "S.X.G"}, "no path"),
        ("GridWorld-v0", {"layout": "S#G"}, "no path"),
        ("FrozenLake-v1", {"max_episode_steps": 5}, "6 steps away"),
        ("Taxi", {}, None),
    ],
)
def test_which_goals_are_in_reach(env, kwargs, reason):
    task = setup_of(env, env_kwargs=kwargs).task
    assert reason in task.facts.out_of_reach if reason else task.facts.out_of_reach is None
    assert (task.threshold is None) == bool(reason)


@pytest.mark.parametrize("best", [8, -8, 3e-9, -3e-9])
def test_without_a_threshold_solved_is_within_5_percent_of_the_best_in_any_units(best):
    one_move = {"layout": "SG", "goal_reward": best, "step_reward": -abs(best)}
    assert setup_of("GridWorld-v0", env_kwargs=one_move).task.threshold / best == pytest.approx(1 - np.sign(best) / 20)


@pytest.mark.parametrize(("name", "cls"), [("natural:normalize_observations=True", NaturalReinforce), ("a2c", A2C)])
def test_observation_statistics_are_saved_with_the_model(name, cls):
    setup = setup_of("Pendulum-v1:max_episode_steps=10", name, steps=2400, tuned=True)
    record, saved, _ = run(setup, 0)
    model = cls.load(io.BytesIO(saved))
    assert model.policy.features_extractor.count > 1000
    assert replayed(model, setup.task.maker(), episode_seeds(0)[1]) == pytest.approx(record["final_return"], rel=1e-4)


@pytest.mark.parametrize(
    ("env", "algorithm"),
    [
        ("CartPole-v1", "sb3_contrib:MaskablePPO:normalize=True,n_steps=64,learning_rate=0.01"),
        ("CartPole-v1", "stable_baselines3:DQN:normalize=True"),
        ("Pendulum-v1", "stable_baselines3:SAC:normalize=True,policy_kwargs=dict(net_arch=[8])"),
    ],
)
def test_other_kinds_of_policy_are_saved_with_their_statistics_too(env, algorithm):
    masks = [(ActionMasker, {"action_mask_fn": lambda _: [True, True]})] if "Maskable" in algorithm else []
    setup = setup_of(f"{env}:max_episode_steps=30", algorithm, steps=150, wrappers=masks)
    record, saved, _ = run(setup, 0)
    model = setup.algorithm.load(io.BytesIO(saved))
    assert replayed(model, setup.task.maker(), episode_seeds(0)[1]) == pytest.approx(record["final_return"], rel=1e-4)


@pytest.mark.parametrize("algorithm", ["a2c:stats_window_size=7", "reinforce:n_episodes=5", DQN])
def test_solving_is_timed_by_the_last_100_episodes(algorithm):
    # Every episode lasts 3 steps and pays −3, so the window is full at episode 100.
    kwargs = {"layout": "S#G", "max_episode_steps": 3, "observation": "index"}
    for threshold, expected in (-3, (True, 100, 300)), (-2, (False, None, None)):
        record = record_of("GridWorld-v0", algorithm, steps=330, env_kwargs=kwargs, threshold=threshold)
        assert (record["solved"], record.get("episodes_to_solve"), record.get("steps_to_solve")) == expected


@pytest.mark.parametrize(
    "algorithm",
    [
        "stable_baselines3:DQN:learning_starts=10",
        "sb3_contrib:TRPO:n_steps=32,batch_size=32",
        "sb3_contrib:RecurrentPPO:n_steps=32,batch_size=32,n_epochs=1,policy_kwargs=dict(lstm_hidden_size=4)",
        "sb3_contrib:ARS:n_delta=2",
    ],
)
def test_any_sb3_algorithm_is_stopped_at_the_budget(algorithm):
    setup = setup_of("CartPole-v1:max_episode_steps=5", algorithm, steps=70)
    record, saved, _ = run(setup, 0)
    assert (record["final_return"], record["steps"], record["episodes"]) == (5, 70, 14) and record["updates"]
    assert setup.algorithm.load(io.BytesIO(saved)).num_timesteps <= 72


def test_a_subclass_is_scored_by_its_own_predict():
    right = record_of("GridWorld-v0", "lab_envs:Stubborn:always=3,gamma=0.5", steps=20)
    assert right["final_return"] == right["sampled_return"] == 8
    assert record_of("GridWorld-v0", (Stubborn, {"always": 0}), steps=20)["final_return"] == -100


def test_an_algorithm_that_takes_masks_is_scored_with_them():
    record = record_of("lab_envs:OneDoor-v0", "sb3_contrib:MaskablePPO:n_steps=8,batch_size=8,n_epochs=1", steps=20)
    assert record["final_return"] == record["sampled_return"] == record["random_return"] == 1


def test_evaluation_carries_a_policys_state_within_an_episode():
    seen = []

    def act(observations, state, episode_start):
        seen.append((state, episode_start.tolist()))
        return np.zeros(2, int), (state or 0) + 1

    envs = [gym.make("PaysLate-v0", length=length) for length in (2, 9)]
    returns, n_cut = play(act, envs, [0, 1], horizon=3)
    assert seen == [(None, [True, True]), (1, [False, False]), (2, [False, False])]
    assert (returns.tolist(), n_cut) == ([1, 0], 1)


@pytest.mark.parametrize("batched", [False, True])
def test_wrappers_and_tuple_observations(batched):
    options = {"steps": 60, "n_envs": 2, "batched": batched}
    wrappers = ["lab_envs:Scaled:factor=10", (gym.wrappers.ClipReward, {"max_reward": 7}), Scaled]
    record = record_of("CartPole-v1:max_episode_steps=3", "reinforce:n_episodes=4", wrappers=wrappers, **options)
    assert record["final_return"] == record["training_curve"][-1] == 3 * min(10, 7) * 2
    assert record["solved"] is None  # CartPole's threshold is for its own rewards
    blackjack = record_of("Blackjack-v1", "reinforce:n_episodes=4", **options)
    assert blackjack["updates"] and -1 < blackjack["sampled_return"] < 0.3


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("algorithm", ["reinforce:n_episodes=4", "a2c"])
def test_the_training_curve_keeps_tiny_returns(algorithm, batched):
    options = {"steps": 60, "n_envs": 2, "batched": batched, "wrappers": [(Scaled, {"factor": 1e-9})]}
    record = record_of("CartPole-v1:max_episode_steps=3", algorithm, **options)
    assert record["training_curve"][-1] == pytest.approx(3e-9, rel=1e-5, abs=0)
