"""Holding the compiled dynamics that an environment offers to its real `step`, before any run relies on them."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from tuner.engine.jitting import CannotCompile
from tuner.engine.kernels.board import PLAYING, REWARDS, TERMINATED, TRUNCATED
from tuner.engine.kinds import offers_dynamics, why_not_own
from tuner.engine.own_lanes import LARGE, OwnLanes, begin
from tuner.engine.real_lanes import action_type
from tuner.envs.instances import Instances, open_instances
from tuner.errors import BadKey
from tuner.jobs import Job
from tuner.probing.tracing import random_steps
from tuner.records.curve import Curve
from tuner.records.seeds import derive
from tuner.training.engines import why_not_fast
from tuner.training.episodes import View
from tuner.training.models import build_model
from tuner.training.run import one_thread, train

EPISODES = 10  # for each kind of action
MOST_STEPS = 1000  # of each episode
BRIEFLY = {"ars": 300_000, "ppo": 20_000, "a2c": 20_000}  # steps of training
# These are differences, relative to the size of the values.
ROUNDING = 2e-6  # that of one step
DRIFTED = 1e-4  # beyond this, the two episodes are no longer compared
Act = Callable[[Any], Any]


def hold_to_real(job: Job, with_policy: bool) -> None:
    """Compare the compiled dynamics of a job's environments with their real steps.

    It raises BadKey for a difference, and CannotCompile if there is nothing to compare.
    """
    job = replace(job, handling=replace(job.handling, own_dynamics=True))
    assert job.env and job.scoring_env
    specs = [job.env]
    if job.scoring_env != job.env:
        specs.append(job.scoring_env)
    for spec in specs:
        with one_thread(), open_instances(spec, job.handling) as instances:
            env = instances.first()
            if not offers_dynamics(env) or why_not_own(instances):
                continue
            _compare(instances, _at_random(env.action_space), "random actions")
            if with_policy and spec is job.env and (act := _briefly_trained(job, instances)):
                _compare(instances, act, "the actions of a briefly trained policy")


def _at_random(space: gym.Space) -> Act:
    own = copy.deepcopy(space)
    own.seed(0)
    return lambda observation: own.sample()


def _briefly_trained(job: Job, instances: Instances) -> Act | None:
    """Train a policy briefly, since it reaches states that random actions do not."""
    if job.algorithm not in BRIEFLY:  # it needs masks, so it never trains on compiled dynamics
        return None
    params = job.params | {"callback": None, "verbose": 0}
    job = replace(job, params=params, timesteps=min(job.timesteps, BRIEFLY[job.algorithm]))
    model = build_model(job, instances)
    if why_not_fast(job, model):
        return None
    run = train(job, model, instances, Curve(job.timesteps, 1, {}))
    if run.is_lost:
        return None
    view = View(model.get_env())

    def act(observation: Any) -> Any:
        actions, _ = model.predict(view(observation, False), deterministic=True)
        return actions[0]

    return act


def _compare(instances: Instances, act: Act, which: str) -> None:
    """Play some episodes in both ways, and refuse the dynamics at a fault. `which` names the actions."""
    env = instances.first()
    lanes = OwnLanes(instances)
    lanes.open(1)
    sizes = _typical_sizes(env)
    for episode, seed in enumerate(derive(0, "check", range(EPISODES)).tolist()):
        lanes.reset(0, np.array([seed]))
        constants = lanes.slots[0].constants
        before = copy.deepcopy(constants)
        begin(env, seed + 1)
        if any(array.size > LARGE for array in _changed(constants, before)):
            raise CannotCompile("a reset writes to a large array of its constants; give each episode a new array")
        if difference := next(_differences(env, lanes, seed, act, sizes), None):
            raise _refusal(f"differ from its step, with {which}. In episode {episode + 1} (seed {seed}), {difference}")
        if next(_changed(constants, before), None) is not None:
            raise _refusal("write to an array of their constants. All that changes must be in the state")


def _typical_sizes(env: gym.Env) -> NDArray:
    """Measure the typical size of each feature and of the reward, taken to be at least 1.

    Errors are held against these, since a small difference of large numbers has their rounding.
    """
    episodes = (random_steps(env, seed) for seed in range(EPISODES))
    steps = islice(chain.from_iterable(episodes), MOST_STEPS)
    values = [np.r_[np.ravel(step.observation), step.reward] for step in steps]
    medians = np.median(np.abs(values), axis=0)
    return np.maximum(np.nan_to_num(medians, posinf=1), 1)


def _differences(env: gym.Env, lanes: OwnLanes, seed: int, act: Act, sizes: NDArray) -> Iterator[str]:
    """Play one episode in Python and compiled, and yield each difference in words.

    Rounding may grow in chaotic physics. So a difference counts if it comes at once, and not if it creeps up.
    """
    board = lanes.board
    observation, _ = env.reset(seed=seed)
    board.facts[PLAYING, 0] = 1
    worst = 0.0
    for step in range(1, MOST_STEPS + 1):
        action = np.asarray(act(observation), np.float32)
        board.actions[:, 0] = action.ravel()
        real_action = action.astype(action_type(env.action_space))[()]
        observation, reward, terminated, truncated, _ = env.step(real_action)
        lanes.step_once()

        compiled = np.r_[board.raw[:, 0], board.facts[REWARDS, 0]]
        real = np.r_[np.ravel(observation), float(reward)]
        errors = _relative_errors(compiled, real, sizes)
        index = int(errors.argmax())
        is_sudden = errors[index] > max(ROUNDING, 10 * worst)
        is_too_early = errors[index] > DRIFTED and step < 20
        if is_sudden or is_too_early:
            what = "the reward" if index == len(real) - 1 else f"observation[{index}]"
            yield f"at step {step}, {what} is {real[index]:.7g} in Python and {compiled[index]:.7g} when compiled"
        worst = max(worst, errors[index])

        real_ends = {"terminated": bool(terminated), "truncated": bool(truncated)}
        compiled_ends = {
            "terminated": bool(board.facts[TERMINATED, 0]),
            "truncated": bool(board.facts[TRUNCATED, 0]) or step >= board.time_limit,
        }
        for name, in_python in real_ends.items():
            if in_python != compiled_ends[name] and worst <= ROUNDING:
                yield f"at step {step}, {name} is {in_python} in Python and {compiled_ends[name]} when compiled"
        if any(real_ends.values()) or any(compiled_ends.values()) or worst > DRIFTED:
            return


def _relative_errors(compiled: NDArray, real: NDArray, sizes: NDArray) -> NDArray:
    """Measure each value's error. Two NaNs or two equal infinities agree, and one alone is infinitely wrong."""
    is_same = (compiled == real) | (np.isnan(compiled) & np.isnan(real))
    with np.errstate(invalid="ignore"):
        errors = np.abs(compiled - real) / np.maximum(np.abs(real), sizes)
    return np.where(is_same, 0, np.nan_to_num(errors, nan=np.inf))


def _changed(now: tuple, before: tuple) -> Iterator[NDArray]:
    """Yield the arrays among some constants that differ from their earlier copies."""
    for value, old in zip(now, before, strict=True):
        if isinstance(value, tuple):
            yield from _changed(value, old)
        elif isinstance(value, np.ndarray) and value.tobytes() != old.tobytes():
            yield value


def _refusal(fault: str) -> BadKey:
    return BadKey(("env",), f"its compiled dynamics {fault}. Mend them, or remove the method compiled_dynamics")
