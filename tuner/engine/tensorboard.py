"""The fast engine's log, under SB3's names."""

import time
from collections import deque
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import explained_variance

from tuner.engine.kernels.ppo_rollout import Rollout
from tuner.engine.kernels.ppo_update import Settings

MOST_POINTS = 500  # of a run, since ARS can do thousands of iterations in a second
MOST_SAMPLES = 1024


class Log:
    def __init__(self, model: Any, timesteps: int) -> None:
        self._logger = model.logger
        self.is_kept = bool(model.logger.output_formats)
        self._gap, self._due, self._start = timesteps / MOST_POINTS, 0.0, time.perf_counter()
        self._timesteps = timesteps

    def is_due(self, steps: int) -> bool:
        return self.is_kept and (steps >= self._due or steps >= self._timesteps)

    def write(self, steps: int, values: dict[str, Any]) -> None:
        for name, value in (values | {"time/fps": int(steps / (time.perf_counter() - self._start))}).items():
            self._logger.record(name, value)
        self._logger.dump(steps)
        self._due = steps + self._gap


class RecentEpisodes:
    """The mean return and length over the latest rollouts that hold about as many episodes as SB3's window."""

    def __init__(self, n_envs: int, window: int) -> None:
        self._rollouts: deque[tuple[float, int, int]] = deque()  # the returns' sum, the lengths' sum, and their number
        self._running, self._window = np.zeros(n_envs, int), window

    def add(self, total: float, rollout: Rollout) -> None:
        ends, steps = rollout.ends.reshape(-1, len(self._running)), 0
        for env, column in enumerate(ends.T):
            until_last_end = np.flatnonzero(column)[-1] + 1 if column.any() else 0
            if until_last_end:
                steps, self._running[env] = steps + self._running[env] + until_last_end, 0
            self._running[env] += len(column) - until_last_end
        self._rollouts.append((total, steps, int(ends.sum())))
        while sum(count for *_, count in self._rollouts) - self._rollouts[0][2] >= self._window:
            self._rollouts.popleft()

    def values(self) -> dict[str, float]:
        returns, steps, count = map(sum, zip(*self._rollouts, strict=True))
        return {"rollout/ep_rew_mean": returns / count, "rollout/ep_len_mean": steps / count} if count else {}


@torch.no_grad()
def ppo_values(model: Any, weights: np.ndarray, rollout: Rollout, settings: Settings) -> dict[str, float]:
    """SB3 averages these over an update's minibatches. Here they are those of the updated policy on the rollout."""
    model.policy.load_from_vector(weights.copy())
    chosen = slice(0, len(rollout.ends), len(rollout.ends) // MOST_SAMPLES + 1)
    observations, actions, _, _, old_log_p, old_values, advantages = (torch.tensor(each[chosen]) for each in rollout)
    actions = actions.long().flatten() if isinstance(model.action_space, spaces.Discrete) else actions
    latents = model.policy.mlp_extractor(observations)
    distribution = model.policy._get_action_dist_from_latent(latents[0])
    log_ratio = distribution.log_prob(actions) - old_log_p
    ratio, targets, clip = log_ratio.exp(), old_values + advantages, settings.clip_range
    if settings.normalize_advantage and len(advantages) > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    policy_loss = -torch.min(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip)).mean()
    value_loss = ((model.policy.value_net(latents[1]).flatten() - targets) ** 2).mean()
    entropy_loss = -distribution.entropy().mean()
    values = {
        "approx_kl": (ratio - 1 - log_ratio).mean(),
        "clip_fraction": ((ratio - 1).abs() > clip).float().mean(),
        "clip_range": clip,
        "entropy_loss": entropy_loss,
        "explained_variance": explained_variance(old_values.numpy(), targets.numpy()),
        "learning_rate": settings.learning_rate,
        "loss": policy_loss + settings.ent_coef * entropy_loss + settings.vf_coef * value_loss,
        "policy_gradient_loss": policy_loss,
        "value_loss": value_loss,
    }
    if hasattr(model.policy, "log_std"):
        values["std"] = model.policy.log_std.exp().mean()
    return {f"train/{name}": float(value) for name, value in values.items()}
