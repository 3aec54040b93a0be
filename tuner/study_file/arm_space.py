"""The whole search space of an arm: the ranges in its params, and what its `suggest` function asks for."""

import traceback
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from tuner.algorithms import Algorithm, find_algorithm
from tuner.errors import BadKey, InputError, Key
from tuner.optuna_glue.trials import AnsweredTrial, Choose, distributions_as_json
from tuner.study_file.merging import merge
from tuner.study_file.model import Arm
from tuner.study_file.params import check_setting, clean
from tuner.study_file.plain import name_of
from tuner.study_file.space import Choices, Space, searched, widest
from tuner.tools.values import Params
from tuner.usercode import modules

EXPLORATIONS = 400  # random calls of `suggest`, to find its parameters and its mistakes


class Drawn(NamedTuple):
    """One setting from an arm's space."""

    point: Params  # the searched values, as Optuna sees them
    params: Params
    distributions: dict[str, str]  # Optuna's JSON, of what `suggest` asked for


class ArmSpace:
    """An arm's search space, from which settings are drawn.

    If the arm has `suggest`, this imports the user's function. The keys of its errors start inside the arm.
    """

    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self.static = Space(arm.params)
        self.is_conditional = arm.suggest is not None

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        """The distribution of every parameter, as a sampler sees it."""
        asked: dict[str, BaseDistribution] = {}
        for trial in self._explored:
            for name, distribution in trial.distributions.items():
                try:
                    asked[name] = widest(asked.get(name, distribution), distribution)
                except ValueError as error:
                    reason = f"it asks for '{name}' {error}; give each its own name"
                    raise BadKey(("suggest",), reason) from None
        return self.static.sampler_distributions() | dict(sorted(asked.items()))

    @cached_property
    def unconditional(self) -> list[str]:
        """The names of the ranges in params that `suggest` does not override."""
        kept: set[str] = set()
        for trial in self._explored[:20]:
            drawn = self.at(trial.params)
            if drawn is not None:
                kept |= drawn.point.keys() - trial.params.keys()
        return [name for name in self.static.dimensions if name in kept]

    def asked(self, choose: Choose) -> Params | None:
        """Call `suggest`, and return the values that it takes from `choose`.

        Returns None if it prunes the trial, which rules that setting out.
        """
        trial = AnsweredTrial(choose)
        if self._call_suggest(trial) is None:
            return None
        return trial.params

    def draw(self, choose: Choose) -> Drawn | None:
        """Draw the setting whose values `choose` gives, in the sampler's terms.

        Returns None if `suggest` prunes the trial.
        """
        trial = AnsweredTrial(choose)
        remaining = self.static
        if self.is_conditional:
            returned = self._call_suggest(trial)
            if returned is None:
                return None
            given = self._cleaned(returned, trial.params)
            if given:  # what it returns is not searched again
                remaining = Space(merge(self._arm.params, given))

        searched_twice = remaining.dimensions.keys() & trial.params.keys()
        if searched_twice:
            reason = f"'{min(searched_twice)}' is searched in params too; give each its own name"
            raise BadKey(("suggest",), reason)

        point = remaining.from_sampler(_answers(choose, remaining.sampler_distributions()))
        distributions = distributions_as_json(trial.distributions)
        return Drawn(point | trial.params, remaining.params(point), distributions)

    def at(self, point: Params) -> Drawn | None:
        """Return the setting at a point, or None if `suggest` prunes it.

        With `suggest`, a value outside the space becomes the nearest one, and a missing value the middle.
        """
        if not self.is_conditional:
            return Drawn(point, self.static.params(point), {})
        values = self.static.to_sampler(self.static.middle() | point)
        return self.draw(lambda name, distribution: nearest(distribution, values.get(name)))

    def exactly(self, choose: Choose) -> Params:
        """Return the params for the answers of `choose`, though they may lie outside the ranges.

        For a `near_one` range, `choose` gives the value itself, and not the sampler's 1 - x.
        """
        trial = AnsweredTrial(choose)
        given: Params = {}
        if self.is_conditional:
            returned = self._call_suggest(trial)
            if returned is None:
                raise BadKey(("suggest",), f"it prunes the trial with {trial.params}")
            if returned:
                given = self._cleaned(returned, trial.params)

        remaining = Space(merge(self._arm.params, given))
        point = _answers(choose, remaining.distributions)
        for name, dimension in remaining.dimensions.items():
            if isinstance(dimension, Choices) and point[name] not in dimension.labelled():
                key = ("params", *remaining.keys[name])
                raise BadKey(key, f"it lacks the choice {point[name]!r}")
        return remaining.params(point)

    def examples(self) -> list[Params]:
        """The params of a few settings, which between them hold every choice and both ends of every range.

        The first lies in the middle, and without `suggest` each other one differs from it in one parameter.
        """
        middle = self.static.middle()
        changes: list[Params] = [{}]
        for name, dimension in self.static.dimensions.items():
            changes.extend({name: end} for end in dimension.extremes())
        changes.append(self.static.corners()[0])
        changes.extend(self._covering_points())

        examples: list[Params] = []
        for change in changes:
            drawn = self.at(middle | change)
            if drawn is not None and drawn.params not in examples:
                examples.append(drawn.params)
        return examples

    def samples(self, count: int) -> list[Params]:
        """The params of up to `count` settings that are spread over the space."""
        choose = _random_chooser()
        samples: list[Params] = []
        for _ in range(EXPLORATIONS):
            drawn = self.draw(choose)
            if drawn is None:
                continue
            if len(samples) >= count:
                break
            samples.append(drawn.params)
        return samples

    def explored_points(self) -> list[Params]:
        """The values that `suggest` took in each of its random calls."""
        return [trial.params for trial in self._explored]

    def check(self) -> None:
        """Find the mistakes of `suggest` before anything trains."""
        if self.is_conditional and not self.distributions:
            reason = f"{self._arm.suggest} calls none of the trial's suggest methods"
            raise BadKey(("suggest",), reason)
        for trial in self._explored:
            self.at(trial.params)

    @cached_property
    def _explored(self) -> list[AnsweredTrial]:
        """The trials of the random calls of `suggest`, without those that it pruned."""
        if not self.is_conditional:
            return []
        choose = _random_chooser()
        kept = []
        for _ in range(EXPLORATIONS):
            trial = AnsweredTrial(choose)
            if self._call_suggest(trial) is not None:
                kept.append(trial)
        if len(kept) < EXPLORATIONS / 20:
            raise BadKey(("suggest",), "it prunes more than 95% of its trials; narrow its ranges")
        return kept

    def _covering_points(self) -> Iterator[Params]:
        """Yield points of `suggest` that each have a choice, or a range's end, that no earlier one had."""
        covered: set[tuple[str, Any]] = set()
        for index, trial in enumerate(self._explored):
            end = "high" if index % 2 else "low"
            ends = {
                name: getattr(distribution, end)
                for name, distribution in trial.distributions.items()
                if hasattr(distribution, end)
            }
            # An end counts by its side, since its value may depend on other parameters.
            covers = set((trial.params | dict.fromkeys(ends, end)).items())
            if covers - covered:
                covered |= covers
                yield trial.params | ends

    def _call_suggest(self, trial: AnsweredTrial) -> dict[str, Any] | None:
        """Return the params that `suggest` gives for a trial, or None if it prunes the trial."""
        assert self._arm.suggest
        try:
            returned = self._suggest_function(trial)
        except optuna.TrialPruned:
            return None
        except InputError:
            raise
        except Exception as error:
            values = f", with {trial.params}" if trial.params else ""
            reason = (
                f"{self._arm.suggest} raised {error!r}{_where_raised(error)}{values}. "
                "It must take one Optuna trial, and work for every value that it asks for"
            )
            raise BadKey(("suggest",), reason) from None
        if not isinstance(returned, dict):
            reason = f"{self._arm.suggest} must return a dict of params, not {returned!r:.60}"
            raise BadKey(("suggest",), reason)
        return returned

    @cached_property
    def _suggest_function(self) -> Any:
        try:
            return modules.load(str(self._arm.suggest))
        except InputError as error:
            raise BadKey(("suggest",), str(error)) from None

    @cached_property
    def _algorithm(self) -> Algorithm:
        return find_algorithm(self._arm.algorithm)

    def _cleaned(self, returned: dict[str, Any], point: Params) -> Params:
        """Check what `suggest` returned at a point, and turn it into params that can be stored."""
        given = self._storable(returned, (), point)
        if self._algorithm.is_function:
            return given
        try:
            for place, _ in searched(given):
                reason = "a mapping with low, high or choices is no value; ask the trial for one"
                raise BadKey(place, reason)
            cleaned = clean(given, self._algorithm, ())
            remaining = Space(merge(self._arm.params, cleaned))
            corner = remaining.corners()[0]
            check_setting(self._arm, remaining.params(corner), [*cleaned, *corner])
        except BadKey as error:
            raise BadKey(("suggest",), f"in what {self._arm.suggest} returns, {error}") from None
        return cleaned

    def _storable(self, value: Any, key: Key, point: Params) -> Any:
        """Turn a part of what `suggest` returned into plain values.

        An object, such as a schedule, becomes a call that has `suggest` make it again.
        """
        if isinstance(value, dict) and all(isinstance(name, str) for name in value):
            return {name: self._storable(inner, (*key, name), point) for name, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._storable(inner, (*key, index), point) for index, inner in enumerate(value)]
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if self._algorithm.is_function:
            reason = f"a training function gets plain values, but {key[-1]} is {value!r:.60}"
            raise BadKey(("suggest",), reason)
        import_name = name_of(value)
        if import_name:
            return {"import": import_name}
        kwargs = {
            "function": self._arm.suggest,
            "point": [list(pair) for pair in point.items()],
            "key": list(key),
        }
        return {"call": "tuner:suggested", "kwargs": kwargs}


