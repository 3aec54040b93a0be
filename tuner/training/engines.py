"""Which engine trains a job. The fast one is used only where it computes the same thing as SB3."""

from collections.abc import Iterator
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.engine.coverage import why_not_optimizer, why_not_policy, why_patched
from tuner.engine.features import why_not_flat
from tuner.errors import BadKey
from tuner.jobs import Job

_FIRST_POLICY_KWARGS = {"net_arch", "activation_fn", "with_bias", "squash_output", "ortho_init", "log_std_init"}
_POLICY_KWARGS = _FIRST_POLICY_KWARGS | {
    "optimizer_class",
    "optimizer_kwargs",
    # These change nothing in a flat extractor that has no weights.
    "normalize_images",
    "share_features_extractor",
}


def why_not_fast(job: Job, model: BaseAlgorithm) -> str | None:
    """The reason that the sb3 engine trains this job, if it does. `engine: fast` refuses instead."""
    if job.engine == "sb3":
        return "the study asks for it"
    reason = next(_obstacles(job, model), None)
    if reason and job.engine == "fast":
        raise BadKey(("engine",), f"the fast engine cannot train this: {reason}. Use auto or sb3")
    return reason


def why_hosted(job: Job, model: BaseAlgorithm) -> str | None:
    """The reason that the fast engine's kernels work inside SB3's own loop for this job, if they do."""
    if job.extra("callback"):
        return "it has a callback"
    if job.is_vector:
        return "the environment is a VecEnv"
    if job.family == "maskable_ppo" and isinstance(model.action_space, spaces.MultiBinary):
        return "it masks bits"
    return None


def why_not_population(job: Job, model: BaseAlgorithm) -> str | None:
    """The reason that the kernel of ARS's candidates cannot play this job's episodes, if it cannot."""
    if job.is_vector:
        return "the environment is a VecEnv"
    if job.family == "maskable_ppo":
        return "it masks actions"
    if (job.params.get("frame_stack") or 1) > 1:
        return "it stacks frames"
    if model.policy.activation_fn not in (torch.nn.Tanh, torch.nn.ReLU):
        return "the activation is neither Tanh nor ReLU"
    return None


def _obstacles(job: Job, model: Any) -> Iterator[str]:
    params = job.params
    if job.definition.fast_learner is None:
        yield f"{job.algorithm} is not plain ars, ppo, maskable_ppo or a2c"
    if params["seeding"] == "native" and not job.is_vector:
        yield "native seeding means unmodified SB3"
    if reason := why_not_flat(model.observation_space):
        yield reason
    if params.get("device", "auto") not in ("auto", "cpu"):
        yield "it asks for a device other than the CPU"
    if reason := why_patched(model):
        yield reason
    if job.definition.plays_candidates:
        yield from _narrow_obstacles(job, model)
        return

    yield from _other_policy_kwargs(job, _POLICY_KWARGS)
    if reason := why_not_policy(model.policy):
        yield reason
    if reason := why_not_optimizer(model.policy.optimizer, list(model.policy.parameters())):
        yield reason
    if model.policy.squash_output:
        yield f"{job.definition.title} squashes its actions"
    if params.get("rollout_buffer_class") or params.get("rollout_buffer_kwargs"):
        yield "it has its own rollout buffer"
    if job.family == "maskable_ppo" and not model.get_env().has_attr("action_masks"):
        yield "the environment has no action masks"
    if job.handling.narrow_engine and job.engine == "auto":
        for reason in _narrow_obstacles(job, model):
            yield f"{reason}, and the version that began the study trained such runs there"


def _narrow_obstacles(job: Job, model: BaseAlgorithm) -> Iterator[str]:
    """What the fast engine does not cover for ARS. Up to stored format 2 that was so for all algorithms."""
    params = job.params
    if job.family not in ("ars", "ppo"):
        yield f"it is {job.algorithm}"
    if params["policy"] not in ("MlpPolicy", "LinearPolicy", "MultiInputPolicy"):
        yield f"the policy is {params['policy']}"
    if reason := why_not_population(job, model):
        yield reason
    yield from _other_policy_kwargs(job, _FIRST_POLICY_KWARGS)
    if job.extra("callback"):
        yield "it has a callback"
    if params.get("verbose"):
        yield "it asks for SB3's log"


def _other_policy_kwargs(job: Job, known: set[str]) -> Iterator[str]:
    if others := set(job.params.get("policy_kwargs") or ()) - known:
        yield f"policy_kwargs has {', '.join(sorted(others))}"
