"""Exact answers about a model, on an env with a transition table. They work for A2C and PPO too."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecEnvWrapper, VecMonitor, VecNormalize

from reinforce_envs import Table, policy_value
from reinforce_envs.batched import BatchedGridWorld
from sb3_reinforce.agents import make_agent
from sb3_reinforce.agents.distributions import Categorical
from sb3_reinforce.defaults import LONGEST_EPISODE
from sb3_reinforce.policy_setup import is_recurrent
from sb3_reinforce.rollout import VectorEnvAdapter

STATES_PER_CHUNK = 1024
MAX_STORED_VALUES = 200_000_000


def single_env(model: OnPolicyAlgorithm, env: Any = None) -> gym.Env:
    """One Gymnasium env out of ``env``, or out of the model's own."""
    env = model.get_env() if env is None else env
    while isinstance(env, VecEnvWrapper):
        if not isinstance(env, VecMonitor | VecNormalize | VecCheckNan):
            raise ValueError(f"The transition table does not describe the env inside {type(env).__name__}")
        env = env.venv
    if isinstance(env, VectorEnvAdapter):
        env = env.vector_env
    if isinstance(env, BatchedGridWorld):
        limit = env.max_episode_steps
        return gym.wrappers.TimeLimit(env.single_env, limit) if limit else env.single_env
    if isinstance(env, DummyVecEnv | gym.vector.SyncVectorEnv):
        env = env.envs[0]
    if not isinstance(env, gym.Env):
        raise ValueError("This model has no env that can be read here, so pass one, as in env=gym.make(...)")
    return env


def has_table(model: OnPolicyAlgorithm, env: Any = None) -> bool:
    try:
        table_for(model, env)
    except ValueError:
        return False
    return True


def table_for(model: OnPolicyAlgorithm, env: Any = None) -> Table:
    """The env's table as the model meets it: with its cap on episodes, and its observations normalised."""
    if is_recurrent(type(model.policy)):
        raise ValueError("A recurrent policy's actions depend on more than the state, so it has no exact answers")
    env = single_env(model, env)
    table = Table.of(env)
    if (env.observation_space, env.action_space) != (model.observation_space, model.action_space):
        raise ValueError(f"The model was built for other spaces than {env.observation_space} and {env.action_space}")
    if getattr(model, "uses_masks", False) and table.masks is None:
        raise ValueError("This model uses masks, so exact answers need the env's action_mask(state), as Taxi has")
    limits = [limit for limit in (table.time_limit, getattr(model, "max_episode_steps", None)) if limit]
    observations: Any = table.observations
    if (normalizer := model.get_vec_normalize_env()) is not None:
        observations = normalizer.normalize_obs(observations)
    return replace(table, observations=observations, time_limit=min(limits, default=LONGEST_EPISODE))


def _probabilities(model: OnPolicyAlgorithm, table: Table) -> Iterator[tuple[slice, th.Tensor]]:
    model.policy.set_training_mode(False)
    masks = table.masks if getattr(model, "uses_masks", False) else None
    agent = make_agent(model.policy, masked=masks is not None)
    for start in range(0, len(table.start), STATES_PER_CHUNK):
        states = slice(start, start + STATES_PER_CHUNK)
        observations = table.observations[states]
        pi: Any = agent.distribution(
            observations, np.zeros(len(observations), int), None if masks is None else masks[states]
        )
        yield states, pi.log_p[0].exp().T if isinstance(pi, Categorical) else pi.parts[0].probs


@th.no_grad()
def policy_table(model: OnPolicyAlgorithm, table: Table) -> np.ndarray:
    policy = th.cat([chunk for _, chunk in _probabilities(model, table)]).cpu().double().numpy()
    return policy / policy.sum(axis=1, keepdims=True)


def action_probabilities(model: OnPolicyAlgorithm, env: Any = None) -> np.ndarray:
    """``(n_states, n_actions)``: π(a|s) in every state of ``env``, by default the model's own."""
    return policy_table(model, table_for(model, env))


def exact_return(model: OnPolicyAlgorithm, env: Any = None, gamma: float = 1.0, deterministic: bool = False) -> float:
    """What ``evaluate_policy`` would average to over infinitely many episodes, with sampled or greedy actions."""
    table = table_for(model, env)
    policy = policy_table(model, table)
    if deterministic:
        policy = np.eye(policy.shape[1])[policy.argmax(axis=1)]
    return policy_value(table, policy, gamma).expected_return


def exact_gradient(model: OnPolicyAlgorithm, env: Any = None) -> np.ndarray:
    """
    ∇J for J = E[Σ_t γ^t r_t], with the model's γ and the env's time limit. By the policy gradient theorem::

        ∇J = Σ_t γ^t Σ_s P(s_t = s) Σ_a Q_t(s, a) ∇π(a|s)

    :return: A vector laid out as ``model.policy.parameters_to_vector()``, with zeros for the critic
    """
    table = table_for(model, env)
    assert table.time_limit is not None
    if table.time_limit * len(table.start) > MAX_STORED_VALUES:
        raise ValueError(f"The time limit times the number of states may be at most {MAX_STORED_VALUES:,}")
    policy = policy_table(model, table)
    chain, rewards = model.gamma * table.under(policy), (policy * table.rewards).sum(axis=1)

    futures = [np.zeros(len(table.start))]  # V with 0, 1, 2, ... steps left
    for _ in range(table.time_limit - 1):
        futures.append(rewards + chain @ futures[-1])
    weights, visits, forward = np.zeros_like(policy), table.start, chain.T
    for future in reversed(futures):
        weights += visits[:, None] * table.action_values(future, model.gamma)
        visits = forward @ visits
    weights -= (policy * weights).sum(axis=1, keepdims=True)  # changes nothing but float32's rounding

    parameters = list(model.policy.parameters())
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    totals = {parameter: th.zeros(parameter.shape, dtype=th.double) for parameter in parameters}
    with th.enable_grad():
        for states, chunk in _probabilities(model, table):
            gradients = th.autograd.grad(chunk, trained, chunk.new_tensor(weights[states]), allow_unused=True)
            for parameter, gradient in zip(trained, gradients, strict=True):
                totals[parameter] += 0 if gradient is None else gradient.cpu()
    return th.nn.utils.parameters_to_vector(totals.values()).numpy()
