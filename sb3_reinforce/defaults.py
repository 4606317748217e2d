"""
Every heuristic behind a default, each with its reason.

They follow one principle: go by what has been measured, and never by a number in the env's units. No batch is sized
by looking at itself, so none favours an episode for how it goes.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from gymnasium import spaces

TIMESTEPS = 100_000
LOGS_PER_RUN = 200
FEW_UPDATES, ENOUGH_UPDATES = 5, 50  # with the first hardly anything is learned, and the second solves easy tasks
# Each round on a GPU has a fixed cost, so it pays only from this many hidden weights times envs, as with layers of 256
# units on 512 envs. On 1,024 envs an H100 was level with the CPU at 64 units, and 12 times as fast at 512.
GPU_WORK = 2**26


class Effort(NamedTuple):
    """How many rows or iterations to spend, where all would cost too much. Each costs far more under a CNN."""

    mlp: int
    cnn: int


CRITIC_SAMPLE, FISHER_SAMPLE = Effort(256, 16), Effort(1024, 32)
LOGGED_KL_SAMPLE, BOUND_KL_SAMPLE = Effort(128, 16), Effort(32_768, 64)


class Exploration(NamedTuple):
    """The default entropy bonus."""

    size: float  # at its largest, in units of the mean size of an advantage
    share: float = 0.4  # of the budget, over which it fades out


NO_BONUS = Exploration(0.0)


class FirstLayer(NamedTuple):
    """How large a first layer's outputs and biases start, and what the learning rate is multiplied by to suit them."""

    std: float
    bias_std: float
    rate_factor: float = 1.0


# SB3's start makes the first layer's outputs smaller the fewer inputs are not zero, and then all states look alike to
# the next layer. One-hot states stay closer together than measured ones, so that one success teaches them all.
MEASURED_FIRST_LAYER, ONE_HOT_FIRST_LAYER = FirstLayer(0.5, 0.02), FirstLayer(0.2, 0.0)


