"""This module computes the values that SB3 logs for PPO and A2C, from the fast engine's arrays."""

from collections.abc import Collection
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.utils import explained_variance

from tuner.engine.actor_critic import Update
from tuner.engine.kernels.ppo_update import CLIP_FRACTION, ENTROPY, KL, POLICY_LOSS, VALUE_LOSS
from tuner.engine.lanes import Episode


def episode_values(episodes: Collection[Episode]) -> dict[str, float]:
    """Give the means over some episodes under SB3's names, or nothing if there are none."""
    if not episodes:
        return {}
    logged = {
        "rollout/ep_rew_mean": fmean(episode.total for episode in episodes),
        "rollout/ep_len_mean": fmean(episode.length for episode in episodes),
    }
    successes = [float(episode.is_success) for episode in episodes if episode.is_success is not None]
    if successes:
        logged["rollout/success_rate"] = fmean(successes)
    return logged


def record_update(model: Any, update: Update, values: NDArray, targets: NDArray) -> None:
    """Record what SB3's `train` does. `values` are those of the rollout, and `targets` are theirs."""
    settings = update.settings
    epochs = update.measures
    means = np.concatenate(epochs).mean(axis=0)
    logged = {
        "entropy_loss": -means[ENTROPY],
        "explained_variance": explained_variance(values, targets),
        "learning_rate": settings.learning_rate,
        "value_loss": means[VALUE_LOSS],
    }
    if settings.is_a2c:
        logged["policy_loss"] = means[POLICY_LOSS]
    else:
        last = epochs[-1][-1]
        logged["approx_kl"] = epochs[-1][:, KL].mean()
        logged["clip_fraction"] = means[CLIP_FRACTION]
        logged["clip_range"] = settings.clip_range
        logged["loss"] = last[POLICY_LOSS] - settings.ent_coef * last[ENTROPY] + settings.vf_coef * last[VALUE_LOSS]
        logged["policy_gradient_loss"] = means[POLICY_LOSS]
    if settings.clip_range_vf < np.inf:
        logged["clip_range_vf"] = settings.clip_range_vf
    if update.log_std.size:
        logged["std"] = np.exp(update.log_std).mean()
    for name, value in logged.items():
        model.logger.record(f"train/{name}", value)
    model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
