"""What the three algorithms learn at their default settings. About 15 minutes on two cores."""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from common import over_seeds, show
from reinforce_envs import optimal_policy
from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline
from sb3_reinforce.analysis import TrainingHistory, exact_return
from sb3_reinforce.experiments.tables import number

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from small_envs import EndlessShop, Thermostat, Warehouse, WhichIsLarger

ALGORITHMS = (Reinforce, ReinforceWithBaseline, NaturalReinforce)
SLIPPERY = """
    S.....
    .X..X.
    ...X..
    .X....
    ...X.X
    .....G
"""
MAZE = """
    S..#......
    .#.#.####.
    .#...#....
    .####.#.##
    ......#...
    ##.##.###.
    ...#......
    .###.####.
    .#...#....
    ...#...#.G
"""
SPARSE = {"goal_reward": 1, "obstacle_reward": 0, "step_reward": 0}
TASKS = {
    "Slippery 6 × 6": partial(gym.make, "reinforce_envs:GridWorld-v0", layout=SLIPPERY, slip=0.2, **SPARSE),
    "Maze 10 × 10": partial(gym.make, "reinforce_envs:GridWorld-v0", layout=MAZE, **SPARSE),
    **{name: partial(gym.make, name) for name in ("CartPole-v1", "MountainCarContinuous-v0")},
}

AWKWARD = {
    "Numbers from 0 to 1, declared up to 100; 15,000 steps (best 10)": (WhichIsLarger, 1, 15_000),
    "A thermostat around 38 degrees (best about 59)": (Thermostat, 1, 100_000),
    "Orders from 0 to 900 (a good rule: −57,000)": (Warehouse, 1, 100_000),
    "A shop that never closes, per 1,000 steps": (EndlessShop, 1, 100_000),
    "CartPole on 64 ordinary envs": ("CartPole-v1", 64, 100_000),
}


def played(model, make, seed, deterministic=True):
    return evaluate_policy(model, make_vec_env(make, 10, seed=seed + 10**6), 50, deterministic)[0]


def gridworld(algorithm, seed):
    return exact_return(algorithm("MlpPolicy", gym.make("GridWorld-v0"), seed=seed).learn(), deterministic=True)


def cartpole_with_baseline(seed):
    """The episodes until the last 100 average 450, and the lowest 20-episode mean from then on."""
    ReinforceWithBaseline("MlpPolicy", "CartPole-v1", seed=seed).learn(200_000, history := TrainingHistory())
    means = {n: np.convolve(history.returns, np.ones(n) / n, "valid") for n in (20, 100)}
    if means[100].max() < 450:
        return np.inf, 0
    solved = 100 + np.argmax(means[100] >= 450)
    return solved, means[20][solved - 20 :].min()


def cartpole_plain(seed):
    model = Reinforce("MlpPolicy", "CartPole-v1", seed=seed).learn(total_episodes=1000)
    return played(model, TASKS["CartPole-v1"], seed, deterministic=False)


def bare(algorithm, make, n_envs, steps, seed):
    """The mean of the last 100 training episodes. For a task that never ends, the reward in 1,000 steps."""
    model = algorithm("MlpPolicy", make_vec_env(make, n_envs), seed=seed).learn(steps)
    rewards, lengths = np.mean([(episode["r"], episode["l"]) for episode in model.ep_info_buffer], axis=0)
    return 1000 * rewards / lengths if make is EndlessShop else rewards


def default_score(algorithm, make, seed):
    model = algorithm("MlpPolicy", make(), seed=seed).learn(200_000)
    exact = hasattr(make().unwrapped, "P")
    return exact_return(model, deterministic=True) if exact else played(model, make, seed)


if __name__ == "__main__":
    rows = [["Measure, over 20 seeds", "Result"]]
    for algorithm in ALGORITHMS[:2]:
        solved = sum(np.isclose(over_seeds(partial(gridworld, algorithm), 20), 8))
        rows.append([f"GridWorld, {algorithm.__name__}: greedy return 8", f"{solved} of 20"])
    episodes, lowest = np.transpose(over_seeds(cartpole_with_baseline, 20))
    rows.append(["CartPole with baseline: median episodes to 450", f"{np.median(episodes):.0f}"])
    rows.append(["  20-episode mean never under 400 again", f"{sum(lowest >= 400)} of 20"])
    rows.append(["CartPole, plain, 1,000 episodes: median score", f"{np.median(over_seeds(cartpole_plain, 20)):.0f}"])
    show(rows)

    rows = [["Median (worst) of 5 seeds", *(algorithm.__name__ for algorithm in ALGORITHMS[1:])]]
    for name, case in AWKWARD.items():
        runs = [over_seeds(partial(bare, algorithm, *case), 5) for algorithm in ALGORITHMS[1:]]
        rows.append([name, *(f"{number(np.median(scores))} ({number(min(scores))})" for scores in runs)])
    show(rows)

    rows = [["Median (worst) greedy return", *(algorithm.__name__ for algorithm in ALGORITHMS)]]
    for name, make in TASKS.items():
        best = optimal_policy(make()).expected_return if hasattr(make().unwrapped, "P") else None
        rows.append([name + (f" (best {best:.2f}), 10 seeds" if best else ", 4 seeds")])
        for algorithm in ALGORITHMS:
            scores = np.array(over_seeds(partial(default_score, algorithm, make), 10 if best else 4))
            digits, near = (2, f", {sum(scores >= 0.8 * best)} at 80%") if best else (0, "")
            rows[-1].append(f"{np.median(scores):.{digits}f} ({scores.min():.{digits}f}){near}")
    show(rows)
