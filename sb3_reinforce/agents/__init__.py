"""
An agent acts and evaluates for a policy. The rest of the library asks the agent, and knows no kind of policy.

``Agent`` serves any policy. Its subclasses are quicker ways to the same answers, each for fewer policies.
"""

import numpy as np
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_reinforce.agents.agent import Agent, NotANumber
from sb3_reinforce.agents.cnn import CnnAgent
from sb3_reinforce.agents.distributions import Distribution
from sb3_reinforce.agents.numpy_agent import NumpyAgent
from sb3_reinforce.agents.pointer import PointerAgent
from sb3_reinforce.agents.recurrent import RecurrentAgent
from sb3_reinforce.agents.sde import RecurrentSdeAgent, SdeAgent
from sb3_reinforce.agents.torch_agent import LogitsAgent, TorchAgent

__all__ = ["Agent", "Distribution", "NotANumber", "NumpyAgent", "TorchAgent", "make_agent"]

QUICKEST_FIRST = RecurrentSdeAgent, RecurrentAgent, SdeAgent, NumpyAgent, PointerAgent, CnnAgent, TorchAgent


def make_agent(
    policy: ActorCriticPolicy, rng: np.random.Generator | None = None, sde_sample_freq: int = -1, masked: bool = False
) -> Agent:
    """The quickest agent that gives this policy's own answers, and that can apply masks if it must."""
    for kind in *QUICKEST_FIRST, LogitsAgent if masked else Agent:
        if kind.suits(policy):
            return kind(policy, rng or np.random.default_rng(), sde_sample_freq)  # type: ignore[arg-type]
    raise ValueError(
        f"Action masks cannot be applied to a {type(policy.action_dist).__name__}. Pass use_masking=False."
    )
