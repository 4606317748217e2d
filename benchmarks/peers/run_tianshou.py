"""Tianshou's Reinforce on this many CartPoles. Prints its steps a second."""

import sys
import time

import gymnasium as gym
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy, Reinforce
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OnPolicyTrainerParams
from tianshou.utils.net.common import Net
from torch import nn

n_envs = int(sys.argv[1])
batch = 512 * min(n_envs, 8)
envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * n_envs)
actor = Net(state_shape=4, action_shape=2, hidden_sizes=[64, 64], activation=nn.Tanh)
policy = DiscreteActorPolicy(actor=actor, action_space=gym.spaces.Discrete(2))
algorithm = Reinforce(policy=policy, optim=AdamOptimizerFactory(lr=1e-3))
collector = Collector(algorithm, envs, VectorReplayBuffer(batch, n_envs))
settings = {"max_epochs": 1, "epoch_num_steps": 12 * batch, "collection_step_num_env_steps": batch, "batch_size": batch}
start = time.perf_counter()
algorithm.run_training(
    OnPolicyTrainerParams(training_collector=collector, verbose=False, show_progress=False, **settings)
)
print(12 * batch / (time.perf_counter() - start))
