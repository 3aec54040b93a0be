"""This module says whether the kernels compute what an actor-critic model's torch objects do.

It is asked before a run, and again whenever a callback has changed those objects.
"""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

import torch
from sb3_contrib.common.maskable.distributions import MaskableCategorical
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy, MaskableMultiInputActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, MlpExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

_POLICIES = (
    ActorCriticPolicy,
    MultiInputActorCriticPolicy,
    MaskableActorCriticPolicy,
    MaskableMultiInputActorCriticPolicy,
)
_ACTIVATIONS = (nn.Tanh, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.GELU)
_PARTS = (FlattenExtractor, CombinedExtractor, MlpExtractor, nn.Flatten, nn.ModuleDict, nn.Sequential, nn.Linear)
_OPTIMIZERS = (torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, RMSpropTFLike)
_OTHER_RULES = ("amsgrad", "maximize", "momentum", "centered", "differentiable", "capturable")  # of those optimisers
_SB3 = ("stable_baselines3.", "sb3_contrib.")  # how the names of their modules begin


def why_not_policy(policy: Any) -> str | None:
    """Say why the kernels cannot stand in for a policy's networks and distribution, if they cannot."""
    if type(policy) not in _POLICIES:
        return f"the policy is {type(policy).__name__}"
    if policy.activation_fn not in _ACTIVATIONS:
        return f"the activation is none of {', '.join(known.__name__ for known in _ACTIVATIONS)}"
    for module in policy.modules():
        if type(module) not in (*_POLICIES, *_PARTS, policy.activation_fn):
            return f"the policy holds a {type(module).__name__}"
        if any(hooks_of(module)):
            return "the policy has hooks"
    if not is_stock(policy.action_dist):
        return "the policy has its own distribution"
    if reason := why_replaced([*policy.modules(), policy.action_dist]):
        return reason
    extractor = policy.mlp_extractor
    actor = [*extractor.policy_net, policy.action_net]
    critic = [*extractor.value_net, policy.value_net]
    if not (_is_mlp(actor, policy.activation_fn) and _is_mlp(critic, policy.activation_fn)):
        return "the policy's layers are not those that SB3 builds"
    if any(own.dtype != torch.float32 or not own.is_cpu for own in policy.parameters()):
        return "the weights are not float32 on the CPU"
    return None


def why_not_optimizer(optimizer: Any, parameters: list[Any]) -> str | None:
    """Say why the kernels cannot train a policy's parameters as an optimiser would, if they cannot."""
    if type(optimizer) not in _OPTIMIZERS:
        return f"the optimiser is {type(optimizer).__name__}"
    group, *other_groups = optimizer.param_groups
    if other_groups or list(map(id, group["params"])) != list(map(id, parameters)):
        return "the optimiser does not treat all weights alike"
    for rule in _OTHER_RULES:
        if group.get(rule):
            return f"the optimiser has {rule}"
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        return "the optimiser has hooks"
    for parameter in parameters:
        if not parameter.requires_grad:
            return "some weights are frozen"
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            return "some weights have hooks"
    steps = {int(optimizer.state.get(parameter, {}).get("step", 0)) for parameter in parameters}
    if len(steps) > 1:
        return "the optimiser has taken more steps for some weights than for others"
    return why_replaced([optimizer])


def why_replaced(objects: Iterable[Any]) -> str | None:
    """Name a method that one of the objects has in place of its class's, if there is one."""
    for own in objects:
        for name, value in vars(own).items():
            if callable(value) and callable(getattr(type(own), name, None)):
                return f"{type(own).__name__}.{name} is replaced"
    return None


def why_patched(model: Any) -> str | None:
    """Name a method that other code has put into one of SB3's classes that the engine stands in for, if any has."""
    policy = model.policy
    parts = [model, *policy.modules(), getattr(policy, "action_dist", None), getattr(model, "rollout_buffer", None)]
    kinds = [*map(type, parts), VecNormalize, VecFrameStack]
    if isinstance(policy, MaskableActorCriticPolicy):
        kinds.append(MaskableCategorical)
    for base in dict.fromkeys(base for kind in kinds for base in kind.__mro__):
        if not base.__module__.startswith(_SB3):
            continue
        for name, value in vars(base).items():
            # `functools.wraps` copies a function's `__module__`, but not its globals.
            if type(value) is FunctionType and not value.__globals__.get("__name__", "").startswith(_SB3):
                return f"{base.__name__}.{name} is patched"
    return None


def hooks_of(module: Any) -> list[dict]:
    """Give the dicts in which torch keeps a module's hooks."""
    return [module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks]


def is_stock(own: Any) -> bool:
    """Say whether an object's class is one of SB3's or sb3-contrib's."""
    return type(own).__module__.startswith(_SB3)


def _is_mlp(layers: list[Any], activation: Any) -> bool:
    """Say whether linear layers with biases take turns with an activation that has its default settings."""
    linears = layers[::2]
    are_linear = all(type(layer) is nn.Linear and layer.bias is not None for layer in linears)
    return are_linear and list(map(repr, layers[1::2])) == [repr(activation())] * (len(linears) - 1)
