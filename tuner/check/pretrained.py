"""Refusing a setting in which a pretrained model's weights fit, and yet would give other actions."""

import io
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file

from tuner.errors import BadKey
from tuner.jobs import Job
from tuner.tools.files import MODEL, NORMALIZER
from tuner.training.models import open_for_training, saved_statistics, statistics_in
from tuner.training.preprocessing import PREPROCESSING, as_plain_data, normalizers_of

# The attributes of a policy that change what the same weights compute.
_ARCHITECTURE = ("activation_fn", "squash_output", "normalize_images")


def check_pretrained(job: Job, model: BaseAlgorithm) -> None:
    """`model` has been built from the job, with the pretrained weights."""
    if not job.pretrained:
        return
    data, _, _ = load_from_zip_file(io.BytesIO(job.pretrained[MODEL]), device="cpu")
    assert data is not None
    if data["action_space"] != model.action_space:
        raise BadKey(("pretrained",), f"its actions are {data['action_space']}, and those here {model.action_space}")
    _check_normalizer(data, model)
    if "policy_class" not in data:  # SB3 has warned that it cannot be unpickled
        return
    _check_policy_class(data["policy_class"], model)
    spaces = (data["observation_space"], data["action_space"])
    schedule = () if job.definition.plays_candidates else (lambda left: 0.0,)
    kwargs = data["policy_kwargs"] | ({"use_sde": True} if data.get("use_sde") else {})
    stored = data["policy_class"](*spaces, *schedule, **kwargs)
    for name in _ARCHITECTURE:
        there = getattr(stored, name, None)
        here = getattr(model.policy, name, None)
        if there != here:
            raise BadKey(("policy_kwargs", name), f"the pretrained model has {there}, so {here} does not fit")


def _check_policy_class(stored: type, model: BaseAlgorithm) -> None:
    """A policy of the user's may have the weights of a stock one, and compute something else with them."""
    is_stock = stored.__module__.startswith(("stable_baselines3.", "sb3_contrib."))
    if not is_stock and stored.__name__ not in [cls.__name__ for cls in type(model.policy).__mro__]:
        raise BadKey(("policy",), f"the pretrained model's is {stored.__name__}. Name that class here, as module:Class")


def _check_normalizer(data: dict[str, Any], model: BaseAlgorithm) -> None:
    """A folder may hold several models, so the normaliser beside one need not be its own."""
    here = normalizers_of(model.get_vec_normalize_env())
    kept = data.get(PREPROCESSING)
    if kept and kept["start_time"] == data["start_time"]:
        fits = kept["normalizers"] == as_plain_data(here)
    else:  # SB3 leaves only this trace of a model that trained without a VecNormalize
        fits = not (here and data.get("_last_obs") is not None and data.get("_last_original_obs") is None)
    if not fits:
        reason = f"it was not trained behind the {NORMALIZER} that is beside it. Give each model a folder of its own"
        raise BadKey(("pretrained",), reason)


def check_statistics(job: Job) -> None:
    """A model that learnt behind a NormalizeObservation needs one, and that needs the model's statistics."""
    if not job.pretrained:
        return
    with open_for_training(job) as instances:  # it refuses an environment that lacks the wrapper
        instances.first()
        has_normalizer = statistics_in(instances) is not None
    if has_normalizer and not saved_statistics(job.pretrained[MODEL]):
        reason = (
            "the environment has a NormalizeObservation, but this model was saved without that wrapper's statistics"
        )
        raise BadKey(("pretrained",), reason)
