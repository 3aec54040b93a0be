"""Scoring an episode by a key of its steps' info."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from tuner.errors import BadKey, suggest
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import EvaluationSection


def metric_of(info: dict[str, Any], metric: str, which: str = "an episode's last info") -> float:
    """Read the metric from an info. `which` names that info in the error, if it lacks the metric."""
    if metric not in info:
        hint = suggest(metric, ["return", *map(str, info)])
        raise BadKey(("evaluation", "metric"), f"{which} lacks '{metric}'. {hint}")
    try:
        return float(np.asarray(info[metric]).item())
    except (TypeError, ValueError):
        raise BadKey(("evaluation", "metric"), f"info['{metric}'] is {info[metric]!r:.40}, and no number") from None


def reducing(spec: EnvSpec, evaluation: EvaluationSection) -> EnvSpec:
    """Add the wrapper that puts an episode's score into its last info, if the evaluation needs one."""
    if evaluation.metric == "return" or evaluation.reduce == "last":
        return spec
    return spec.with_wrapper(f"{__name__}:Reduced", metric=evaluation.metric, reduce=evaluation.reduce)


class Reducer:
    """The sum, mean, minimum or maximum of a metric over the steps of one episode."""

    def __init__(self, metric: str, reduce: str) -> None:
        self._metric = metric
        self._is_mean = reduce == "mean"
        self._combine = {"min": np.minimum, "max": np.maximum}.get(reduce, np.add)  # these keep a NaN
        self._so_far = 0.0
        self._steps = 0

    def add(self, info: dict[str, Any]) -> dict[str, Any]:
        """Count a step, and return its info with the value so far in place of its own."""
        self._steps += 1
        value = metric_of(info, self._metric, "with evaluation.reduce every step needs it, but one's info")
        if self._steps == 1:
            self._so_far = value
        else:
            self._so_far = float(self._combine(self._so_far, value))
        reduced = self._so_far / self._steps if self._is_mean else self._so_far
        return {**info, self._metric: reduced}


class Reduced(gym.Wrapper):
    """Replaces the metric in each info by its sum, mean, minimum or maximum over the episode so far."""

    def __init__(self, env: gym.Env, metric: str, reduce: str) -> None:
        super().__init__(env)
        self._new_reducer = partial(Reducer, metric, reduce)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._reducer = self._new_reducer()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        *rest, info = self.env.step(action)
        return *rest, self._reducer.add(info)