@dataclass(frozen=True)
class Defaults:
    """What differs between the algorithms. Rates are for one env and layers of 64 units."""

    learning_rate: float
    min_steps: int  # in a batch,
    min_episodes: int  # and about this many episodes
    first_layer: FirstLayer = MEASURED_FIRST_LAYER
    exploration: Exploration = NO_BONUS
    value_learning_rate: float = 0.0
    min_value_steps: int = 0
    grown_steps: int = 400  # the most that a batch grows to as the run goes on
    most_envs: int = 25  # for which the learning rate rises. Beyond, it would overshoot.

    def n_value_steps(self, n_rows: int) -> int:
        """A larger batch makes a longer step, which the critic must keep up with."""
        return min(max(n_rows // 1024, self.min_value_steps), 32)


# With no baseline and small steps, the hidden layers hardly learn, so they must start with varied features. Those
# are larger, so each step moves the policy further. At the full rate, noise would undo what long episodes have taught.
REINFORCE = Defaults(1.5e-3, 128, 4, FirstLayer(1.0, 0.7, rate_factor=2 / 3))
WITH_BASELINE = Defaults(
    4e-3, 64, 1, exploration=Exploration(0.4), value_learning_rate=5e-3, min_value_steps=3, grown_steps=1024
)
NATURAL = Defaults(2e-3, 1024, 4, value_learning_rate=3e-3, min_value_steps=20)


# Scaling observations

CLIP = 10.0  # in standard deviations, as in VecNormalize
OUTLIER, ROWS_PER_OUTLIER = 100, 500  # a wild reading lies this many ranges outside the rest, and is this rare
STATISTICS_ROWS = 4093  # of a larger batch, evenly spread. A prime does not fall in step with episodes of one length.


def statistics_rows(n_columns: int) -> int:
    """How many rows of a batch enter the statistics: fewer where they are wide."""
    return min(max(2**15 // n_columns, 31), STATISTICS_ROWS)


# Exploration


def bounds_are_meant(actions: spaces.Box) -> np.ndarray:
    """
    SB3 refuses infinite actions, so people write ±1e6 or more, or from 0 to a billion or more. Such bounds say nothing
    of the actions' size.
    """
    low, high = actions.low.astype(float), actions.high.astype(float)
    return ~((low == -high) & (high >= 1e6) | (high / 2 - low / 2 >= 5e8) & (low <= 0) & (high >= 0))


def ent_coef(bonus: Exploration, advantage_size: float, entropy_lost: float, progress_remaining: float) -> float:
    """
    The entropy bonus keeps actions alive until their use is found, and then gives way to the reward.

    It grows with the share of its options that the policy has given up. So it costs little where learning needs no
    certainty, and never widens a policy beyond its start.

    :param entropy_lost: Since the first update, for each component of the action
    """
    given_up = max(1 - math.exp(-entropy_lost), 0)
    return bonus.size * advantage_size * given_up * max(1 - (1 - progress_remaining) / bonus.share, 0)


# The step

LARGEST_RATE = 0.01  # a higher one overshoots
LAST_KL = 0.003
CG_STEPS, CG_TOLERANCE = Effort(10, 3), 0.1  # a gradient's own noise is far more than this share of it
LOG_STD_UNIT = 3.0  # under Adam, a mean is moved by a whole layer of weights, and its width by only one


def learning_rate(rate: float, widest_layer: int, n_envs: int = 1) -> float:
    """
    Many envs make few batches, each precise enough for a longer step. Adam moves each weight by about the rate, so a
    wide layer's output moves further, and needs a lower one.
    """
    return float(min(rate * n_envs**0.5, LARGEST_RATE) * 64 / max(widest_layer, 64))


def adam_betas(action_space: spaces.Space) -> tuple[float, float]:
    """
    With a critic, the gradient shrinks many times over in a run of a few hundred updates. Adam's usual memory of a
    thousand would stall it. A Gaussian needs full steps to the end. A choice that is already right does not, and with
    so short a memory it would drift on the noise that is left.
    """
    return 0.5, 0.9 if isinstance(action_space, spaces.Box) else 0.993


def undoes_shifts(action_space: spaces.Space) -> bool:
    """
    Whether the policy should stay as it is when the observations' mean moves. A Gaussian's mean must be precise, and
    would lag behind such a drift all run. A choice bears it, and gains from hidden units that follow the observations.
    """
    return isinstance(action_space, spaces.Box)


def _length_of_run(budget: int) -> float:
    return min(max(budget / TIMESTEPS, 1), 5)


def target_kl(first_kl: float, progress_remaining: float, budget: int) -> float:
    """Long steps find the way, and short ones settle the noise. A longer run can afford shorter steps throughout."""
    return (LAST_KL + (first_kl - LAST_KL) * progress_remaining) / _length_of_run(budget) ** 0.5


def curvature_decay(budget: int) -> float:
    """The natural step remembers the size of its gradients for a few hundredths of the run."""
    return 1 - 0.4 / _length_of_run(budget)


type Network = Literal["mlp", "pointer", "other"]


class NaturalStep(NamedTuple):
    first_kl: float
    damping: float  # which holds back the directions that few of the batch's states speak for
    exploration: Exploration = Exploration(0.8)


def natural_step(observation_space: spaces.Space, action_space: spaces.Space, network: Network) -> NaturalStep:
    """How bold the step can be depends on how much one state tells the network about the others."""
    if isinstance(observation_space, spaces.Discrete | spaces.MultiDiscrete):
        # Each state has weights of its own, and must explore and learn by itself, even one that is found late.
        # Longer steps would rule out an action everywhere, for the harm that it does in some states.
        return NaturalStep(0.025, 0.005, Exploration(2.0, share=0.7))
    if network == "pointer":  # all items share its few weights, so even a small batch speaks for every direction
        return NaturalStep(0.04, 0.05)
    if network == "mlp" and not isinstance(action_space, spaces.Box):
        # Between measurements the rare directions are mostly noise. With those damped, long steps are safe.
        return NaturalStep(0.07, 1.0, Exploration(0.2))
    return NaturalStep(0.04, 0.2)  # a Gaussian has one width for all states, and once that shrinks none explores


def step_for_batch(usual: NaturalStep, rewards: np.ndarray) -> NaturalStep:
    """
    A batch with few rewards speaks for few directions. The fewer it has, the more the others must be damped.

    Its bonus is the ordinary one even for discrete states, since a larger or longer one would drown so faint a signal.
    """
    n_rewards = int(np.count_nonzero(rewards))
    return usual if n_rewards >= RARE_REWARDS else NaturalStep(0.04, damping=max(4 / max(n_rewards, 4), 0.1))


# Memory

LSTM_SIZE = 32  # sb3-contrib's 256 costs several times as much a step
MEMORY_SPANS = math.exp(-1), 200  # the shortest and the longest that a new cell keeps a value, in steps
EPISODES_WITH_MEMORY = 8


def with_memory(defaults: Defaults) -> Defaults:
    """What to remember shows only by comparing episodes, so each batch needs several. Long steps wreck an LSTM."""
    return replace(defaults, min_episodes=EPISODES_WITH_MEMORY, most_envs=1)


# The size of a batch

OTHER_EPISODES = 8  # for a baseline that reads the batch's other episodes
ROOM_FOR_UPDATES = 30
GROUPS = 8  # so that one step does not follow one instance
FIRST_EPISODES = 16  # the most that waiting envs play before anything is known of their lengths
GROWTH = 48  # a batch grows with the steps done, as one part in this many
RARE_REWARDS, RARE_REWARD_STEPS = 64, 1024  # a batch waits for this many rewards, or this many steps
PLAYED_PER_UNUSED, LOCKSTEP_STEPS = 6, (2**16, 2**17)
# A run must not depend on the number of workers, so its defaults are those of this many envs that can wait.
WORKER_ENVS = 16
EPISODES_PER_WORKER = 4  # with fewer, workers spend much of a batch waiting for its longest episode
ENOUGH_ROWS, ENOUGH_EPISODES = 2**14, 64  # for a gradient that more data would hardly improve
BATCH_BYTES = 2**27  # of observations, at which no more episodes start


class LastBatch(NamedTuple):
    mean_length: float
    steps_per_reward: float
    n_unused: int


def batch_steps(defaults: Defaults, last: LastBatch | None, n_envs: int, steps_done: int, budget: int) -> float:
    """About how many steps the next batch should hold: the most that any of these aims asks for."""
    # Small batches make a quick start. Later the gradient is fainter, and larger ones are steadier and cheaper.
    aims = [defaults.min_steps, min(steps_done / GROWTH, defaults.grown_steps)]
    if last is not None:
        aims.append((defaults.min_episodes - 1) * last.mean_length + 1)
        # Where rewards are rare, wait for several. After a full step on one lucky episode, the policy would settle
        # before it had explored.
        aims.append(min(RARE_REWARDS * last.steps_per_reward, RARE_REWARD_STEPS))
        # Envs in lockstep waste steps while the slowest finishes. Keep that share small, but leave room for updates.
        # Past the upper limit a batch holds more than one step can use, and learning only gets slower.
        most = min(max(budget / PLAYED_PER_UNUSED, LOCKSTEP_STEPS[0]), LOCKSTEP_STEPS[1])
        aims.append(min((PLAYED_PER_UNUSED - 1) * last.n_unused - n_envs * last.mean_length, most))
    return max(aims)


def gradient_share(advantages: np.ndarray, n_episodes: int) -> float:
    """
    A thousand envs in lockstep bring far more steps than one update can use. A random share of them gives the same
    gradient on average. Keep enough where the signal is in a few steps of each episode, or in a few episodes.
    """
    if n_episodes <= ENOUGH_EPISODES or len(advantages) <= ENOUGH_ROWS or not advantages.any():
        return 1.0
    sizes = np.abs(advantages)
    sizes /= sizes.max()
    n_effective = sizes.sum() ** 2 / (sizes @ sizes)  # all rows if they weigh alike, and 1 if only one has any weight
    return float(min(max(ENOUGH_ROWS / n_effective, ENOUGH_EPISODES / n_episodes), 1))


def envs_playing(last: LastBatch, budget: int, most_steps: float) -> float:
    """Envs that play together share the cost of acting, so use as many as leave room for enough updates."""
    return min(max(budget, TIMESTEPS) / ROOM_FOR_UPDATES, most_steps) / last.mean_length


def envs_differ(episodes_by_env: np.ndarray) -> bool:
    """Whether some envs have played more episodes than others, by enough to matter and more than chance explains."""
    most = episodes_by_env.max()
    return bool(np.ptp(episodes_by_env) > max(most / 4, 8 * math.sqrt(most)))


# Episodes with no declared limit

LONGEST_EPISODE, SHORTEST_PATIENCE = 10_000, 1000
LONGEST_ON_WORKERS = 100_000  # they start every episode afresh, so they cannot play one in pieces
PIECE_STEPS = 128  # about the horizon of the default γ, after which the critic stands in for the rest


def patience(n_envs: int, longest_ended: int, has_cut: bool) -> int:
    """
    How long to wait for an episode's end before training on it in pieces.

    An env that has ended an episode will probably end the next. One that never has may be endless, and each step of
    waiting delays the first update.
    """
    if longest_ended:
        return max(LONGEST_EPISODE, 2 * longest_ended)
    return PIECE_STEPS if has_cut else max(LONGEST_EPISODE // n_envs, SHORTEST_PATIENCE)
