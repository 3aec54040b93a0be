"""Which engine trains a job. The fast one is used only where it computes the same thing as SB3."""

from dataclasses import replace
from functools import cache
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space

from tuner.errors import BadKey
from tuner.jobs import Job
from tuner.spec.algorithms import find_algorithm
from tuner.spec.model import Env, Evaluation

_POLICY_KWARGS = {"net_arch", "activation_fn", "with_bias", "squash_output", "ortho_init", "log_std_init"}


def why_not_fast(job: Job, model: BaseAlgorithm) -> str | None:
    """The reason that the sb3 engine trains this job, if it does. `engine: fast` refuses instead."""
    if job.engine == "sb3":
        return "the study asks for it"
    reason = next((reason for reason, found in _obstacles(job, model).items() if found), None)
    if reason and job.engine == "fast":
        raise BadKey(("engine",), f"the fast engine cannot train this: {reason}. Use auto or sb3")
    return reason


def _obstacles(job: Job, model: BaseAlgorithm) -> dict[str, Any]:
    params, observations, actions = job.params, model.observation_space, model.action_space
    others = ", ".join(sorted(set(params.get("policy_kwargs") or ()) - _POLICY_KWARGS))
    activation = getattr(model.policy, "activation_fn", None)
    return {
        f"{job.algorithm} is not plain ars or ppo": job.algorithm not in ("ars", "ppo"),
        "native seeding means unmodified SB3": params["seeding"] == "native",
        "the observations are no Box": not isinstance(observations, spaces.Box),
        "the observations are images": is_image_space(observations),
        "the actions are neither Box nor Discrete": not isinstance(actions, spaces.Box | spaces.Discrete),
        f"the policy is {params['policy']}": params["policy"] not in ("MlpPolicy", "LinearPolicy"),
        "it stacks frames": (params.get("frame_stack") or 1) > 1,
        f"policy_kwargs has {others}": others,
        "the activation is neither Tanh nor ReLU": activation not in (torch.nn.Tanh, torch.nn.ReLU),
        "PPO squashes its actions": job.family == "ppo" and model.policy.squash_output,
        "it has its own rollout buffer": params.get("rollout_buffer_class") or params.get("rollout_buffer_kwargs"),
        "it asks for SB3's log": params.get("verbose"),
        "it asks for a device other than the CPU": model.device.type != "cpu",
    }


def warm_up(job: Job) -> None:
    """Compile or load the kernels that a job may need, so that its time limit is not spent on that."""
    if job.algorithm in ("ars", "ppo") and job.engine != "sb3" and job.params["seeding"] != "native":
        _train_briefly(job.algorithm)


@cache
def _train_briefly(name: str) -> None:
    algorithm = find_algorithm(name)
    params = algorithm.defaults() | {"policy": "MlpPolicy"} | ({"n_steps": 64} if name == "ppo" else {})
    job = Job(name, algorithm.family, params, Env(id="CartPole-v1"), 1, "fast", Evaluation(), 0, [0])
    job.run()
    replace(job, env=Env(id="CartPole-v1", wrappers=[{"gymnasium.Wrapper": {}}])).run()
