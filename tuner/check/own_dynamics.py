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

EPISODES, MOST_STEPS = 10, 1000  # for each kind of action
BRIEFLY = {"ars": 300_000, "ppo": 20_000}  # steps of training
ROUNDING, DRIFTED = 2e-6, 1e-4  # differences, relative to the size of the values
Act = Callable[[Any], Any]


def hold_to_real(job: Job, with_policy: bool) -> None:
    """Raises BadKey for a difference, and CannotCompile if there is nothing to compare."""
    job = replace(job, handling=replace(job.handling, own_dynamics=True))
    assert job.env and job.scoring_env
    for spec in [job.env] if job.env == job.scoring_env else [job.env, job.scoring_env]:
        with one_thread(), open_instances(spec, job.handling) as instances:
            if not offers_dynamics(instances.first()) or why_not_own(instances):
                continue
            _compare(instances, _at_random(instances.first().action_space), "random actions")
            if with_policy and spec is job.env and (act := _briefly_trained(job, instances)):
                _compare(instances, act, "the actions of a briefly trained policy")


def _at_random(space: gym.Space) -> Act:
    own = copy.deepcopy(space)
    own.seed(0)
    return lambda observation: own.sample()


def _briefly_trained(job: Job, instances: Instances) -> Act | None:
    job = replace(job, timesteps=min(job.timesteps, BRIEFLY[job.algorithm]))
    model = build_model(job, instances)
    if why_not_fast(job, model) or train(job, model, instances, Curve(job.timesteps, 1, {})).is_lost:
        return None
    view = View(model.get_env())
    return lambda observation: model.predict(view(observation, False), deterministic=True)[0][0]


def _compare(instances: Instances, act: Act, which: str) -> None:
    env, lanes = instances.first(), OwnLanes(instances)
    lanes.open(1)
    sizes = _typical_sizes(env)
    for episode, seed in enumerate(derive(0, "check", range(EPISODES)).tolist()):
        lanes.reset(0, np.array([seed]))
        constants, before = lanes.slots[0].constants, copy.deepcopy(lanes.slots[0].constants)
        begin(env, seed + 1)
        if any(array.size > LARGE for array in _changed(constants, before)):
            raise CannotCompile("a reset writes to a large array of its constants; give each episode a new array")
        if difference := next(_differences(env, lanes, seed, act, sizes), None):
            raise _refusal(f"differ from its step, with {which}. In episode {episode + 1} (seed {seed}), {difference}")
        if next(_changed(constants, before), None) is not None:
            raise _refusal("write to an array of their constants. All that changes must be in the state")


def _typical_sizes(env: gym.Env) -> NDArray:
    """Of each feature and of the reward, but at least 1. A small difference of large numbers has their rounding."""
    steps = islice(chain.from_iterable(random_steps(env, seed) for seed in range(EPISODES)), MOST_STEPS)
    values = [np.r_[np.ravel(step.observation), step.reward] for step in steps]
    return np.maximum(np.nan_to_num(np.median(np.abs(values), axis=0), posinf=1), 1)


def _differences(env: gym.Env, lanes: OwnLanes, seed: int, act: Act, sizes: NDArray) -> Iterator[str]:
    """Rounding may grow in chaotic physics. So a difference counts if it comes at once, and not if it creeps up."""
    board, (observation, _) = lanes.board, env.reset(seed=seed)
    board.facts[PLAYING, 0], worst = 1, 0.0
    for step in range(1, MOST_STEPS + 1):
        action = np.asarray(act(observation), np.float32)
        board.actions[:, 0] = action.ravel()
        observation, reward, terminated, truncated, _ = env.step(action.astype(action_type(env.action_space))[()])
        lanes.step_once()
        ours = np.r_[board.raw[:, 0], board.facts[REWARDS, 0]]
        real = np.r_[np.ravel(observation), float(reward)]
        errors = _relative_errors(ours, real, sizes)
        index = int(errors.argmax())
        is_sudden = errors[index] > max(ROUNDING, 10 * worst)
        is_too_early = errors[index] > DRIFTED and step < 20
        if is_sudden or is_too_early:
            what = "the reward" if index == len(real) - 1 else f"observation[{index}]"
            yield f"at step {step}, {what} is {real[index]:.7g} in Python and {ours[index]:.7g} when compiled"
        worst = max(worst, errors[index])
        ends = bool(board.facts[TERMINATED, 0]), bool(board.facts[TRUNCATED, 0]) or step >= board.time_limit
        for name, in_python, compiled in zip(("terminated", "truncated"), (terminated, truncated), ends, strict=True):
            if bool(in_python) != compiled and worst <= ROUNDING:
                yield f"at step {step}, {name} is {bool(in_python)} in Python and {compiled} when compiled"
        if terminated or truncated or any(ends) or worst > DRIFTED:
            return


def _relative_errors(ours: NDArray, real: NDArray, sizes: NDArray) -> NDArray:
    """Two NaNs or two equal infinities agree, and one alone is infinitely wrong."""
    is_same = (ours == real) | (np.isnan(ours) & np.isnan(real))
    with np.errstate(invalid="ignore"):
        errors = np.abs(ours - real) / np.maximum(np.abs(real), sizes)
    return np.where(is_same, 0, np.nan_to_num(errors, nan=np.inf))


def _changed(now: tuple, before: tuple) -> Iterator[NDArray]:
    for value, old in zip(now, before, strict=True):
        if isinstance(value, tuple):
            yield from _changed(value, old)
        elif isinstance(value, np.ndarray) and value.tobytes() != old.tobytes():
            yield value


def _refusal(fault: str) -> BadKey:
    return BadKey(("env",), f"its compiled dynamics {fault}. Mend them, or remove the method compiled_dynamics")
