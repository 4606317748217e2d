"""Looking at one policy: its exact gradient, its estimator's bias and variance, and pictures."""

from sb3_reinforce.analysis.estimator import EstimatorReport, measure_estimator
from sb3_reinforce.analysis.exact import action_probabilities, exact_gradient, exact_return
from sb3_reinforce.analysis.history import TrainingHistory
from sb3_reinforce.analysis.pictures import plot_action_probabilities, plot_policy, plot_training, plot_values

__all__ = [
    "EstimatorReport",
    "TrainingHistory",
    "action_probabilities",
    "exact_gradient",
    "exact_return",
    "measure_estimator",
    "plot_action_probabilities",
    "plot_policy",
    "plot_training",
    "plot_values",
]
