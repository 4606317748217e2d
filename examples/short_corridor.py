"""
Figures 13.1 and 13.2 of Sutton and Barto (2nd edition): step sizes and a baseline on the short corridor.

The policy is two logits that start at P(right) = 0.05, and takes one summed SGD step an episode.
"""

import argparse

import numpy as np
import torch as th
from matplotlib import pyplot as plt

from sb3_reinforce import Reinforce
from sb3_reinforce.analysis import TrainingHistory
from sb3_reinforce.experiments.statistics import iqm


class Scalar:
    """One number, moved by 2⁻⁶ of its error at each step of the episode in turn."""

    value = 0.0

    def predict(self, batch):
        return self.value

    def update(self, batch):
        for outcome in batch.returns.tolist():
            self.value += 2**-6 * (outcome - self.value)


def returns(power, baseline, seed):
    network = {"net_arch": [], "optimizer_class": th.optim.SGD}
    settings = {"gamma": 1, "n_episodes": 1, "baseline": baseline and baseline(), "policy_kwargs": network}
    model = Reinforce("MlpPolicy", "ShortCorridor-v0", 2.0**power, seed=seed, **settings)
    model.policy.action_net.bias.data = th.tensor([0.95, 0.05]).log()
    model.learn(total_episodes=args.episodes, callback=(history := TrainingHistory()))
    return history.returns


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=100)
parser.add_argument("--episodes", type=int, default=1000)
args = parser.parse_args()
th.set_num_threads(1)

for power, baseline in (-12, None), (-13, None), (-14, None), (-9, Scalar):
    label = f"step 2^{power}" + (" with the baseline" if baseline else "")
    runs = np.array([returns(power, baseline, seed) for seed in range(args.seeds)])
    spans = [(start, end) for start, end in [(90, 110), (190, 210), (900, 1000)] if end <= args.episodes]
    print(f"{label:28}", *(f"episodes {a + 1}-{b}: {iqm(runs[:, a:b].mean(axis=1)):.1f} " for a, b in spans))
    plt.plot(np.arange(args.episodes) + 1, iqm(runs), linewidth=0.8, label=label)
plt.gca().set(xlabel="Episode", ylabel=f"IQM return of {args.seeds} runs", ylim=(-90, -5))
plt.legend()
plt.savefig("short_corridor.png")
