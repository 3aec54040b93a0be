"""Which engine trains a job. The fast one is used only where it computes the same thing as SB3."""

from collections.abc import Iterator

import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.engine.features import why_not_flat
from tuner.errors import BadKey
from tuner.jobs import Job

_POLICY_KWARGS = {"net_arch", "activation_fn", "with_bias", "squash_output", "ortho_init", "log_std_init"}


def why_not_fast(job: Job, model: BaseAlgorithm) -> str | None:
    """The reason that the sb3 engine trains this job, if it does. `engine: fast` refuses instead."""
    if job.engine == "sb3":
        return "the study asks for it"
    reason = next(_obstacles(job, model), None)
    if reason and job.engine == "fast":
        raise BadKey(("engine",), f"the fast engine cannot train this: {reason}. Use auto or sb3")
    return reason


def _obstacles(job: Job, model: BaseAlgorithm) -> Iterator[str]:
    params = job.params
    if job.definition.fast_learner is None:
        yield f"{job.algorithm} is not plain ars or ppo"
    if params["seeding"] == "native":
        yield "native seeding means unmodified SB3"
    if reason := why_not_flat(model.observation_space):
        yield reason
    if params["policy"] not in ("MlpPolicy", "LinearPolicy", "MultiInputPolicy"):
        yield f"the policy is {params['policy']}"
    if (params.get("frame_stack") or 1) > 1:
        yield "it stacks frames"
    if others := set(params.get("policy_kwargs") or ()) - _POLICY_KWARGS:
        yield f"policy_kwargs has {', '.join(sorted(others))}"
    if model.policy.activation_fn not in (torch.nn.Tanh, torch.nn.ReLU):
        yield "the activation is neither Tanh nor ReLU"
    if model.policy.squash_output and not job.definition.plays_candidates:
        yield f"{job.definition.title} squashes its actions"
    if params.get("rollout_buffer_class") or params.get("rollout_buffer_kwargs"):
        yield "it has its own rollout buffer"
    if job.extra("callback"):
        yield "it has a callback"
    if params.get("verbose"):
        yield "it asks for SB3's log"
    if params.get("device", "auto") not in ("auto", "cpu"):
        yield "it asks for a device other than the CPU"
