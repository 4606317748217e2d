import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from reinforce_envs import GridWorld

UP, DOWN, LEFT, RIGHT = range(4)
MAZE = "S.#G\n.X..\nG..X"


@pytest.mark.parametrize(
    ("actions", "cell", "total", "terminated"),
    [
        ([RIGHT] * 3, [0, 3], 8, True),
        ([DOWN, RIGHT], [1, 1], -6, True),
        ([UP, LEFT], [0, 0], -2, False),
        ([DOWN] * 5, [3, 0], -5, False),
    ],
)
def test_paths(actions, cell, total, terminated):
    env = gym.make("GridWorld-v0")
    assert env.reset()[0].tolist() == [0, 0]
    steps = [env.step(action) for action in actions]
    assert steps[-1][0].tolist() == cell and steps[-1][0].dtype == np.float32
    assert sum(step[1] for step in steps) == total
    assert steps[-1][2] is terminated


def test_time_limit():
    env = gym.make("GridWorld-v0")
    env.reset()
    assert [env.step(UP)[3] for _ in range(100)] == [False] * 99 + [True]


def test_walls_rewards_and_index():
    env = GridWorld(MAZE, goal_reward=3, step_reward=-0.5, observation=" Index")
    env.reset()
    steps = [env.step(action)[:3] for action in (RIGHT, RIGHT, LEFT, DOWN, DOWN)]
    assert steps == [(1, -0.5, False), (1, -0.5, False), (0, -0.5, False), (4, -0.5, False), (8, 3, True)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kwargs", [{}, {"layout": MAZE, "slip": 0.3, "observation": "index"}, {"layout": "SG"}, None])
def test_checkers(kwargs, monkeypatch):
    monkeypatch.setitem(GridWorld.metadata, "render_fps", 1000)
    env = gym.make("ShortCorridor-v0") if kwargs is None else gym.make("GridWorld-v0", **kwargs)
    check_env(env.unwrapped)
    sb3_check_env(env)


@pytest.mark.parametrize(
    "typed",
    [
        "\n\n    S.#G\n\t.X..  \n\n G..X\n",
        "s.#g\r\n.x..\r\ng..x\r\n",
        "\ufeffS . # G\n. X . .\nG . . X",
        ["S.#G", ".X..\n", "G..X"],
    ],
)
def test_maps_as_people_type_them(typed):
    assert GridWorld(typed).grid.tolist() == [list(row) for row in MAZE.split()]


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"layout": "\n  S.G\n  .?."}, "line 3, column 4"),
        ({"layout": "S.G\n.."}, "line 2, column 3"),
        ({"layout": "S.G\n....."}, "line 2, column 4"),
        ({"layout": "S.G\r\n..s"}, "line 2, column 3: a second start"),
        ({"layout": "#S G#"}, "line 1, column 3: this space"),
        ({"layout": "..G"}, "no start"),
        ({"layout": " \n"}, "no start"),
        ({"layout": "S.."}, "no goal"),
        ({"layout": "SG" + "." * 10**6}, "limit"),
        ({"slip": 1.5}, "slip"),
        ({"goal_reward": float("nan")}, "goal_reward"),
        ({"observation": "pixels"}, "observation"),
        ({"render_mode": "svg"}, "render_mode"),
    ],
)
def test_bad_arguments(kwargs, message):
    with pytest.raises(ValueError, match=message):
        GridWorld(**kwargs)


@pytest.mark.parametrize("action", [-1, 4, 1.5])
def test_bad_action(action):
    with pytest.raises(ValueError, match="action must be"):
        GridWorld().step(action)


def test_rendering():
    import pygame

    envs = {mode: gym.make("GridWorld-v0", render_mode=mode) for mode in ("ansi", "rgb_array", "human")}
    for env in envs.values():
        env.reset()
        env.step(DOWN)
    assert envs["ansi"].render() == "S . . G\nA X . .\n. . . .\n. . . .\n"
    image = envs["rgb_array"].render()
    assert [image[y, x].argmax() for y, x in [(96, 96), (32, 224), (96, 32)]] == [0, 1, 2]  # red, green, blue
    assert np.array_equal(pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1), image)
    envs["human"].close()


@pytest.mark.parametrize(
    "line", ["import reinforce_envs; n = ''", "import sb3_reinforce; n = ''", "n = 'reinforce_envs:'"]
)
def test_registration_is_light(line):
    code = f"import sys, gymnasium\n{line}\ngymnasium.make(n + 'GridWorld-v0').reset()\n"
    subprocess.run([sys.executable, "-c", code + "assert not {'torch', 'scipy'} & set(sys.modules)"], check=True)


def test_batched_matches_separate_envs():
    kwargs = {"layout": MAZE, "max_episode_steps": 5}
    batched, separate = (gym.make_vec("GridWorld-v0", 7, mode, **kwargs) for mode in ("vector_entry_point", "sync"))
    assert np.array_equal(batched.reset()[0], separate.reset()[0])
    for actions in np.random.default_rng(0).integers(4, size=(200, 7)):
        for ours, theirs in zip(batched.step(actions)[:4], separate.step(actions)[:4], strict=True):
            assert np.array_equal(ours, theirs)


def test_slip_is_a_uniform_random_action():
    # Going right from the start: 0.6 + 0.1 right, 0.1 down, and up or left (0.2) stay put.
    expected = {0: 0.2, 1: 0.7, 4: 0.1}
    env = GridWorld(slip=0.4, observation="index")
    assert {to: chance for chance, to, _, _ in env.P[0][RIGHT]} == pytest.approx(expected)
    env.reset(seed=0)
    single = [(env.reset(), env.step(RIGHT)[0])[1] for _ in range(5000)]
    batched = gym.make_vec("GridWorld-v0", 5000, slip=0.4, observation="index")
    batched.reset(seed=0)
    for cells in single, batched.step(np.full(5000, RIGHT))[0]:
        assert {cell: np.mean(np.equal(cells, cell)) for cell in expected} == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("turn", [0, 1])
def test_the_t_maze_is_drawn_with_the_side_that_pays(turn):
    env = gym.make("TMaze-v0", length=2, render_mode="rgb_array")
    sign = env.reset(seed=0)[0][0]
    start = env.render()
    corner = start[3 if sign < 0 else -4, -4]
    assert corner[1] > corner[0], "green"
    for action in 0, 0, turn:
        env.step(action)
    end, third = env.render(), len(start) // 3
    assert [not np.array_equal(end[rows], start[rows]) for rows in (slice(third), slice(-third, None))] == [
        not turn,
        turn,
    ]
