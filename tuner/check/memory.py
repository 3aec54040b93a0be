"""Whether a study's largest setting fits in memory, worked out without allocating any."""

import itertools
import math
from collections.abc import Callable, Iterator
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
    ("buffer_size",),
    ("n_delta",),
    ("n_steps",),
    ("n_envs",),
    ("batch_size",),
    ("frame_stack",),
    ("n_eval_episodes",),
    ("policy_kwargs", "net_arch"),
]
Need = Callable[[Params], float]  # gives the bytes of a run with these params


def check_memory(study: Study, name: str, observations: spaces.Space, actions: spaces.Space, workers: int) -> None:
    """Refuse an arm whose largest setting does not fit in memory on all workers at once."""
    arm = study.arms[name]
    process_limit = address_space_left()
    # Only the written pages of a replay buffer take memory, but a limit on the address space counts all.
    most_transitions = arm.timesteps if arm.timesteps and math.isinf(process_limit) else math.inf

    def need(params: Params) -> float:
        return _bytes_of_run(arm, params, observations, actions, most_transitions)

    largest = max(_costly_settings(arm, need), key=need)
    needed = need(largest)
    if needed < _LIBRARIES:  # then no key of the study is to blame
        return
    runs = study.search.repeats * (len(study.arms) * study.test.seeds + study.search.runs)
    at_once = min(workers, runs)
    total = at_once * (needed + _LIBRARIES)
    available = usable_memory()
    if total <= available and needed <= process_limit:
        return

    key = _costliest_size(largest, need)
    room = min(available, process_limit * at_once)
    remedy = "Lower it"
    workers_that_fit = int(available // (needed + _LIBRARIES))
    if workers_that_fit and needed <= process_limit:
        remedy += f", or use --workers {workers_that_fit}"
    raise BadKey(
        ("params", *key),
        f"with {value_at(largest, key)} here, a run needs about {needed / 1e9:,.1f} GB of memory. That is "
        f"{total / 1e9:,.1f} GB on {counted(at_once, 'worker')}, but there is room for {room / 1e9:,.1f} GB. "
        f"{remedy}",
    )


def _costliest_size(params: Params, need: Need) -> Key:
    """Find the parameter that saves the most memory when it is halved."""
    given = [key for key in _SIZES if value_at(params, key) not in (..., None)]
    return min(given, key=lambda key: need(_halved(params, key)), default=("policy_kwargs",))


def _costly_settings(arm: Arm, need: Need) -> Iterator[Params]:
    """Yield a few settings of an arm, among which is the one that needs the most memory."""
    space = Space(arm.params)
    point = space.middle()
    # Memory grows with each size by itself, so each range and choice goes to its costliest end in turn.
    for name, dimension in space.dimensions.items():
        corners = [point | {name: end} for end in dimension.extremes()]
        point = max(corners, key=lambda corner: need(space.params(corner)))
    if not arm.suggest:
        yield space.params(point)
        return

    arm_space = ArmSpace(arm)
    yield from arm_space.examples()
    highest = {}
    for name, distribution in arm_space.distributions.items():
        high = getattr(distribution, "high", None)
        if high is not None:
            highest[name] = high
    for explored in arm_space.explored_points():
        if drawn := arm_space.at(explored | highest | point):
            yield drawn.params


def _halved(params: Params, key: Key) -> Params:
    """Return the params with the value at `key` halved."""
    name = str(key[0])
    if len(key) > 1:
        return params | {name: _halved(params[name], key[1:])}
    return params | {name: _half(params[name])}


def _half(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _half(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_half(inner) for inner in value]
    return value // 2


def _bytes_of_run(
    arm: Arm, params: Params, observations: spaces.Space, actions: spaces.Space, most_transitions: float = math.inf
) -> float:
    """Estimate the memory of one run, apart from that of the libraries."""
    frames = _size(params, "frame_stack")
    has_cnn = "Cnn" in str(params.get("policy"))
    inputs = 512 if has_cnn else spaces.flatdim(observations) * frames
    outputs = spaces.flatdim(actions)
    networks = _networks(params, inputs, outputs)
    weight_bytes = 4 * sum(map(_count_weights, networks))
    if arm.definition.plays_candidates:
        return _candidate_bytes(arm, params, inputs, weight_bytes)

    learning = 10 * weight_bytes  # the critics, their targets, the gradients and Adam's two moments
    observation_bytes = _stored_bytes(observations) * frames
    if "buffer_size" in params or "learning_starts" in params:
        copies = 1 if params.get("optimize_memory_usage") else 2
        transition_bytes = observation_bytes * copies + 4 * outputs + 12
        transitions = min(_size(params, "buffer_size", 1_000_000), most_transitions)
        batch_bytes = _size(params, "batch_size") * _per_sample(networks)
        return learning + transitions * transition_bytes + batch_bytes
    return learning + _rollout_bytes(params, networks, observation_bytes, outputs)


def _candidate_bytes(arm: Arm, params: Params, inputs: int, weight_bytes: int) -> float:
    """The memory of ARS: its directions, and a candidate on each side of them."""
    copies = 6 if arm.engine == "sb3" or not arm.definition.fast_learner else 3
    per_direction = copies * weight_bytes + 32 * inputs * _size(params, "n_eval_episodes")
    return _size(params, "n_delta") * per_direction + 32 * weight_bytes


def _rollout_bytes(params: Params, networks: list[list[int]], observation_bytes: int, outputs: int) -> float:
    """The memory of an on-policy algorithm's rollout, of one minibatch and of its environments."""
    n_envs = _size(params, "n_envs")
    samples = _size(params, "n_steps") * n_envs
    collected = samples * (2 * observation_bytes + 8 * outputs + 68)
    noise_interval = _size(params, "sde_sample_freq", -1)
    if params.get("use_sde") and noise_interval > 0:  # each draw is a matrix for the last layer
        last_width = networks[0][-2]
        collected += 4 * outputs * last_width * (samples // noise_interval)
    batch_size = min(_size(params, "batch_size", samples), samples)
    return collected + batch_size * _per_sample(networks) + 20e3 * n_envs


def _size(params: Params, name: str, default: int = 1) -> int:
    value = params.get(name)
    return value if isinstance(value, int) else default


def _count_weights(widths: list[int]) -> int:
    return sum(inputs * outputs + outputs for inputs, outputs in itertools.pairwise(widths))


def _networks(params: Params, inputs: int, outputs: int) -> list[list[int]]:
    """List the widths of the layers of each of a policy's networks."""
    if params.get("policy") == "LinearPolicy":
        return [[inputs, outputs]]
    policy_kwargs = params.get("policy_kwargs") or {}
    net_arch = policy_kwargs.get("net_arch")
    if isinstance(net_arch, dict) and net_arch:
        return [[inputs, *_hidden_widths(given), outputs] for given in net_arch.values()]
    return [[inputs, *_hidden_widths(net_arch), outputs]]


def _hidden_widths(given: Any) -> list[int]:
    if isinstance(given, list) and all(isinstance(width, int) for width in given):
        return given
    return [64, 64]  # SB3's usual network


def _per_sample(networks: list[list[int]]) -> int:
    """The bytes of the activations and gradients of an actor and a critic, for one sample."""
    return 16 * max(map(sum, networks))


def _stored_bytes(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(_stored_bytes, space.values()))
    item_bytes = space.dtype.itemsize if space.dtype else 4
    return math.prod(space.shape or ()) * item_bytes
