"""The numbers of an episode that come from its steps' info: its metric, and the keys that are recorded."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from tuner.errors import BadKey, Key, suggest
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import EvaluationSection

_METRIC: Key = ("evaluation", "metric")
_RECORD: Key = ("evaluation", "record")
RECORDED = "tuner.recorded"  # the key of an info that has the values of evaluation.record so far


def metric_of(info: dict[str, Any], metric: str, which: str = "an episode's last info", key: Key = _METRIC) -> float:
    """Read the metric from an info. If it lacks that, the error calls the info `which`, and blames `key`."""
    if metric not in info:
        known = ["return", *map(str, info)] if key == _METRIC else list(map(str, info))
        raise BadKey(key, f"{which} lacks '{metric}'. {suggest(metric, known)}".strip())
    try:
        return float(np.asarray(info[metric]).item())
    except (TypeError, ValueError):
        raise BadKey(key, f"info['{metric}'] is {info[metric]!r:.40}, and no number") from None


def reducing(spec: EnvSpec, evaluation: EvaluationSection) -> EnvSpec:
    """Add the wrapper that puts an episode's numbers into its last info, if the evaluation needs one."""
    arguments = reducer_arguments(evaluation)
    return spec.with_wrapper(f"{__name__}:Reduced", **arguments) if arguments else spec


def reducer_arguments(evaluation: EvaluationSection) -> dict[str, Any]:
    """Those of a Reducer. There are none if an episode's last info has all that is needed."""
    arguments: dict[str, Any] = {}
    if evaluation.metric != "return" and evaluation.reduce != "last":
        arguments |= {"metric": evaluation.metric, "reduce": evaluation.reduce}
    if evaluation.record:
        arguments["record"] = evaluation.record
    return arguments


class Reducer:
    """Follows the metric and the recorded keys through one episode."""

    def __init__(self, metric: str = "", reduce: str = "last", record: dict[str, str] | None = None) -> None:
        self._score = _Tally(metric, reduce, _METRIC) if metric else None
        self._recorded = {name: _Tally(name, how, _RECORD) for name, how in (record or {}).items()}

    def add(self, info: dict[str, Any], is_last: bool) -> dict[str, Any]:
        """Count a step, and return its info. The metric's value so far takes the place of its own."""
        reduced = dict(info)
        if self._score:
            reduced[self._score.name] = self._score.add(info, is_last)
        if self._recorded:
            reduced[RECORDED] = {name: tally.add(info, is_last) for name, tally in self._recorded.items()}
        return reduced


class _Tally:
    """The last value of one key of the steps' info, or its sum, mean, minimum or maximum."""

    def __init__(self, name: str, reduce: str, key: Key) -> None:
        self.name = name
        self._reduce = reduce
        self._key = key
        self._combine = {"min": np.minimum, "max": np.maximum}.get(reduce, np.add)  # these keep a NaN
        self._so_far = 0.0
        self._steps = 0

    def add(self, info: dict[str, Any], is_last: bool) -> float:
        if self._reduce == "last":
            return metric_of(info, self.name, key=self._key) if is_last or self.name in info else np.nan
        self._steps += 1
        which = f"to take its {self._reduce}, every step needs it, but one's info"
        value = metric_of(info, self.name, which, self._key)
        self._so_far = value if self._steps == 1 else float(self._combine(self._so_far, value))
        return self._so_far / self._steps if self._reduce == "mean" else self._so_far


class Reduced(gym.Wrapper):
    """Passes each info through a Reducer."""

    def __init__(self, env: gym.Env, **arguments: Any) -> None:
        super().__init__(env)
        self._new_reducer = partial(Reducer, **arguments)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._reducer = self._new_reducer()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._reducer.add(info, terminated or truncated)
