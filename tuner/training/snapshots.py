"""Copying a model's policy with its normaliser, and giving the model such a copy again."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from sb3_contrib import ARS


def copy_policy(model: Any) -> tuple[dict[str, Any], Any]:
    """Copy the weights, and the statistics of the VecNormalize. A run on lanes copies its own arrays instead."""
    statistics = getattr(model.get_vec_normalize_env(), "obs_rms", None)
    weights = model.policy.state_dict()
    if isinstance(model, ARS):  # its policy gets them only when training ends
        policy = copy.deepcopy(model.policy)
        policy.load_from_vector(model.weights.cpu().numpy().copy())  # type: ignore[attr-defined]
        weights = policy.state_dict()
    return {name: tensor.clone() for name, tensor in weights.items()}, copy.deepcopy(statistics)


def is_of_lanes(copied: Any) -> bool:
    """Whether a copied policy is in the fast engine's own arrays, and not as `copy_policy` gives it."""
    return isinstance(copied[0], np.ndarray)


def set_policy(model: Any, copied: Any) -> None:
    weights, statistics = copied
    if is_of_lanes(copied):
        from tuner.engine.bridge import write_back

        write_back(model, weights, model.num_timesteps, statistics)
    else:
        model.policy.load_state_dict(weights)
        if statistics is not None:
            model.get_vec_normalize_env().obs_rms = statistics
    if isinstance(model, ARS):  # it learns from these, and saves them too
        model.weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()


@contextmanager
def as_it_was(model: Any, copied: Any) -> Iterator[None]:
    """Inside the block, the model has a copied policy, if one is given."""
    if copied is None:
        yield
        return
    now = copy_policy(model)
    set_policy(model, copied)
    try:
        yield
    finally:
        set_policy(model, now)
