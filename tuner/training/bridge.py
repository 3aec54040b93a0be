"""From SB3's and Gymnasium's objects to the arrays that kernels take, and back."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs import classic_control
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd

from tuner.training.kernels import dynamics
from tuner.training.kernels.dynamics import Dynamics
from tuner.training.kernels.population import ARGMAX, CLIP, SQUASH, Network
from tuner.training.kernels.scaler import Scaler

_COMPILED = {
    classic_control.PendulumEnv: (dynamics.PENDULUM, "g"),
    classic_control.CartPoleEnv: (dynamics.CARTPOLE, "_sutton_barto_reward"),
    classic_control.AcrobotEnv: (dynamics.ACROBOT, ""),
    classic_control.MountainCarEnv: (dynamics.MOUNTAIN_CAR, "goal_velocity"),
    classic_control.Continuous_MountainCarEnv: (dynamics.CONTINUOUS_CAR, "goal_velocity"),
}


def compiled_dynamics(env: gym.Env) -> Dynamics | None:
    """Only for exactly one of Gymnasium's five classes, with a time limit and no wrapper that changes it."""
    limits = []
    while type(env) in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
        limits += [env._max_episode_steps] if isinstance(env, TimeLimit) else []
        env = env.env  # type: ignore[attr-defined]
    if type(env) not in _COMPILED or not limits or env.render_mode == "human":
        return None
    kind, option = _COMPILED[type(env)]
    # A factory function may have changed a mass or a length after construction.
    stock = vars(type(env)())
    changed = {k for k, v in vars(env).items() if np.isscalar(v) and v != stock.get(k)} - {option, "render_mode"}
    return None if changed else Dynamics(kind, float(getattr(env, option, 0)), int(min(limits)))


def flat_weights(policy: BasePolicy) -> NDArray:
    return torch.nn.utils.parameters_to_vector(policy.parameters()).detach().numpy()


def actor_network(policy: BasePolicy) -> Network:
    if isinstance(policy, ActorCriticPolicy):
        return _network(policy, [*policy.mlp_extractor.policy_net, policy.action_net])
    return _network(policy, policy.action_net)


def critic_network(policy: ActorCriticPolicy) -> Network:
    return _network(policy, [*policy.mlp_extractor.value_net, policy.value_net])


def _network(policy: BasePolicy, modules: Iterable[torch.nn.Module]) -> Network:
    parameters = list(policy.parameters())
    offsets: dict[Any, int] = dict(
        zip(parameters, np.cumsum([0] + [each.numel() for each in parameters]), strict=False)
    )
    linear = [module for module in modules if isinstance(module, torch.nn.Linear)]
    layers = np.array([(offsets[each.weight], each.in_features, each.out_features) for each in linear], np.int64)
    space = policy.action_space
    if isinstance(space, gym.spaces.Box):
        output, bounds = SQUASH if policy.squash_output else CLIP, [space.low.ravel(), space.high.ravel()]
    else:
        output, bounds = ARGMAX, [np.zeros(1), np.zeros(1)]
    relu, bias = policy.activation_fn is torch.nn.ReLU, linear[0].bias is not None
    return Network(layers, int(layers[:, 1:].max()), bias, relu, output, np.array(bounds, np.float32))


def env_actions(actions: NDArray, space: gym.Space) -> NDArray:
    """A new array with one row for each lane, since an environment may keep the action that it gets."""
    return actions.T.astype(space.dtype, order="C").reshape(-1, *space.shape or ())


def observation_scaler(model: BaseAlgorithm) -> Scaler:
    source: Any = model.get_vec_normalize_env()
    if source is None or not source.norm_obs:
        return _scaler(None, gym.spaces.flatdim(model.observation_space), np.inf, 0)
    return _scaler(source.obs_rms, source.obs_rms.mean.size, source.clip_obs, source.epsilon)


def reward_scaler(model: BaseAlgorithm) -> Scaler:
    source = model.get_vec_normalize_env()
    if source is None or not source.norm_reward:
        return _scaler(None, 1, np.inf, 0)
    return _scaler(source.ret_rms, 1, source.clip_reward, source.epsilon)


def _scaler(source: RunningMeanStd | None, size: int, limit: float, epsilon: float) -> Scaler:
    running, moments = source or RunningMeanStd(), np.empty((4, size))
    moments[0], moments[1], moments[2] = running.mean.ravel(), running.var.ravel(), running.count
    moments[3] = 1 / np.sqrt(moments[1] + epsilon)
    return Scaler(moments, float(limit), float(epsilon), source is not None)


def write_back(model: BaseAlgorithm, weights: NDArray, steps: int, **scalers: Scaler) -> None:
    """Make `model` what SB3's own training would have left. Scalers are named as VecNormalize's attributes."""
    model.policy.load_from_vector(weights)
    model.num_timesteps = steps
    for name, scaler in scalers.items():
        if scaler.enabled:
            running = getattr(model.get_vec_normalize_env(), name)
            running.mean, running.var = (row.reshape(running.mean.shape).copy() for row in scaler.moments[:2])
            running.count = float(scaler.moments[2, 0])
