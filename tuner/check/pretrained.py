"""Refusing a setting in which a pretrained model's weights fit, and yet would give other actions."""

import io

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file

from tuner.errors import BadKey
from tuner.jobs import Job
from tuner.tools.files import MODEL
from tuner.training.models import open_for_training, saved_statistics, statistics_in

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
    if "policy_class" not in data:  # SB3 has warned that it cannot be unpickled
        return
    spaces = (data["observation_space"], data["action_space"])
    schedule = () if job.definition.plays_candidates else (lambda left: 0.0,)
    kwargs = data["policy_kwargs"] | ({"use_sde": True} if data.get("use_sde") else {})
    stored = data["policy_class"](*spaces, *schedule, **kwargs)
    for name in _ARCHITECTURE:
        there = getattr(stored, name, None)
        here = getattr(model.policy, name, None)
        if there != here:
            raise BadKey(("policy_kwargs", name), f"the pretrained model has {there}, so {here} does not fit")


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
