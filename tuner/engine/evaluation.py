"""Deterministic episodes of a model, with the engine's forward pass."""

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.engine import bridge
from tuner.engine.lanes import Lanes, Played


def play_model(model: BaseAlgorithm, lanes: Lanes, seeds: list[int]) -> Played:
    """The model is policy 0 of the result."""
    network, weights = bridge.actor_network(model.policy), bridge.flat_weights(model.policy)
    return lanes.play(network, weights[None], bridge.observation_scaler(model), np.array([seeds]))
