"""A baseline of your own, and a check that it leaves the gradient unbiased."""

import gymnasium as gym
import numpy as np

from sb3_reinforce import Reinforce
from sb3_reinforce.analysis import measure_estimator


class CellAverage:
    """A running mean of the returns that followed each cell."""

    def __init__(self, n_cells):
        self.means = np.zeros(n_cells)

    def predict(self, batch):
        return self.means[batch.observations]

    def update(self, batch):
        for cell, outcome in zip(batch.observations, batch.returns, strict=True):
            self.means[cell] += 0.02 * (outcome - self.means[cell])


env = gym.make("GridWorld-v0", observation="index")
for name, baseline in [("No baseline", None), ("CellAverage", CellAverage(16))]:
    model = Reinforce("MlpPolicy", env, baseline=baseline, gamma=1, n_episodes=8, seed=0)
    print(f"{name}: {measure_estimator(model)}")
