"""Deterministic episodes of a model, with the engine's forward pass."""

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.engine import bridge
from tuner.engine.lanes import Lanes, Played


def play_model(
    model: BaseAlgorithm, lanes: Lanes, seeds: list[int], snapshot: tuple[NDArray, NDArray] | None = None
) -> Played:
    """The model is policy 0 of the result. A `snapshot` has the weights and the scaler that it had earlier."""
    weights, scaler = snapshot or (bridge.flat_weights(model.policy), bridge.observation_scaler(model))
    return lanes.play(bridge.actor_network(model.policy), weights[None], scaler, np.array([seeds], np.int64))
