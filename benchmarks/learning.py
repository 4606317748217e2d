"""What the three algorithms learn at their default settings. About six minutes on two cores."""

from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from common import over_seeds, show
from reinforce_envs import optimal_policy
from sb3_reinforce import NaturalReinforce, Reinforce, ReinforceWithBaseline
from sb3_reinforce.analysis import TrainingHistory, exact_return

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
    **{name: partial(gym.make, name) for name in ("CartPole-v1", "Acrobot-v1", "MountainCarContinuous-v0")},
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


def sixteen_cartpoles(algorithm, seed):
    model = algorithm("MlpPolicy", make_vec_env("CartPole-v1", 16), seed=seed)
    model.learn(200_000, history := TrainingHistory())
    return 1 - sum(history.lengths) / model.num_timesteps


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
    for algorithm in ALGORITHMS[:2]:
        unused = max(over_seeds(partial(sixteen_cartpoles, algorithm), 6))
        rows.append([f"16 CartPoles, {algorithm.__name__}: most unused, of 6 seeds", f"{unused:.0%}"])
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
