"""
The agent for sb3-contrib's LSTM policies.

Whole episodes need no stored hidden states. An episode starts from zeros, and an update runs the LSTM once over all
of it, so the gradient reaches back to its first step.
"""

from collections.abc import Sequence

import numpy as np
import torch as th
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from scipy.special import expit
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from torch import nn

from sb3_reinforce.agents.agent import State
from sb3_reinforce.agents.distributions import Distribution
from sb3_reinforce.agents.heads import HEADS
from sb3_reinforce.agents.mlp import Mlp
from sb3_reinforce.agents.recompute import recomputed
from sb3_reinforce.agents.torch_agent import POLICY_METHODS, TorchAgent, is_untouched
from sb3_reinforce.defaults import Effort
from sb3_reinforce.observations import Observations, Rows, n_rows, take, zeros
from sb3_reinforce.rollout.buffer import EpisodeBuffer


class LstmMlp(Mlp):
    """The actor in NumPy. Each call takes one step, and moves ``memory`` on."""

    memory: np.ndarray  # (2, n_layers, n, hidden_size): h and c

    def __init__(self, policy: RecurrentActorCriticPolicy) -> None:
        self._lstm = policy.lstm_actor
        super().__init__(policy, policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net)
        self._indexed = False

    def follow_weights(self) -> None:
        super().follow_weights()
        self._cells = [[tensor.detach().numpy().T for tensor in layer] for layer in self._lstm.all_weights]  # type: ignore[attr-defined]

    def _features(self, observations: Observations) -> np.ndarray:
        x, size = super()._features(observations), self._lstm.hidden_size
        for h, c, (from_input, from_hidden, *biases) in zip(*self.memory, self._cells, strict=True):
            gates = x.dot(from_input) + h.dot(from_hidden) + sum(biases)
            open_ = expit(gates)  # in torch's order: input, forget, candidate, output
            c[:] = open_[:, size : 2 * size] * c + open_[:, :size] * np.tanh(gates[:, 2 * size : 3 * size])
            x = np.multiply(open_[:, 3 * size :], np.tanh(c), h)
        return x


