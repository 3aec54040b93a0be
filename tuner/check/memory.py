"""Whether a study's largest setting fits in memory, worked out without allocating any."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from gymnasium import spaces

from tuner.errors import BadKey, Key
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.model import Arm, Study
from tuner.study_file.space import Space, value_at
from tuner.tools.quota import address_space_left, usable_memory
from tuner.tools.text import counted
from tuner.tools.values import Params

_LIBRARIES = 200e6  # bytes of a worker that it does not share with the others
_SIZES: list[Key] = [
    ("buffer_size",), ("n_delta",), ("n_steps",), ("n_envs",), ("batch_size",), ("frame_stack",),
    ("n_eval_episodes",), ("policy_kwargs", "net_arch"),
]  # fmt: skip


def check_memory(study: Study, name: str, observations: spaces.Space, actions: spaces.Space, workers: int) -> None:
    arm = study.arms[name]
    own_limit = address_space_left()
    # Only the written pages of a replay buffer take memory, but a limit on the address space counts them all.
    most_transitions = arm.timesteps if arm.timesteps and math.isinf(own_limit) else math.inf

    def need(params: Params) -> float:
        return _bytes_of_run(arm, params, observations, actions, most_transitions)

    largest = max(_corners(arm, need), key=need)
    at_once = min(workers, study.search.repeats * (len(study.arms) * study.test.seeds + study.search.runs))
    needed = need(largest)
    total = at_once * (needed + _LIBRARIES)
    available = usable_memory()
    if needed < _LIBRARIES or (total <= available and needed <= own_limit):  # then no key of the study is to blame
        return
    sizes = [key for key in _SIZES if value_at(largest, key) not in (..., None)]
    key = min(sizes, key=lambda key: need(_halved(largest, key)), default=("policy_kwargs",))
    fits = int(available // (needed + _LIBRARIES)) if needed <= own_limit else 0
    room = min(available, own_limit * at_once)
    raise BadKey(
        ("params", *key),
        f"with {value_at(largest, key)} here, a run needs about {needed / 1e9:,.1f} GB of memory. That is "
        f"{total / 1e9:,.1f} GB on {counted(at_once, 'worker')}, but there is room for {room / 1e9:,.1f} GB. "
        f"Lower it{f', or use --workers {fits}' if fits else ''}",
    )


def _corners(arm: Arm, need: Any) -> Iterator[Params]:
    """Memory grows with each size by itself, so each range and choice is set to its costliest end in turn."""
    space, whole = Space(arm.params), ArmSpace(arm)
    point = space.middle()
    for name, dimension in space.dimensions.items():
        point = max((point | {name: end} for end in dimension.extremes()), key=lambda each: need(space.params(each)))
    if not arm.suggest:
        yield space.params(point)
        return
    yield from whole.examples()
    ends = {name: getattr(each, "high", None) for name, each in whole.distributions.items()}
    highest = {name: end for name, end in ends.items() if end is not None}
    for explored in whole.explored_points():
        if drawn := whole.at(explored | highest | point):
            yield drawn.params


def _halved(params: Params, key: Key) -> Params:
    def half(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: half(inner) for name, inner in value.items()}
        return [half(inner) for inner in value] if isinstance(value, list) else value // 2

    name, *rest = key
    return params | {str(name): _halved(params[str(name)], tuple(rest)) if rest else half(params[str(name)])}


def _bytes_of_run(
    arm: Arm, params: Params, observations: spaces.Space, actions: spaces.Space, most_transitions: float = math.inf
) -> float:
    def size(name: str, default: int = 1) -> int:
        return params[name] if isinstance(params.get(name), int) else default

    frames, n_envs, outputs = size("frame_stack"), size("n_envs"), spaces.flatdim(actions)
    inputs = 512 if "Cnn" in str(params.get("policy")) else spaces.flatdim(observations) * frames
    stored = _stored_bytes(observations) * frames
    networks = _networks(params, inputs, outputs)
    weights = 4 * sum(a * b + b for widths in networks for a, b in itertools.pairwise(widths))
    if arm.definition.plays_candidates:  # the directions, and a candidate on each side of them
        copies = 6 if arm.engine == "sb3" or not arm.definition.fast_learner else 3
        return size("n_delta") * (copies * weights + 32 * inputs * size("n_eval_episodes")) + 32 * weights
    learning = 10 * weights  # the critics, their targets, the gradients and Adam's two moments
    if "buffer_size" in params or "learning_starts" in params:
        transition = stored * (1 if params.get("optimize_memory_usage") else 2) + 4 * outputs + 12
        written = min(size("buffer_size", 1_000_000), most_transitions)
        return learning + written * transition + size("batch_size") * _per_sample(networks)
    rollout = size("n_steps") * n_envs
    redrawn = size("sde_sample_freq", -1) if params.get("use_sde") else -1
    noise = rollout // redrawn * networks[0][-2] if redrawn > 0 else 0
    collected = rollout * (2 * stored + 8 * outputs + 56) + 4 * outputs * noise
    return learning + collected + min(size("batch_size", rollout), rollout) * _per_sample(networks) + 20e3 * n_envs


def _networks(params: Params, inputs: int, outputs: int) -> list[list[int]]:
    """The widths of each one's layers."""
    given = [] if params.get("policy") == "LinearPolicy" else (params.get("policy_kwargs") or {}).get("net_arch")
    hidden = list(given.values()) if isinstance(given, dict) else [given]
    return [[inputs, *_widths(each), outputs] for each in hidden or [None]]


def _widths(given: Any) -> list[int]:
    return given if isinstance(given, list) and all(isinstance(width, int) for width in given) else [64, 64]


def _per_sample(networks: list[list[int]]) -> int:
    """The values and slopes of an actor and a critic."""
    return 16 * max(map(sum, networks))


def _stored_bytes(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(_stored_bytes, space.values()))
    return math.prod(space.shape or ()) * (space.dtype.itemsize if space.dtype else 4)
