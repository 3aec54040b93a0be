"""This module runs the kernels' policy on one step's observations, for a loop that is not the engine's."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import preprocess_obs

from tuner.engine.actor_critic import new_policy, new_rollout, noise_shape
from tuner.engine.kernels import bound, ppo_rollout
from tuner.engine.kernels.board import Board
from tuner.engine.kernels.network import ARGMAX
from tuner.engine.kernels.ppo_rollout import Normalizer, Schedule


class Stepper:
    """A stepper takes the first step of a rollout again and again, so it needs no kernel of its own."""

    def __init__(self, model: Any, weights: NDArray, n_envs: int, with_values: bool) -> None:
        policy = new_policy(model.policy, weights)
        self.rollout = new_rollout(model, policy, n_envs, further=0)
        self.noise = np.zeros(noise_shape(policy, 1, n_envs), np.float32)
        self._torch_policy = model.policy
        self._action_type = np.int64 if policy.output == ARGMAX else np.float32
        self._actions = self.rollout.actions.reshape(n_envs, *model.action_space.shape)
        self._weights = weights.data
        self.taken_weights = bytearray()  # of the latest step; comparing is far quicker than taking them again

        unused = np.zeros((1, n_envs))  # the first step records nothing
        normalizer = Normalizer(unused, unused, unused, 0.0, np.zeros(1, np.int64))
        board = Board(unused, np.zeros((policy.bounds.shape[1], n_envs), np.float32), unused)
        self._arguments = {}
        for has_new_weights in (False, True):
            schedule = Schedule(1, 0.0, 0.0, has_new_weights, values_at_once=with_values)
            self._arguments[has_new_weights] = policy, self.rollout, normalizer, schedule, self.noise, board, unused, 0
        self._advance = bound(ppo_rollout.advance, *self._arguments[True])

    def act(self, observations: Any, masks: NDArray | None) -> NDArray:
        """Give the actions for a batch of observations and the present noise, before any clipping.

        The rollout then has their log-probabilities, and the values if those were asked for.
        """
        rollout = self.rollout
        rollout.observations[:] = features_of(self._torch_policy, observations)
        if rollout.masks.size:
            rollout.masks[:] = True if masks is None else np.asarray(masks).reshape(rollout.masks.shape)
        has_new_weights = self.taken_weights != self._weights
        if has_new_weights:
            self.taken_weights = bytearray(self._weights)
        self._advance(*self._arguments[has_new_weights])
        return self._actions.astype(self._action_type)


def features_of(policy: Any, observations: Any) -> NDArray:
    """Give [sample, feature] for a batch of observations, which are tensors."""
    if isinstance(policy.observation_space, spaces.Box):
        array = observations.numpy()
        return array.reshape(len(array), -1)
    with torch.no_grad():
        return policy.pi_features_extractor(preprocess_obs(observations, policy.observation_space)).numpy()
