"""rejax's PPO on CartPole. `rate` prints its best steps a second. `solve` prints the seconds that scoring took."""

import sys
import time

import jax
from rejax import PPO


def compiled(steps, **settings):
    ppo = PPO.create(
        env="CartPole-v1", total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True, **settings
    ).replace(eval_callback=lambda *_: 0)
    return ppo, jax.jit(lambda state: ppo.train(train_state=state)[0])


def rate(n_envs, n_steps, n_minibatches, activation):
    settings = {"num_envs": n_envs, "num_steps": n_steps, "num_minibatches": n_minibatches, "num_epochs": 1}
    ppo, train = compiled(2**20, agent_kwargs={"activation": activation}, **settings)
    state = ppo.init_state(jax.random.PRNGKey(0))
    jax.block_until_ready(train(state))
    start = time.perf_counter()
    jax.block_until_ready(train(state))
    return 2**20 / (time.perf_counter() - start)


def solve():
    """Compile one short stretch of training, and repeat it until 100 sampled episodes average 450."""
    from rejax.evaluate import evaluate

    settings = {"num_envs": 16, "num_steps": 128, "num_minibatches": 4, "num_epochs": 4, "learning_rate": 2e-3}
    ppo, train = compiled(8192, agent_kwargs={"activation": "tanh"}, **settings)
    state, scoring = ppo.init_state(jax.random.PRNGKey(0)), 0.0
    for _ in range(100):
        state = jax.block_until_ready(train(state))
        start = time.perf_counter()
        score = evaluate(ppo.make_act(state), state.rng, ppo.env, ppo.env_params, 100, 500)[1].mean().item()
        scoring += time.perf_counter() - start
        if score >= 450:
            return scoring
    raise RuntimeError("rejax did not solve CartPole")


if sys.argv[1] == "rate":
    shapes = [(16, 128, 4), (256, 32, 4), (256, 32, 16), (1024, 16, 16)]
    print(max(rate(*shape, "tanh") for shape in shapes))
else:
    print(solve())
