"""This module plays a model's deterministic episodes, with the engine's forward pass."""

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.engine import bridge
from tuner.engine.lanes import Lanes, Played


def play_model(
    model: BaseAlgorithm,
    lanes: Lanes,
    seeds: list[int],
    snapshot: tuple[NDArray, NDArray] | None = None,
) -> Played:
    """Play one episode for each seed. The model is policy 0 of the result.

    A `snapshot` has the weights and the scaler that the model had earlier, to play with instead.
    """
    if snapshot:
        weights, scaler = snapshot
    else:
        weights = bridge.flat_weights(model.policy)
        scaler = bridge.observation_scaler(model)
    network = bridge.actor_network(model.policy)
    return lanes.play(network, weights[None], scaler, np.array([seeds], np.int64))
