"""A policy that chooses one of n items. It scores every item with the same weights, so it serves any n."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_reinforce import defaults
from sb3_reinforce.agents.distributions import FORBIDDEN
from sb3_reinforce.agents.torch_agent import POLICY_METHODS, TorchAgent, is_untouched
from sb3_reinforce.observations import MASK_KEY, Observations, Rows, by_key
from sb3_reinforce.rollout.buffer import EpisodeBuffer
from sb3_reinforce.rollout.normalizer import Normalizer

KEYS = ("items", MASK_KEY, "context")
type Items = tuple[th.Tensor, th.Tensor]  # features as (batch, n, width), and which items are allowed as (batch, n)


def item_sizes(observation_space: spaces.Space, action_space: spaces.Space) -> tuple[int, int]:
    """The features of an item and of the context, once the spaces are known to be a pointer's."""
    subspaces = by_key(observation_space)
    shape = subspaces["items"].shape if "items" in subspaces else None
    numeric = all(isinstance(x, spaces.Box | spaces.MultiBinary) for x in subspaces.values())
    if not (numeric and subspaces.keys() <= set(KEYS) and len(shape or ()) == 2 and shape is not None):
        raise ValueError(
            f"PointerPolicy needs a Dict observation with a Box 'items' of shape (n, features), and at most "
            f"{MASK_KEY!r} and a Box 'context' beside it, not {observation_space}"
        )
    if not isinstance(action_space, spaces.Discrete) or action_space.n != shape[0]:
        raise ValueError(f"PointerPolicy chooses one of {shape[0]} items, so it needs Discrete({shape[0]}) actions")
    return shape[1], spaces.flatdim(subspaces["context"]) if "context" in subspaces else 0


def spaces_for_other_items(sizes: Sequence[int], env: VecEnv) -> dict[str, spaces.Space]:
    """The env's spaces, if they differ from those of a policy with these ``item_sizes`` only in the number of items."""
    if (found := item_sizes(env.observation_space, env.action_space)) != tuple(sizes):
        raise ValueError(f"The model takes items and a context of {tuple(sizes)} features, and this env has {found}")
    return {"observation_space": env.observation_space, "action_space": env.action_space}