def suggested(function: str, point: list[list[Any]], key: list[Any]) -> Any:
    """The object under `key` in what a `suggest` function returns for these names and values."""
    values = dict(map(tuple, point))
    suggest = modules.load(function)
    found = suggest(AnsweredTrial(lambda name, distribution: values[name]))
    for part in key:
        found = found[part]
    return found


def nearest(distribution: Any, value: Any) -> Any:
    """Return the value of a distribution that is nearest to `value`.

    Where none is near, as for None or an unknown choice, this is the distribution's middle.
    """
    if isinstance(distribution, CategoricalDistribution):
        if value in distribution.choices:
            return value
        return distribution.choices[len(distribution.choices) // 2]
    low = distribution.low
    high = distribution.high
    if not isinstance(value, int | float):
        value = (low * high) ** 0.5 if distribution.log else (low + high) / 2
    if distribution.step:
        value = low + round((value - low) / distribution.step) * distribution.step
    number_type = type(low)
    return number_type(min(max(value, low), high))


def at_random(distribution: Any, rng: np.random.Generator) -> Any:
    """Draw a value of a distribution, evenly on its own scale."""
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[rng.integers(len(distribution.choices))]
    half_step = (distribution.step or 0) / 2  # so the two ends are as likely as the other steps
    ends = (distribution.low - half_step, distribution.high + half_step)
    if distribution.log:
        return nearest(distribution, np.exp(rng.uniform(*np.log(ends))))
    return nearest(distribution, rng.uniform(*ends))


def _random_chooser() -> Choose:
    """Make a function that answers at random, with the same answers in every process."""
    rng = np.random.default_rng(0)
    return lambda name, distribution: at_random(distribution, rng)


def _answers(choose: Choose, distributions: dict[str, BaseDistribution]) -> Params:
    return {name: choose(name, distribution) for name, distribution in distributions.items()}


def _where_raised(error: Exception) -> str:
    """The words that name the last line of the user's code that an error came through, if any."""
    frames = traceback.extract_tb(error.__traceback__)[1:]  # the first is our own call
    user_frames = [frame for frame in frames if "optuna" not in frame.filename]
    if not user_frames:
        return ""
    return f" in {user_frames[-1].filename}, line {user_frames[-1].lineno}"