class RecurrentAgent(TorchAgent):
    """Its parts and samples are whole episodes."""

    policy: RecurrentActorCriticPolicy
    knows_single_steps = False
    _last: tuple[np.ndarray, ...] = ()  # what `predict` last returned

    def __init__(self, policy: RecurrentActorCriticPolicy, rng: np.random.Generator, sde_sample_freq: int) -> None:
        super().__init__(policy, rng, sde_sample_freq)
        lstm, methods = policy.lstm_actor, (*POLICY_METHODS, "_process_sequence")
        if any(getattr(type(policy), name) is not getattr(RecurrentActorCriticPolicy, name) for name in methods):
            raise ValueError(
                "A recurrent policy's layers are called directly, so it cannot override how they are joined"
            )
        if lstm.bidirectional or lstm.batch_first or lstm.proj_size:
            raise ValueError("Recurrent policies take no bidirectional, batch_first or proj_size")
        if type(policy.action_dist) not in (*HEADS, StateDependentNoiseDistribution):
            raise ValueError(
                f"Recurrent policies take SB3's own distributions, not {type(policy.action_dist).__name__}"
            )
        plain = Mlp.suits(policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net)
        self._actor = LstmMlp(policy) if plain and type(lstm) is nn.LSTM and is_untouched(lstm) else None
        self.is_small = self._actor is not None

    @classmethod
    def suits(cls, policy: ActorCriticPolicy) -> bool:
        return isinstance(policy, RecurrentActorCriticPolicy)

    def follow_weights(self) -> None:
        if self._actor is not None:
            self._actor.follow_weights()

    def _blank(self, n_envs: int) -> np.ndarray:
        return np.zeros((2, self.policy.lstm_actor.num_layers, n_envs, self.policy.lstm_actor.hidden_size), np.float32)

    def begin_rollout(self, n_envs: int, greedy: bool = False) -> None:
        super().begin_rollout(n_envs, greedy)
        self._memories = self._blank(n_envs)

    def begin_episodes(self, envs: np.ndarray) -> None:
        self._memories[:, :, envs] = 0

    def _act(self, observations: Observations, envs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        everyone = len(envs) == self._n_envs
        self._memory = self._memories if everyone else self._memories.take(envs, 2)
        actions = super()._act(observations, envs, masks)
        if not everyone:
            self._memories[:, :, envs] = self._memory
        return actions

    def recall(self, state: State, episode_start: np.ndarray | None) -> None:
        self._given = state, episode_start

    def _as_batch(self, observation: Observations, needed: bool) -> tuple[Observations, int | None] | None:
        batch = super()._as_batch(observation, needed=True)
        assert batch is not None
        (state, episode_start), self._memory = self._given, self._blank(batch[1] or 1)
        if state is None and needed and episode_start is not None and np.array(self._last).shape == self._memory.shape:
            state = self._last  # sb3-contrib's masked tools say where episodes start, but forget to hand the state back
        if state is not None:
            if np.shape(state) != self._memory.shape:
                raise ValueError(f"state must be what predict returned for {batch[1] or 1} envs, or None to start anew")
            self._memory[:] = state
        if episode_start is not None:
            self._memory[:, :, np.ravel(episode_start).astype(bool)] = 0
        return batch

    def remembered(self, state: State) -> State:
        self._last = tuple(self._memory)
        return self._last

    @th.no_grad()
    def _numpy_outputs(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray:
        if self._actor is not None:
            self._actor.memory = self._memory
            return self._numpy_head(self._actor, self._actor.latent(observations))
        features = self._features(self.policy.pi_features_extractor, observations, np.arange(n_rows(observations)))
        latent, memory = self.policy.lstm_actor(features[None], tuple(self.tensor(self._memory)))
        self._memory[:] = th.stack(memory).cpu().numpy()
        return self._actor_head(latent[0]).cpu().numpy()

    def parts(self, batch: EpisodeBuffer, share: float = 1.0) -> Sequence[Rows]:
        """Episodes of about the same length go together, so that few cells are padding."""
        order = batch.episode_lengths.argsort(kind="stable")
        return self._pack(batch, order if share == 1 else order[self.rng.random(len(order)) < share])

    def sample(self, batch: EpisodeBuffer, size: Effort) -> Sequence[Rows]:
        order = self.rng.permutation(len(batch.episode_lengths))
        enough = batch.episode_lengths[order].cumsum().searchsorted(self.affordable(size)) + 1
        return self._pack(batch, order[:enough])

    def _pack(self, batch: EpisodeBuffer, episodes: np.ndarray) -> list[np.ndarray]:
        """These episodes' rows, in parts that stay within ``part_rows`` when padded, unless one alone does not."""
        lengths, cuts, first, longest = batch.episode_lengths[episodes], [], 0, 0
        for index, length in enumerate(lengths.tolist()):
            longest = max(longest, length)
            if index > first and longest * (index + 1 - first) > self.part_rows:
                cuts.append(index)
                first, longest = index, length
        ends = lengths.cumsum()
        rows = np.arange(ends[-1]) + (batch.last_rows[episodes] + 1 - ends).repeat(lengths)
        return np.split(rows, (ends - lengths)[cuts])

    def evaluate(self, batch: EpisodeBuffer, rows: Rows) -> Distribution:
        features = self._features(self.policy.pi_features_extractor, batch.observations, np.arange(len(batch))[rows])
        outputs = self._actor_head(_through(self.policy.lstm_actor, features, *_cells(batch.timesteps[rows])))
        return self._among_allowed(
            outputs, batch.actions[rows], None if batch.action_masks is None else batch.action_masks[rows]
        )

    def values(self, batch: EpisodeBuffer, rows: Rows) -> th.Tensor:
        features = self._features(self.policy.vf_features_extractor, batch.observations, np.arange(len(batch))[rows])
        return self._values(features, *_cells(batch.timesteps[rows]))

    @th.no_grad()
    def final_values(self, batch: EpisodeBuffer) -> np.ndarray:
        """Each final observation is one more step of its own episode."""
        extractor, values, done = self.policy.vf_features_extractor, [], 0
        for rows in self._pack(batch, np.flatnonzero(batch.truncated)):
            t, episode = _cells(batch.timesteps[rows])
            lengths = np.bincount(episode)
            finals = self._features(extractor, batch.final_observations, done + np.arange(len(lengths)))
            features = th.cat([self._features(extractor, batch.observations, rows), finals])
            values.append(self._values(features, np.r_[t, lengths], np.r_[episode, : len(lengths)])[len(rows) :])
            done += len(lengths)
        return th.cat(values).cpu().numpy()

    def _first_outputs(self) -> tuple[th.Tensor, th.Tensor]:
        batch = EpisodeBuffer(self.policy.observation_space, self.space)
        batch.observations, batch.actions = zeros(batch.observation_space, 1), zeros(self.space, 1)  # type: ignore[assignment]
        batch.rewards = batch.timesteps = np.zeros(1, int)
        return self.values(batch, slice(None)), self.evaluate(batch, slice(None)).log_prob

    def _features(self, extractor: nn.Module, observations: Observations, rows: np.ndarray) -> th.Tensor:
        """Under a CNN, a long episode's activations would fill the memory, so they are computed again when needed."""

        def extract(some: np.ndarray) -> th.Tensor:
            return BasePolicy.extract_features(self.policy, self.on_device(take(observations, some)), extractor)  # type: ignore[arg-type]

        if len(rows) <= self.part_rows:
            return extract(rows)
        return recomputed(extract, [rows[some] for some in self._split(len(rows))], extractor)

    def _numpy_head(self, actor: Mlp, latent: np.ndarray) -> np.ndarray:
        return actor.last_layer(latent)

    def _actor_head(self, latent: th.Tensor) -> th.Tensor:
        return self.policy.action_net(self.policy.mlp_extractor.forward_actor(latent))

    def _values(self, features: th.Tensor, t: np.ndarray, episode: np.ndarray) -> th.Tensor:
        policy = self.policy
        if policy.critic is not None:
            latent = policy.critic(features)
        else:
            latent = _through(policy.lstm_critic or policy.lstm_actor, features, t, episode)
        return policy.value_net(policy.mlp_extractor.forward_critic(latent)).flatten()


def _cells(timesteps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The t and the episode of each row, for rows that are whole episodes."""
    return timesteps, (timesteps == 0).cumsum() - 1


def _through(lstm: nn.LSTM, features: th.Tensor, t: np.ndarray, episode: np.ndarray) -> th.Tensor:
    """``(n_rows, hidden_size)``. Padding comes after an episode's end, so it changes nothing before."""
    n_steps, n_episodes = t.max() + 1, episode.max() + 1
    cells = th.as_tensor(t * n_episodes + episode, device=features.device)
    padded = features.new_zeros(n_steps * n_episodes, features.shape[1]).index_copy(0, cells, features)
    return lstm(padded.view(n_steps, n_episodes, -1))[0].flatten(0, 1).index_select(0, cells)