class ItemExtractor(Normalizer):
    """Puts the context beside each item's features, and standardises both alike for all items."""

    def __init__(self, observation_space: spaces.Dict) -> None:
        n_items = observation_space["items"].shape[0]  # type: ignore[index]
        BaseFeaturesExtractor.__init__(
            self, observation_space, sum(item_sizes(observation_space, spaces.Discrete(n_items)))
        )
        self._add_statistics([], np.arange(self.features_dim))

    def forward(self, observations: dict[str, th.Tensor]) -> Items:  # type: ignore[override]
        features, allowed = _side_by_side(observations)
        return self.standardize(features), allowed

    def _rows(self, observations: Observations) -> np.ndarray:
        arrays = by_key(observations)
        rows = np.unique(np.linspace(0, len(arrays["items"]) - 1, defaults.STATISTICS_ROWS // 8).astype(int))
        features, allowed = _side_by_side({key: th.as_tensor(array[rows]) for key, array in arrays.items()})
        return features[allowed].double().numpy()


def _side_by_side(observations: dict[str, th.Tensor]) -> Items:
    items = observations["items"].float()
    if "context" in observations:
        context = observations["context"].float().reshape(len(items), 1, -1)
        items = th.cat([items, context.expand(-1, items.shape[1], -1)], dim=2)
    mask = observations.get(MASK_KEY)
    return items, th.ones_like(items[:, :, 0], dtype=th.bool) if mask is None else mask.bool()


class Pooling(nn.Module):
    """What the allowed items have in common: the mean and the largest of each feature, and how few they are."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * width + 1, width)

    def forward(self, x: th.Tensor, allowed: th.Tensor) -> th.Tensor:
        """From ``(batch, n, width)``, which is never negative, to ``(batch, width)``."""
        x, share = x * allowed[:, :, None], 1 / allowed.sum(1, keepdim=True).clamp(min=1)
        return self.linear(th.cat([x.sum(1) * share, x.amax(1), share], dim=1))


class ItemNetworks(nn.Module):
    """In each of the actor's layers, an item is updated from itself and from the pool of all allowed items."""

    def __init__(self, n_features: int, width: int, n_layers: int) -> None:
        super().__init__()
        self.latent_dim_pi = self.latent_dim_vf = width
        self.embed, self.critic_embed = nn.Linear(n_features, width), nn.Linear(n_features, width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(n_layers))
        self.pools, self.critic_pool = nn.ModuleList(Pooling(width) for _ in range(n_layers)), Pooling(width)
        self.critic_layer = nn.Linear(width + 1, width)

    def forward_actor(self, items: Items) -> Items:
        features, allowed = items
        x = self.embed(features).relu()
        for layer, pool in zip(self.layers, self.pools, strict=True):
            x = x + (layer(x) + pool(x, allowed)[:, None]).relu()
        return x, allowed

    def forward_critic(self, items: Items) -> th.Tensor:
        features, allowed = items
        pooled = self.critic_pool(self.critic_embed(features).relu(), allowed).tanh()
        return self.critic_layer(th.cat([pooled, allowed.sum(1, keepdim=True).log1p()], dim=1)).tanh()

    def forward(self, items: Items) -> tuple[Items, th.Tensor]:
        return self.forward_actor(items), self.forward_critic(items)


class PointerPolicy(ActorCriticPolicy):
    """
    For a Dict observation of ``"items"`` as ``(n, features)``, and optionally ``"action_mask"`` and ``"context"``.

    Items that are not allowed have no influence, so a smaller problem can be padded with them.

    :param width: The features that the network keeps for each item
    :param n_layers: How often each item looks at the pool of the others
    """

    mlp_extractor: ItemNetworks  # type: ignore[assignment]

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        width: int = 32,
        n_layers: int = 2,
        use_sde: bool = False,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(f"PointerPolicy has no argument {min(unknown)!r}. Its size is set by width and n_layers.")
        self.sizes, self.width, self.n_layers = item_sizes(observation_space, action_space), width, n_layers
        settings: dict[str, Any] = {
            "optimizer_class": optimizer_class,
            "optimizer_kwargs": optimizer_kwargs,
            "ortho_init": False,
        }
        super().__init__(
            observation_space, action_space, lr_schedule, features_extractor_class=ItemExtractor, **settings
        )  # type: ignore[arg-type]

    def _build(self, lr_schedule: Schedule) -> None:
        self.mlp_extractor = ItemNetworks(self.features_dim, self.width, self.n_layers)
        self.action_net, self.value_net = nn.Linear(self.width, 1, bias=False), nn.Linear(self.width, 1)
        nn.init.zeros_(self.action_net.weight)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def logits(self, latent: Items) -> th.Tensor:
        return self.action_net(latent[0])[:, :, 0].where(latent[1], FORBIDDEN)

    def _get_action_dist_from_latent(self, latent_pi: Items) -> Distribution:  # type: ignore[override]
        return self.action_dist.proba_distribution(self.logits(latent_pi))

    def obs_to_tensor(self, observation: Observations) -> tuple[dict[str, th.Tensor], bool]:
        """As in SB3, for any number of items."""
        arrays, keys = by_key(observation), by_key(self.observation_space).keys()
        shape = np.shape(arrays.get("items", ()))
        if arrays.keys() != keys or len(shape) not in (2, 3) or shape[-1] != self.sizes[0]:
            raise ValueError(f"An observation must be a dict of {list(keys)}, with items of {self.sizes[0]} features")
        tensors = {key: th.as_tensor(np.array(x), dtype=th.float32, device=self.device) for key, x in arrays.items()}
        return (tensors, True) if len(shape) == 3 else ({key: x[None] for key, x in tensors.items()}, False)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = ["observation_space", "action_space", "width", "n_layers", "optimizer_class", "optimizer_kwargs"]
        return {name: getattr(self, name) for name in names} | {"lr_schedule": self._dummy_schedule}


class PointerAgent(TorchAgent):
    """Gives the policy only the allowed items, whichever way the mask arrived. In a tour that halves the work."""

    is_small = True
    policy: PointerPolicy

    def __init__(self, policy: PointerPolicy, rng: np.random.Generator, sde_sample_freq: int) -> None:
        super().__init__(policy, rng, sde_sample_freq)
        n_items = spaces.flatdim(policy.action_space)
        self.part_rows = int(np.clip(2**18 // (n_items * policy.width), 2, self.part_rows))  # to stay in the cache

    @classmethod
    def suits(cls, policy: ActorCriticPolicy) -> bool:
        inherited = all(getattr(type(policy), name, None) is getattr(PointerPolicy, name) for name in POLICY_METHODS)
        return inherited and isinstance(policy, PointerPolicy) and is_untouched(policy)

    def n_options(self, observations: Observations) -> int:
        return by_key(observations)["items"].shape[1]

    def parts(self, batch: EpisodeBuffer, share: float = 1.0) -> Sequence[Rows]:
        """Rows with about as many allowed items go together, so that each part is as narrow as it can be."""
        if batch.action_masks is None:
            return super().parts(batch, share)
        order = batch.action_masks.sum(axis=1).argsort(kind="stable")
        return [order[rows] for rows in super().parts(batch, share)]

    def observations(self, batch: EpisodeBuffer) -> Observations:
        return by_key(batch.observations) | ({} if batch.action_masks is None else {MASK_KEY: batch.action_masks})

    def final_observations(self, batch: EpisodeBuffer) -> Observations:
        """An env is not asked for masks once it has finished, so the last step's stand in, unless it shows its own."""
        last = {} if batch.action_masks is None else {MASK_KEY: batch.action_masks[batch.last_rows[batch.truncated]]}
        return last | by_key(batch.final_observations)

    def _torch_outputs(self, observations: Observations, masks: np.ndarray | None) -> th.Tensor:
        if masks is None:
            return self._logits(observations)
        columns = np.argsort(~masks, axis=1, kind="stable")[:, : masks.sum(axis=1).max()]  # the allowed ones first
        arrays, cells = by_key(observations), (np.arange(len(masks))[:, None], columns)
        logits = self._logits(arrays | {"items": arrays["items"][cells], MASK_KEY: masks[cells]})
        return logits.new_zeros(masks.shape).scatter(1, th.as_tensor(columns, device=self.device), logits)

    def state_values(self, observations: Observations) -> th.Tensor:
        items = self.policy.features_extractor(self.on_device(observations))
        return self.policy.value_net(self.policy.mlp_extractor.forward_critic(items)).flatten()

    def _logits(self, observations: Observations) -> th.Tensor:
        items = self.policy.features_extractor(self.on_device(observations))
        return self.policy.logits(self.policy.mlp_extractor.forward_actor(items))
