"""
RL4CO's attention policy with POMO's loss on 20 cities, without Lightning's overhead. Prints its mean greedy tour.

The arguments are the seconds to train, and optionally the width, layers, learning rate and instances in a batch.
"""

import json
import sys
import time

import numpy as np
import torch as th
from rl4co.envs import TSPEnv
from rl4co.models import AttentionModelPolicy
from tensordict import TensorDict

N_CITIES = 20


def train(seconds, width=64, n_layers=2, rate=2e-3, n_instances=16):
    th.manual_seed(1000)
    env = TSPEnv(generator_params={"num_loc": N_CITIES}, check_solution=False)
    network = {"embed_dim": width, "num_encoder_layers": n_layers, "feedforward_hidden": 4 * width}
    policy = AttentionModelPolicy(num_heads=width // 16, normalization="instance", use_graph_context=False, **network)
    optimizer, start = th.optim.Adam(policy.parameters(), fused=True), time.perf_counter()
    while (left := 1 - (time.perf_counter() - start) / seconds) > 0:
        played = policy(
            env.reset(batch_size=[n_instances]), env, decode_type="multistart_sampling", num_starts=N_CITIES
        )
        rewards, log_prob = (played[key].view(N_CITIES, n_instances) for key in ("reward", "log_likelihood"))
        optimizer.zero_grad()
        (-(rewards - rewards.mean(0)) * log_prob).mean().backward()
        th.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = rate * left
        optimizer.step()

    cities = th.tensor(np.random.default_rng(0).random((1000, N_CITIES, 2)), dtype=th.float32)
    with th.no_grad():
        played = policy.eval()(env.reset(TensorDict({"locs": cities}, 1000)), env, decode_type="greedy")
    return -played["reward"].mean().item()


print(train(*map(json.loads, sys.argv[1:])))
