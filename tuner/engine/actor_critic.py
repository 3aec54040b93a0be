"""This module holds what PPO, MaskablePPO and A2C share on the fast engine: the policy and its update."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3 import A2C
from torch import nn

from tuner.engine import bridge
from tuner.engine.kernels import mlp, run
from tuner.engine.kernels.distributions import Policy
from tuner.engine.kernels.network import CLIP, INPUTS, OFFSET, OUTPUTS
from tuner.engine.kernels.optimizer import WEIGHTS, new_table
from tuner.engine.kernels.ppo_rollout import Rollout
from tuner.engine.kernels.ppo_update import KL, MEASURES, Settings, train_epoch
from tuner.engine.torch_optimizer import SharedState

_ACTIVATIONS = {
    nn.Tanh: mlp.TANH,
    nn.ReLU: mlp.RELU,
    nn.LeakyReLU: mlp.LEAKY_RELU,
    nn.ELU: mlp.ELU,
    nn.SiLU: mlp.SILU,
    nn.GELU: mlp.GELU,
}


class Update(NamedTuple):
    """An update is what the log needs to know of one."""

    settings: Settings
    measures: list[NDArray]  # for each epoch, [minibatch, measure]
    log_std: NDArray  # after it; empty unless the actions are a Box
    has_stopped: bool  # whether target_kl ended it, so that its last minibatch took no step


class ActorCritic:
    """An actor-critic holds the arrays that stand in for an SB3 model's policy and optimiser."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.is_a2c = isinstance(model, A2C)
        self.parameters = list(model.policy.parameters())
        weights = bridge.flat_weights(model.policy)
        table = new_table(weights, first_matrix=bridge.actor_network(model.policy).layers[0, OFFSET])
        self.state = SharedState(table, self.parameters)
        self.optimizer = self.state.take(model.policy.optimizer)
        self.policy = new_policy(model.policy, table[WEIGHTS, : len(weights)])
        self.log_std = self.policy.weights[: self.policy.variances.size]

    def settings(self, left: float, learning_rate: float) -> Settings:
        """Give an update's settings, when the share `left` of the training is still to come."""
        model = self.model
        if self.is_a2c:
            batch_size = clip_range = clip_range_vf = target_kl = None
        else:
            batch_size = model.batch_size
            clip_range = model.clip_range(left)
            clip_range_vf = None if model.clip_range_vf is None else model.clip_range_vf(left)
            target_kl = model.target_kl
        return Settings(
            batch_size=int(batch_size or model.rollout_buffer.buffer_size * model.n_envs),
            learning_rate=float(learning_rate),
            clip_range=_limit(clip_range),
            clip_range_vf=_limit(clip_range_vf),
            normalize_advantage=bool(model.normalize_advantage),
            ent_coef=float(model.ent_coef),
            vf_coef=float(model.vf_coef),
            max_grad_norm=float(model.max_grad_norm),
            target_kl=_limit(target_kl),
            is_a2c=self.is_a2c,
        )

    def train(self, shuffled: Callable[[], tuple[Rollout, NDArray]], left: float, learning_rate: float) -> Update:
        """Train for the model's epochs, or until target_kl ends the update.

        `shuffled` gives each epoch's samples and their order.
        """
        model = self.model
        settings = self.settings(left, learning_rate)
        epochs = []
        for epoch in range(1 if self.is_a2c else model.n_epochs):
            model._n_updates += 1
            rollout, order = shuffled()
            measures = np.empty((math.ceil(len(order) / settings.batch_size), MEASURES))
            steps = run(train_epoch, self.policy, self.optimizer, rollout, order, settings, measures)
            epochs.append(measures[: steps + 1])
            if steps < len(measures):
                if model.verbose:
                    print(f"Early stopping at step {epoch} due to reaching max kl: {measures[steps, KL]:.2f}")
                return Update(settings, epochs, self.log_std, has_stopped=True)
        return Update(settings, epochs, self.log_std, has_stopped=False)


def new_policy(policy: Any, weights: NDArray) -> Policy:
    """Make the kernels' form of one of SB3's policies, which computes with `weights`."""
    actor = bridge.actor_network(policy)
    critic = bridge.critic_network(policy)
    activation = _ACTIVATIONS[policy.activation_fn]
    uses_sde = bool(getattr(policy, "use_sde", False))
    _, latent_features, outputs = actor.layers[-1]
    if actor.output != CLIP:
        variance_rows = 0
    elif uses_sde:
        variance_rows = latent_features
    else:
        variance_rows = 1
    return Policy(
        actor=mlp.new_mlp(actor, activation),
        critic=mlp.new_mlp(critic, activation),
        weights=weights,
        variances=np.zeros((variance_rows, outputs), np.float32),
        output=actor.output,
        bounds=actor.bounds,
        sde=uses_sde,
    )


def new_rollout(model: Any, policy: Policy, samples: int, further: int) -> Rollout:
    """Make an empty rollout, with room for the observations and values of `further` more samples."""
    layers = policy.actor.layers
    has_masks = isinstance(model.policy, MaskableActorCriticPolicy)
    advantages = np.zeros(samples, np.float32)
    return Rollout(
        observations=np.zeros((samples + further, layers[0, INPUTS]), np.float32),
        actions=np.zeros((samples, policy.bounds.shape[1]), np.float32),
        rewards=np.zeros(samples, np.float32),
        ends=np.zeros(samples, np.float32),
        log_probabilities=np.zeros(samples, np.float32),
        values=np.zeros(samples + further, np.float32),
        advantages=advantages,
        value_gaps=advantages,
        masks=np.ones((samples, layers[-1, OUTPUTS] if has_masks else 0), bool),
    )


def noise_shape(policy: Policy, periods: int, n_envs: int) -> tuple[int, int, int, int]:
    """Give the shape of the noise for a policy's actions, which is [period, source, output, env]."""
    head = policy.actor.layers[-1]
    sources = int(head[INPUTS]) if policy.sde else 1
    return periods, sources, int(head[OUTPUTS]), n_envs


def _limit(value: float | None) -> float:
    return math.inf if value is None else float(value)
