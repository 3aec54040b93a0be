"""The types of parameters, and the parameters that all SB3 algorithms share."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from tuner.tools.values import Count, Integer, Positive, Real, Section, lowercase, number

NO_DEFAULT = object()  # such a parameter stays out of `params` unless it is given


class Parameter(NamedTuple):
    """The type and the default of one of an algorithm's parameters."""

    kind: Any  # a type that pydantic can validate
    default: Any = NO_DEFAULT


Parameters = dict[str, Parameter]


def _rate(value: Any) -> float | str:
    """Validate a rate: a number, or lin_X for X times the share of training that is left."""
    is_linear = isinstance(value, str) and value.startswith("lin_")
    if is_linear:
        value = value.removeprefix("lin_")
    start = float(number(value))
    if not 0 <= start < float("inf"):
        raise ValueError("must be 0 or more")
    return f"lin_{start!r}" if is_linear else start


def _refuse_paired(value: Any) -> Any:
    if value == "paired":
        raise ValueError("only ARS has + and - candidates to pair; use independent or common")
    return value


Rate = Annotated[Any, AfterValidator(_rate)]
Share = Annotated[Real, Field(ge=0, le=1)]
Size = Annotated[Count, Field(le=1_000_000)]
Seeding = Annotated[Literal["independent", "paired", "common", "fixed", "native"], lowercase]


class Normalize(Section):
    """The arguments of VecNormalize. Its gamma follows the algorithm's unless it is given."""

    norm_obs: bool = True
    norm_reward: bool = True
    clip_obs: Positive = 10.0
    clip_reward: Positive = 10.0
    gamma: Share | None = None
    epsilon: Positive = 1e-8
    norm_obs_keys: list[str] | None = None


# The parameters that every SB3 algorithm has.
SHARED: Parameters = {
    "policy": Parameter(str),  # the default depends on the environment
    "seeding": Parameter(Annotated[Seeding, BeforeValidator(_refuse_paired)], "independent"),
    "n_envs": Parameter(Annotated[Count, Field(le=4096)], 1),
    "normalize": Parameter(bool, False),  # or the keys of Normalize
    "frame_stack": Parameter(Annotated[Count, Field(le=1000)] | None),
    "policy_kwargs": Parameter(dict[str, Any] | None),
    "device": Parameter(str),
    "verbose": Parameter(Integer),
    "stats_window_size": Parameter(Count),
}
# These are for tuner, not for a constructor. A class that has an argument of such a name keeps it.
EXTRAS: Parameters = {
    "env_kwargs": Parameter(dict[str, Any] | None),
    # These two are validated as values.Named, once their ranges have values.
    "env_wrapper": Parameter(Any),
    "callback": Parameter(Any),
    "tensorboard_log": Parameter(str | None),
    "pretrained": Parameter(str | None),
}
# tuner makes a constructor's `action_noise` from these.
NOISE: Parameters = {
    "noise_type": Parameter(Annotated[Literal["normal", "ornstein-uhlenbeck"], lowercase] | None),
    "noise_std": Parameter(Annotated[Real, Field(ge=0)] | None),
}
SHARED |= EXTRAS
# The values at which parameters end by their nature, so that no range can be widened past them.
SHARED_ENDS: dict[str, float] = {
    "n_envs": 1,
    "gae_lambda": 1,
    "ent_coef": 0,
    "train_freq": 1,
    "frame_stack": 1,
}
# The types of the known keys of `policy_kwargs`.
POLICY_KWARGS: dict[str, Any] = {
    "net_arch": Size,  # the type of each entry
    "activation_fn": str,
    "log_std_init": Real,
    "ortho_init": bool,
    "with_bias": bool,
    "squash_output": bool,
    "full_std": bool,
    "use_expln": bool,
    "n_critics": Count,
    "n_quantiles": Count,
    "lstm_hidden_size": Size,
    "n_lstm_layers": Count,
}
