"""Collecting whole episodes. Nothing here knows an algorithm or a particular env."""

from sb3_reinforce.rollout.buffer import EpisodeBuffer
from sb3_reinforce.rollout.vector_env import VectorEnvAdapter

__all__ = ["EpisodeBuffer", "VectorEnvAdapter"]
