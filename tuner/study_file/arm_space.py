"""All that an arm searches: the ranges in its params, and what its `suggest` function asks for."""

import traceback
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, distribution_to_json

from tuner.algorithms import find_algorithm
from tuner.errors import BadKey, InputError, Key
from tuner.optuna_glue.trials import AnsweredTrial, Choose
from tuner.study_file.merging import merge
from tuner.study_file.model import Arm
from tuner.study_file.params import check_setting, clean
from tuner.study_file.plain import name_of
from tuner.study_file.space import Choices, Space, searched, widest
from tuner.tools.values import Params
from tuner.usercode import modules

EXPLORATIONS = 400  # random calls of `suggest`, to find its parameters and its mistakes


class Drawn(NamedTuple):
    point: Params  # the searched values, as Optuna sees them
    params: Params
    distributions: dict[str, str]  # Optuna's JSON, of what `suggest` asked for


class ArmSpace:
    """With `suggest`, it imports the user's function. Its errors have keys that start inside the arm."""

    def __init__(self, arm: Arm) -> None:
        self._arm, self.static = arm, Space(arm.params)
        self.is_conditional = arm.suggest is not None

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        """Of every parameter, as a sampler sees them."""
        found: dict[str, BaseDistribution] = {}
        for trial in self._explored:
            for name, distribution in trial.distributions.items():
                try:
                    found[name] = widest(found.get(name, distribution), distribution)
                except ValueError as error:
                    raise BadKey(("suggest",), f"it asks for '{name}' {error}; give each its own name") from None
        return self.static.sampler_distributions() | dict(sorted(found.items()))

    @cached_property
    def unconditional(self) -> list[str]:
        """The ranges in params that `suggest` does not override."""
        trials = self._explored[:20]
        kept = {
            name
            for trial in trials
            if (drawn := self.at(trial.params))
            for name in drawn.point.keys() - trial.params.keys()
        }
        return [name for name in self.static.dimensions if name in kept]

    def asked(self, choose: Choose) -> Params | None:
        """The values that `suggest` takes from `choose`. None if it prunes the trial, which rules that setting out."""
        trial = AnsweredTrial(choose)
        return None if self._call(trial) is None else trial.params

    def draw(self, choose: Choose) -> Drawn | None:
        """`choose` answers in the sampler's terms. None as for `asked`."""
        trial = AnsweredTrial(choose)
        returned = self._call(trial) if self.is_conditional else {}
        if returned is None:
            return None
        given = self._cleaned(returned, trial.params) if self.is_conditional else {}
        left = Space(merge(self._arm.params, given)) if given else self.static  # what it returns is not searched again
        if both := left.dimensions.keys() & trial.params.keys():
            raise BadKey(("suggest",), f"'{min(both)}' is searched in params too; give each its own name")
        point = left.from_sampler({name: choose(name, each) for name, each in left.sampler_distributions().items()})
        distributions = {name: distribution_to_json(each) for name, each in trial.distributions.items()}
        return Drawn(point | trial.params, left.params(point), distributions)

    def at(self, point: Params) -> Drawn | None:
        """Values that the point lacks, or has outside the space, are replaced by the nearest or the middle."""
        if not self.is_conditional:
            return Drawn(point, self.static.params(point), {})
        values = self.static.to_sampler(self.static.middle() | point)
        return self.draw(lambda name, distribution: nearest(distribution, values.get(name)))

    def exactly(self, choose: Choose) -> Params:
        """The params for these answers, though they may lie outside the ranges. `near_one` is answered as it is."""
        trial = AnsweredTrial(choose)
        returned = self._call(trial) if self.is_conditional else {}
        if returned is None:
            raise BadKey(("suggest",), f"it prunes the trial with {trial.params}")
        left = Space(merge(self._arm.params, self._cleaned(returned, trial.params) if returned else {}))
        point = {name: choose(name, each) for name, each in left.distributions.items()}
        for name, each in left.dimensions.items():
            if isinstance(each, Choices) and point[name] not in each.labelled():
                raise BadKey(("params", *left.keys[name]), f"it lacks the choice {point[name]!r}")
        return left.params(point)

    def examples(self) -> list[Params]:
        """The params of a few settings, which between them hold every choice and both ends of every range.

        The first lies in the middle, and without `suggest` each other one differs from it in one parameter.
        """
        middle = self.static.middle()
        ends = [{name: end} for name, each in self.static.dimensions.items() for end in each.extremes()]
        points = [middle | each for each in ({}, *ends, *self.static.corners()[:1], *self._covering())]
        found = [drawn.params for point in points if (drawn := self.at(point))]
        return [params for index, params in enumerate(found) if params not in found[:index]]

    def samples(self, count: int) -> list[Params]:
        """The params of some settings that are spread over the space."""
        rng = np.random.default_rng(0)
        drawn = (self.draw(lambda name, distribution: at_random(distribution, rng)) for _ in range(EXPLORATIONS))
        return [each.params for each, _ in zip(filter(None, drawn), range(count), strict=False)]

    def explored_points(self) -> list[Params]:
        """What `suggest` asked for in its random calls."""
        return [trial.params for trial in self._explored]

    def check(self) -> None:
        """Finds the mistakes of `suggest` before anything trains."""
        if self.is_conditional and not self.distributions:
            raise BadKey(("suggest",), f"{self._arm.suggest} calls none of the trial's suggest methods")
        for trial in self._explored:
            self.at(trial.params)

    @cached_property
    def _explored(self) -> list[AnsweredTrial]:
        if not self.is_conditional:
            return []
        rng = np.random.default_rng(0)
        trials = [AnsweredTrial(lambda name, each: at_random(each, rng)) for _ in range(EXPLORATIONS)]
        kept = [trial for trial in trials if self._call(trial) is not None]
        if len(kept) < EXPLORATIONS / 20:
            raise BadKey(("suggest",), "it prunes more than 95% of its trials; narrow its ranges")
        return kept

    def _covering(self) -> Iterator[Params]:
        """Points of `suggest` that each have a choice, or the end of a range, that no earlier one had."""
        seen: set[tuple[str, Any]] = set()
        for index, trial in enumerate(self._explored):
            point, end = trial.params, ("low", "high")[index % 2]
            ranges = {name: getattr(each, end) for name, each in trial.distributions.items() if hasattr(each, end)}
            marks = set((point | dict.fromkeys(ranges, end)).items())
            if marks - seen:
                seen |= marks
                yield point | ranges

    def _call(self, trial: AnsweredTrial) -> dict[str, Any] | None:
        assert self._arm.suggest
        try:
            returned = self._function(trial)
        except optuna.TrialPruned:
            return None
        except InputError:
            raise
        except Exception as error:
            own = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "optuna" not in frame.filename]
            where = f" in {own[-1].filename}, line {own[-1].lineno}" if own else ""
            values = f", with {trial.params}" if trial.params else ""
            remedy = "It must take one Optuna trial, and work for every value that it asks for"
            raise BadKey(("suggest",), f"{self._arm.suggest} raised {error!r}{where}{values}. {remedy}") from None
        if not isinstance(returned, dict):
            raise BadKey(("suggest",), f"{self._arm.suggest} must return a dict of params, not {returned!r:.60}")
        return returned

    @cached_property
    def _function(self) -> Any:
        try:
            return modules.load(str(self._arm.suggest))
        except InputError as error:
            raise BadKey(("suggest",), str(error)) from None

    @cached_property
    def _algorithm(self) -> Any:
        return find_algorithm(self._arm.algorithm)

    def _cleaned(self, returned: dict[str, Any], point: Params) -> Params:
        given = self._stored(returned, (), point)
        try:
            if self._algorithm.is_function:
                return given
            for place, _ in searched(given):
                raise BadKey(place, "a mapping with low, high or choices is no value; ask the trial for one")
            cleaned = clean(given, self._algorithm, ())
            corner = Space(merged := merge(self._arm.params, cleaned)).corners()[0]
            check_setting(self._arm, Space(merged).params(corner), [*cleaned, *corner])
        except BadKey as error:
            raise BadKey(("suggest",), f"in what {self._arm.suggest} returns, {error}") from None
        return cleaned

    def _stored(self, value: Any, key: Key, point: Params) -> Any:
        """Plain values. An object, such as a schedule, becomes a call that has `suggest` make it again."""
        if isinstance(value, dict) and all(isinstance(name, str) for name in value):
            return {name: self._stored(inner, (*key, name), point) for name, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._stored(inner, (*key, index), point) for index, inner in enumerate(value)]
        if value is None or isinstance(value, bool | int | float | str | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        if self._algorithm.is_function:
            raise BadKey(("suggest",), f"a training function gets plain values, but {key[-1]} is {value!r:.60}")
        if name := name_of(value):
            return {"import": name}
        return {
            "call": "tuner:suggested",
            "kwargs": {"function": self._arm.suggest, "point": [*map(list, point.items())], "key": [*key]},
        }


def suggested(function: str, point: list[list[Any]], key: list[Any]) -> Any:
    """The object under `key` in what a `suggest` function returns for these names and values."""
    values = dict(map(tuple, point))
    found = modules.load(function)(AnsweredTrial(lambda name, distribution: values[name]))
    for part in key:
        found = found[part]
    return found


def nearest(distribution: Any, value: Any) -> Any:
    """The nearest value that a distribution holds. For None that it does not hold, its middle."""
    if isinstance(distribution, CategoricalDistribution):
        return value if value in distribution.choices else distribution.choices[len(distribution.choices) // 2]
    low, high = distribution.low, distribution.high
    if not isinstance(value, int | float):
        value = (low * high) ** 0.5 if distribution.log else (low + high) / 2
    if distribution.step:
        value = low + round((value - low) / distribution.step) * distribution.step
    return type(low)(min(max(value, low), high))


def at_random(distribution: Any, rng: np.random.Generator) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[rng.integers(len(distribution.choices))]
    half_step = (distribution.step or 0) / 2
    ends = distribution.low - half_step, distribution.high + half_step
    return nearest(distribution, np.exp(rng.uniform(*np.log(ends))) if distribution.log else rng.uniform(*ends))
