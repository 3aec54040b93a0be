"""Holding an ONNX graph to its agent's `predict`, in onnxruntime, on real episodes."""

import copy
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import onnxruntime
import torch

from tuner.envs.spaces import as_declared
from tuner.envs.true_task import NEW_LIFE
from tuner.errors import StudyError
from tuner.handover.onnx_graph import ACTION, MASKS, NEXT, Arrays, Interface
from tuner.training.raw_policy import RawPolicy

_MOST_EPISODES = 5
_MOST_STEPS = 2000
_BATCH = 5  # the last steps are run again together
_TOLERANCE = 1e-5  # relative, and absolute near 0
# Two runtimes add in different orders. Weights that are nudged by this share show what such rounding can do.
_NUDGE = 1e-5
_NUDGES = 40


class Checked(NamedTuple):
    """The result of a check that a graph has passed."""

    steps: int
    near_ties: int  # steps at which rounding chose another of two equally good actions
    seconds: float  # for one action, on one thread


class _Step(NamedTuple):
    """One step of an episode: what the graph gets, and what it should give."""

    inputs: Arrays
    expected: Arrays
    predict_again: Callable[[], Arrays]


def check_graph(graph: bytes, agent: RawPolicy, interface: Interface, env: gym.Env) -> Checked:
    """Compares a graph's action and next state with those of `predict`, and raises where they differ."""
    run = _runner(graph)
    seconds = []
    near_ties = 0
    last: deque[_Step] = deque(maxlen=_BATCH)
    for step in _play(agent, interface, env):
        start = time.perf_counter()
        outputs = run(step.inputs)
        seconds.append(time.perf_counter() - start)
        _require_agreement(outputs, step, agent, f"at step {len(seconds):,}")
        if not isinstance(agent.model.action_space, gym.spaces.Box):
            near_ties += not np.array_equal(outputs[ACTION], step.expected[ACTION])
        last.append(step)

    together = run({name: np.concatenate([step.inputs[name] for step in last]) for name in interface.inputs})
    for row, step in enumerate(last):
        outputs = {name: batch[row : row + 1] for name, batch in together.items()}
        _require_agreement(outputs, step, agent, f"in a batch of {len(last)}")
    return Checked(len(seconds), near_ties, median(seconds))


def _runner(graph: bytes) -> Callable[[Arrays], Arrays]:
    """Loads a graph, and gives the function from its inputs to its outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with _blaming_the_graph():
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(inputs: Arrays) -> Arrays:
        with _blaming_the_graph():
            return dict(zip(names, session.run(names, inputs), strict=True))

    return run


@contextmanager
def _blaming_the_graph() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no other base
        raise StudyError(f"onnxruntime cannot run the agent's graph, so nothing was written: {error}") from None


def _play(agent: RawPolicy, interface: Interface, env: gym.Env) -> Iterator[_Step]:
    """Plays episodes with `predict`.

    The graph gets each state from `predict`, and must give the next. So a recurrent policy's rounding cannot add up.
    """
    steps = 0
    for seed in range(_MOST_EPISODES):
        observation, _ = env.reset(seed=seed)
        state = None
        is_over = False
        while not is_over and steps < _MOST_STEPS:
            batch = _batch_of_one(as_declared(observation, env.observation_space))
            masks = {}
            if interface.has_masks:
                masks[MASKS] = np.array(env.get_wrapper_attr("action_masks")(), bool).reshape(1, -1)
            predict = partial(
                RawPolicy.predict, agent, batch, state, None, True, **masks
            )  # an Agent would keep a state
            inputs = interface.observation_arrays(batch) | interface.state_arrays(state) | masks
            action, state = predict()
            yield _Step(inputs, _outputs(interface, action, state), partial(_outputs_of, interface, predict))

            observation, _, terminated, truncated, info = env.step(action[0].copy())  # it may change its action
            steps += 1
            is_over = terminated or truncated
            if NEW_LIFE in info:
                state = None


def _batch_of_one(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: part[None] for key, part in observation.items()}
    return observation[None]


def _outputs(interface: Interface, action: np.ndarray, state: Any) -> Arrays:
    """Names the results of `predict` as the graph's outputs."""
    return {ACTION: action} | {NEXT + name: array for name, array in interface.state_arrays(state).items()}


def _outputs_of(interface: Interface, predict: Callable[[], tuple[Any, Any]]) -> Arrays:
    return _outputs(interface, *predict())


def _require_agreement(outputs: Arrays, step: _Step, agent: RawPolicy, where: str) -> None:
    """Raises unless each output is that of `predict`, or one that rounding could have made of it."""
    nudged: list[Arrays] = []
    for name, expected in step.expected.items():
        is_choice = name == ACTION and not isinstance(agent.model.action_space, gym.spaces.Box)
        if _is_among(outputs[name], [expected], is_choice):
            continue
        nudged = nudged or _with_nudged_weights(agent.model.policy, step.predict_again)
        if not _is_among(outputs[name], [expected, *(each[name] for each in nudged)], is_choice):
            raise StudyError(
                f"the graph disagrees with predict {where}, so nothing was written. Its {name} is "
                f"{_brief(outputs[name])}, and not {_brief(expected)}. A graph cannot follow a policy that "
                "overrides predict, leaves torch, draws random numbers, or branches on its observations"
            )


def _is_among(output: np.ndarray, candidates: list[np.ndarray], is_choice: bool) -> bool:
    """Whether each element of an output is one of the candidates' choices, or lies within their numbers."""
    if output.shape != candidates[0].shape:
        return False
    stacked = np.stack(candidates)
    if is_choice:
        return bool((stacked == output).any(axis=0).all())
    nearest = np.clip(output, stacked.min(axis=0), stacked.max(axis=0))
    return np.allclose(output, nearest, rtol=_TOLERANCE, atol=_TOLERANCE)


def _with_nudged_weights(policy: torch.nn.Module, predict: Callable[[], Arrays]) -> list[Arrays]:
    """Gives the outputs of `predict` for several sets of weights that are all but the policy's own."""
    original = copy.deepcopy(policy.state_dict())
    generator = torch.Generator().manual_seed(0)
    outputs = []
    for _ in range(_NUDGES):
        for weights in policy.parameters():
            size = _NUDGE * (weights.data.abs() + 0.01)  # a weight of 0 moves too
            weights.data += size * torch.randn(weights.shape, generator=generator)
        outputs.append(predict())
        policy.load_state_dict(original)
    return outputs


def _brief(batch: np.ndarray) -> str:
    return np.array2string(batch.ravel(), threshold=8)
