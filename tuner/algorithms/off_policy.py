"""The algorithms that learn from a replay buffer. Their default ranges hold RL Zoo's tuned values."""

from collections.abc import Callable, Collection
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from tuner.algorithms.definition import Algorithm, ranges_for_images
from tuner.algorithms.parameters import NOISE, SHARED, SHARED_ENDS, Parameter, Parameters, Rate, Share, Size
from tuner.errors import BadKey
from tuner.tools.values import Count, Integer, Params, Positive, Real, number, validate


def _frequency(value: Any) -> Any:
    match value:
        case [count, "step" | "episode" as unit]:
            return [validate(Count, count, ()), unit]
        case list():
            raise ValueError("expected a number of steps, or [number, episode]")
    return validate(Count, value, ())


def _auto_or_number(value: Any) -> Any:
    """Such as auto, or auto_0.1 for a value that is learnt from that start."""
    return value.lower() if isinstance(value, str) and value.lower().startswith("auto") else float(number(value))


_Learnt = Annotated[Any, AfterValidator(_auto_or_number)]
_Frequency = Annotated[Any, AfterValidator(_frequency)]
_REPLAY: Parameters = SHARED | {
    "learning_rate": Parameter(Rate, 1e-3),
    "buffer_size": Parameter(Count, 1_000_000),
    "learning_starts": Parameter(Annotated[Integer, Field(ge=0)], 100),
    "batch_size": Parameter(Size, 256),
    "gamma": Parameter(Share, 0.99),
    "train_freq": Parameter(_Frequency, 1),
    "gradient_steps": Parameter(Annotated[Integer, Field(ge=-1)], 1),
    "replay_buffer_class": Parameter(str | None),
    "replay_buffer_kwargs": Parameter(dict[str, Any] | None),
    "optimize_memory_usage": Parameter(bool, False),
    "n_steps": Parameter(Size, 1),
}
_CONTINUOUS = _REPLAY | NOISE | {"action_noise": Parameter(Any)}
_TAU = {"tau": Parameter(Share, 0.005)}
_ENTROPY = {
    "ent_coef": Parameter(_Learnt, "auto"),
    "target_entropy": Parameter(_Learnt, "auto"),
    "use_sde": Parameter(bool, False),
    "sde_sample_freq": Parameter(Integer, -1),
    "use_sde_at_warmup": Parameter(bool, False),
}
_SAC = _CONTINUOUS | _TAU | _ENTROPY
_SAC |= {"learning_rate": Parameter(Rate, 3e-4), "target_update_interval": Parameter(Count, 1)}
_DDPG = {name: each for name, each in (_CONTINUOUS | _TAU).items() if name != "stats_window_size"}
_TD3 = _CONTINUOUS | _TAU | {"policy_delay": Parameter(Count, 2)}
_TD3 |= {"target_policy_noise": Parameter(Real, 0.2), "target_noise_clip": Parameter(Real, 0.5)}
_DQN = _REPLAY | {
    "learning_rate": Parameter(Rate, 1e-4),
    "batch_size": Parameter(Size, 32),
    "tau": Parameter(Share, 1.0),
    "train_freq": Parameter(_Frequency, 4),
    "target_update_interval": Parameter(Count, 10_000),
    "exploration_fraction": Parameter(Positive, 0.1),
    "exploration_initial_eps": Parameter(Share, 1.0),
    "exploration_final_eps": Parameter(Share, 0.05),
    "max_grad_norm": Parameter(Positive, 10.0),
}
_QRDQN = _DQN | {
    "learning_rate": Parameter(Rate, 5e-5),
    "exploration_fraction": Parameter(Positive, 0.005),
    "exploration_final_eps": Parameter(Share, 0.01),
    "max_grad_norm": Parameter(Positive | None, None),
}

_RANGES: Params = {
    "policy_kwargs": {"net_arch": {"choices": {"small": [64, 64], "medium": [256, 256], "large": [400, 300]}}},
    "learning_rate": {"low": 1e-4, "high": 5e-3, "log": True},
    "batch_size": {"low": 32, "high": 512, "log": True},
    "gamma": {"low": 0.9, "high": 0.9999, "log": "near_one"},
}
_TAU_RANGE = {"tau": {"low": 0.002, "high": 0.08, "log": True}}
_TD3_RANGES = _RANGES | _TAU_RANGE | {"noise_type": {"choices": ["normal", "ornstein-uhlenbeck"]}}
_TD3_RANGES |= {"noise_std": {"low": 0.03, "high": 0.8, "log": True}}
_TQC_RANGES = _RANGES | _TAU_RANGE | {"batch_size": {"low": 64, "high": 2048, "log": True}}
_TQC_RANGES |= {"top_quantiles_to_drop_per_net": {"low": 0, "high": 5}}
_DQN_RANGES = _RANGES | {
    "batch_size": {"low": 32, "high": 256, "log": True},
    "train_freq": {"low": 1, "high": 256, "log": True},
    "gradient_steps": -1,
    "target_update_interval": {"low": 1, "high": 10_000, "log": True},
    "exploration_fraction": {"low": 0.02, "high": 0.5},
    "exploration_final_eps": {"low": 0.0, "high": 0.2},
}


def _check(params: Params, searched: Collection[str]) -> None:
    if params.get("normalize") and (params.get("frame_stack") or 1) > 1:
        reason = "SB3 cannot fill a replay buffer through both this and `normalize`. Stack the frames in env.wrappers"
        raise BadKey(("frame_stack",), f"{reason}, with gymnasium.wrappers:FrameStackObservation")
    frequency = params.get("train_freq")
    if isinstance(frequency, list) and frequency[1] == "episode" and params.get("n_envs", 1) > 1:
        raise BadKey(("train_freq",), "SB3 counts it in episodes only with one environment. Give steps, or n_envs: 1")


def _always(ranges: Params) -> Callable[[int], Params]:
    return lambda timesteps: ranges


def _algorithm(code: str, title: str, parameters: Parameters, ranges: Params) -> Algorithm:
    name = code.partition(":")[2].lower()
    return Algorithm(
        name=name,
        family=name,
        code=code,
        title=title,
        parameters=parameters,
        ranges=_always(ranges),
        for_images=ranges_for_images,
        natural_ends=SHARED_ENDS | dict.fromkeys(("exploration_final_eps", "top_quantiles_to_drop_per_net"), 0),
        check=_check,
        policies={"CnnPolicy": "MlpPolicy"} if name == "crossq" else {},  # it has no other
        starter_timesteps=50_000,
        comments={"gradient_steps": "-1 means one for each step of the environment"},
        zoo_name=name,
    )


OFF_POLICY = (
    _algorithm("stable_baselines3:DDPG", "DDPG", _DDPG, _TD3_RANGES),
    _algorithm("stable_baselines3:DQN", "DQN", _DQN, _DQN_RANGES),
    _algorithm("stable_baselines3:SAC", "SAC", _SAC, _RANGES | _TAU_RANGE),
    _algorithm("stable_baselines3:TD3", "TD3", _TD3, _TD3_RANGES),
    _algorithm("sb3_contrib:CrossQ", "CrossQ", _CONTINUOUS | _ENTROPY | {"policy_delay": Parameter(Count, 3)}, _RANGES),
    _algorithm("sb3_contrib:QRDQN", "QR-DQN", _QRDQN, _DQN_RANGES),
    _algorithm("sb3_contrib:TQC", "TQC", _SAC | {"top_quantiles_to_drop_per_net": Parameter(Integer, 2)}, _TQC_RANGES),
)
