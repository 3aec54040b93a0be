"""This module computes the values that SB3 logs for PPO, from the fast engine's rollouts."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.utils import explained_variance

from tuner.engine.kernels.ppo_rollout import Rollout
from tuner.engine.kernels.ppo_update import Settings

MOST_SAMPLES = 1024  # of a rollout, on which an update's values are computed


class _Tally(NamedTuple):
    """A tally sums up the episodes that ended in one rollout."""

    return_sum: float
    length_sum: int
    episodes: int


class RecentEpisodes:
    """This keeps the mean return and length of the latest episodes.

    It counts whole rollouts: the latest that hold about as many episodes as SB3's window.
    """

    def __init__(self, n_envs: int, window: int) -> None:
        self._tallies: deque[_Tally] = deque()
        self._running_lengths = np.zeros(n_envs, int)  # of the episodes that have not ended yet
        self._window = window

    def add(self, return_sum: float, rollout: Rollout) -> None:
        """Count the episodes that ended in a rollout, and forget those that leave the window."""
        ends = rollout.ends.reshape(-1, len(self._running_lengths))  # [step, env]
        length_sum = 0
        for env, env_ends in enumerate(ends.T):
            until_last_end = 0
            if env_ends.any():
                until_last_end = np.flatnonzero(env_ends)[-1] + 1
                length_sum += self._running_lengths[env] + until_last_end
                self._running_lengths[env] = 0
            self._running_lengths[env] += len(env_ends) - until_last_end
        self._tallies.append(_Tally(return_sum, length_sum, int(ends.sum())))
        while self._episodes() - self._tallies[0].episodes >= self._window:
            self._tallies.popleft()

    def values(self) -> dict[str, float]:
        """Give the two means under SB3's names, or nothing if no episode has ended yet."""
        episodes = self._episodes()
        if not episodes:
            return {}
        return_sum = sum(tally.return_sum for tally in self._tallies)
        length_sum = sum(tally.length_sum for tally in self._tallies)
        return {
            "rollout/ep_rew_mean": return_sum / episodes,
            "rollout/ep_len_mean": length_sum / episodes,
        }

    def _episodes(self) -> int:
        return sum(tally.episodes for tally in self._tallies)


@torch.no_grad()
def update_values(model: Any, weights: NDArray, rollout: Rollout, settings: Settings) -> dict[str, float]:
    """Give the losses and the other values that SB3 logs for an update.

    SB3 averages them over the update's minibatches. Here they are those of the updated policy on
    the rollout.
    """
    policy = model.policy
    policy.load_from_vector(weights.copy())

    samples = len(rollout.ends)
    chosen = slice(0, samples, samples // MOST_SAMPLES + 1)
    observations = torch.tensor(rollout.observations[chosen])
    actions = torch.tensor(rollout.actions[chosen])
    old_log_p = torch.tensor(rollout.log_probabilities[chosen])
    old_values = torch.tensor(rollout.values[chosen])
    advantages = torch.tensor(rollout.advantages[chosen])
    targets = old_values + advantages
    if isinstance(model.action_space, spaces.Discrete):
        actions = actions.long().flatten()
    if settings.normalize_advantage and len(advantages) > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    actor_latent, critic_latent = policy.mlp_extractor(observations)
    distribution = policy._get_action_dist_from_latent(actor_latent)
    log_ratio = distribution.log_prob(actions) - old_log_p
    ratio = log_ratio.exp()
    clip_range = settings.clip_range
    clipped_ratio = ratio.clamp(1 - clip_range, 1 + clip_range)
    policy_loss = -torch.min(advantages * ratio, advantages * clipped_ratio).mean()
    new_values = policy.value_net(critic_latent).flatten()
    value_loss = ((new_values - targets) ** 2).mean()
    entropy_loss = -distribution.entropy().mean()

    logged = {
        "approx_kl": (ratio - 1 - log_ratio).mean(),
        "clip_fraction": ((ratio - 1).abs() > clip_range).float().mean(),
        "clip_range": clip_range,
        "entropy_loss": entropy_loss,
        "explained_variance": explained_variance(old_values.numpy(), targets.numpy()),
        "learning_rate": settings.learning_rate,
        "loss": policy_loss + settings.ent_coef * entropy_loss + settings.vf_coef * value_loss,
        "policy_gradient_loss": policy_loss,
        "value_loss": value_loss,
    }
    if hasattr(policy, "log_std"):
        logged["std"] = policy.log_std.exp().mean()
    return {f"train/{name}": float(value) for name, value in logged.items()}
