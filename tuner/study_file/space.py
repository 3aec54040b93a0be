"""The search space: ranges and choices inside `params`, and their Optuna distributions."""

import copy
import json
import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    json_to_distribution,
)
from pydantic import BeforeValidator, model_validator

from tuner.errors import Key, dotted
from tuner.tools.values import Params, Positive, Real, Section, lowercase

_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


def _read_flag(value: Any) -> Any:
    return _FLAGS.get(str(value).lower(), value)


class Range(Section):
    """A parameter that is searched between two numbers."""

    low: Real
    high: Real
    step: Positive | None = None
    log: Annotated[Literal[True, False, "near_one"], BeforeValidator(_read_flag)] = False
    type: Annotated[Literal["int", "float"], lowercase] = "float"
    schedule: Annotated[Literal["linear"], lowercase] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g})")
        if self.log is True and self.low <= 0:
            raise ValueError(f"a log range needs low above 0, not {self.low:g}")
        if self.log == "near_one" and self.high >= 1:
            raise ValueError("log: near_one needs high below 1")
        if self.step and self.log:
            raise ValueError("a range takes step or log, not both")
        if self.step:
            steps = (self.high - self.low) / self.step
            if abs(steps - round(steps)) > 1e-6:
                raise ValueError("high - low must be a multiple of step")
        numbers = (self.low, self.high, self.step or 1.0)
        if self.type == "int" and not all(number.is_integer() for number in numbers):
            raise ValueError("an integer range needs whole numbers")
        return self

    def distribution(self) -> BaseDistribution:
        is_log = self.log is True
        if self.type == "int":
            return IntDistribution(int(self.low), int(self.high), is_log, int(self.step or 1))
        return FloatDistribution(self.low, self.high, is_log, self.step)

    def value(self, drawn: Any) -> Any:
        """The parameter's value for a number that Optuna drew."""
        if self.schedule:
            return f"lin_{drawn!r}"
        return drawn

    def extremes(self) -> list[Any]:
        if self.type == "int":
            return [int(self.low), int(self.high)]
        return [self.low, self.high]

    def middle(self) -> float:
        if self.log is True:
            return self.nearest((self.low * self.high) ** 0.5)
        return self.nearest((self.low + self.high) / 2)

    def nearest(self, number: float) -> float:
        """The nearest value that the range holds."""
        value = min(max(number, self.low), self.high)
        if self.step or self.type == "int":
            step = self.step or 1
            value = self.low + round((value - self.low) / step) * step
        if self.type == "int":
            return int(value)
        return min(value, self.high)

    def place(self, value: float) -> float:
        """Where a value lies, from 0 at low to 1 at high, on the range's own scale."""
        low = self._scaled(self.low)
        high = self._scaled(self.high)
        return (self._scaled(value) - low) / (high - low)

    def point_for(self, value: Any) -> list[Any]:
        """What Optuna would see of a param with this value, as a list of one.

        The list is empty if the range does not hold the value.
        """
        if self.schedule:
            if not str(value).startswith("lin_"):
                return []
            value = float(value[len("lin_") :])
        if type(value) not in (int, float) or not self._has_number(value):
            return []
        if self.type == "int":
            return [self.nearest(value)]
        return [float(value)]

    def holds(self, other: "Range | Choices") -> bool:
        """Whether this range is the other one with the same or wider bounds."""
        if not isinstance(other, Range):
            return False
        ends = {"low", "high"}
        if self.model_dump(exclude=ends) != other.model_dump(exclude=ends):
            return False
        return all(self._has_number(end) for end in other.extremes())

    def _has_number(self, number: float) -> bool:
        return math.isclose(self.nearest(number), number, rel_tol=1e-9)

    def _scaled(self, value: float) -> float:
        if self.log == "near_one":
            return math.log(1 - value)
        if self.log:
            return math.log(value)
        return value


class Choices(Section):
    """A parameter that is searched among some values."""

    choices: Any  # a list, or a mapping from labels to values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not isinstance(self.choices, list | dict) or not self.choices:
            raise ValueError("choices must be a list or a mapping, with at least one entry")
        labelled = self.labelled()
        if len(labelled) < len(self.choices):
            raise ValueError("two of the choices are equal")
        if next(searched(list(labelled.values())), None):
            raise ValueError("a choice cannot hold another range or choice; use one arm for each")
        return self

    def labelled(self) -> dict[Any, Any]:
        """The values by their labels, which are what Optuna sees of them."""
        if isinstance(self.choices, dict):
            return self.choices
        # Optuna takes 1 and true for the same choice, so booleans get labels in mixed company.
        are_booleans = all(isinstance(value, bool) for value in self.choices)
        plain_types = (bool,) if are_booleans else (int, float, str, type(None))
        labelled = {}
        for value in self.choices:
            is_plain = type(value) in plain_types and value not in (math.inf, -math.inf)
            label = value if is_plain else json.dumps(value)
            labelled[label] = value
        return labelled

    def distribution(self) -> BaseDistribution:
        return CategoricalDistribution(list(self.labelled()))

    def value(self, drawn: Any) -> Any:
        """The parameter's value for a label that Optuna drew."""
        return copy.deepcopy(self.labelled()[drawn])

    def extremes(self) -> list[Any]:
        """All the labels, since choices have no order."""
        return list(self.labelled())

    def middle(self) -> Any:
        return self.extremes()[len(self.choices) // 2]

    def point_for(self, value: Any) -> list[Any]:
        """The label of the choice with this value, as a list of one. The list is empty if there is none."""
        for label, choice in self.labelled().items():
            is_same_kind = isinstance(choice, bool) == isinstance(value, bool)  # since True == 1
            if is_same_kind and choice == value:
                return [label]
        return []

    def holds(self, other: "Range | Choices") -> bool:
        """Whether these choices include all of the other's, under the same labels."""
        if not isinstance(other, Choices):
            return False
        own = self.labelled()
        return all(label in own and own[label] == value for label, value in other.labelled().items())


def dimension_from(written: dict[str, Any]) -> Range | Choices:
    """Read a range or a choice as a study file writes it."""
    if "choices" in written:
        return Choices(**written)
    return Range(**written)


def dimension_of(distribution: BaseDistribution) -> Range | Choices:
    """Describe an Optuna distribution as a range or a choice."""
    if isinstance(distribution, CategoricalDistribution):
        return Choices.model_construct(choices={label: label for label in distribution.choices})
    numeric: Any = distribution
    is_int = isinstance(distribution, IntDistribution)
    return Range.model_construct(
        low=numeric.low,
        high=numeric.high,
        step=None if is_int and numeric.step == 1 else numeric.step,
        log=numeric.log,
        type="int" if is_int else "float",
    )


def widest(a: BaseDistribution, b: BaseDistribution) -> BaseDistribution:
    """Return a distribution that holds both, for a range whose ends depend on other parameters."""
    if a == b:
        return a
    if type(a) is not type(b) or getattr(a, "log", None) != getattr(b, "log", None):
        raise ValueError("in two kinds of distribution")
    if isinstance(a, CategoricalDistribution):
        raise ValueError("with two sets of choices")
    first: Any = a
    second: Any = b
    low = min(first.low, second.low)
    high = max(first.high, second.high)
    return type(first)(low, high, log=first.log)


def is_searched(value: Any) -> bool:
    """Whether a value is written as a range or a choice."""
    return isinstance(value, dict) and not value.keys().isdisjoint({"low", "high", "choices"})


def searched(value: Any, key: Key = ()) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Yield every range and choice below `value`, with the way to it."""
    if key and is_searched(value):
        yield key, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from searched(inner, (*key, name))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from searched(inner, (*key, index))


def value_at(params: Any, key: Key) -> Any:
    """Return the value at `key`, or Ellipsis if there is none, since None is a value."""
    value = params
    for part in key:
        if isinstance(value, list):
            value = dict(enumerate(value))
        if not isinstance(value, dict) or part not in value:
            return ...
        value = value[part]
    return value


def without_searched(params: Params, keeps: Callable[[str, Params], bool] = lambda name, rest: True) -> Params:
    """Return the fixed values of `params`.

    A list that holds a range or a choice is left out whole. A mapping keeps the rest of its values,
    if `keeps` says so for its name and that rest.
    """
    fixed = {}
    for name, value in params.items():
        is_fixed = next(searched(value, (name,)), None) is None
        if is_fixed:
            fixed[name] = value
        elif isinstance(value, dict) and not is_searched(value):
            rest = without_searched(value, keeps)
            if keeps(name, rest):
                fixed[name] = rest
    return fixed


class Space:
    """The ranges and choices in some params.

    It turns a point, which has Optuna's value for each searched name, into the params of a setting.
    """

    def __init__(self, params: Params) -> None:
        self._params = params
        self.keys = {dotted(key): key for key, _ in searched(params)}
        written = {dotted(key): value for key, value in searched(params)}
        # They are sorted, so that the order of the file changes nothing.
        self.dimensions = {name: dimension_from(written[name]) for name in sorted(written)}
        self.distributions = {name: dimension.distribution() for name, dimension in self.dimensions.items()}

    def __bool__(self) -> bool:
        return bool(self.dimensions)

    def params(self, point: Params) -> Params:
        """The params of the setting at a point."""
        params = copy.deepcopy(self._params)
        for name, key in self.keys.items():
            parent: Any = params
            for part in key[:-1]:
                parent = parent[part]
            parent[key[-1]] = self.dimensions[name].value(point[name])
        return params

    def point_of(self, params: Params) -> Params | None:
        """The point at which the searched parameters have their values in `params`, if there is one."""
        matches = {}
        for name, dimension in self.dimensions.items():
            matches[name] = dimension.point_for(value_at(params, self.keys[name]))
        if not all(matches.values()):
            return None
        return {name: match[0] for name, match in matches.items()}

    def distributions_of(self, point: Params, asked: dict[str, str]) -> dict[str, BaseDistribution]:
        """The distributions of one trial. `asked` has Optuna's JSON of what `suggest` asked for."""
        own = {name: self.distributions[name] for name in self.distributions if name in point}
        return own | {name: json_to_distribution(text) for name, text in asked.items()}

    def corners(self) -> list[Params]:
        """A few points that between them hold every choice and both ends of every range."""
        extremes = {name: dimension.extremes() for name, dimension in self.dimensions.items()}
        first = {name: values[0] for name, values in extremes.items()}
        corners = [first]
        for name, values in extremes.items():
            corners.extend(first | {name: value} for value in values[1:])
        return corners

    def middle(self) -> Params:
        return {name: dimension.middle() for name, dimension in self.dimensions.items()}

    # Optuna has no distribution for `log: near_one`, so samplers draw 1 - x on a log scale instead.

    def sampler_distributions(self) -> dict[str, BaseDistribution]:
        """The distributions that a sampler draws from."""
        distributions = dict(self.distributions)
        for name, dimension in self._near_one_ranges().items():
            distributions[name] = FloatDistribution(1 - dimension.high, 1 - dimension.low, log=True)
        return distributions

    def to_sampler(self, point: Params) -> Params:
        """Turn a point into the values that a sampler would have drawn for it."""
        drawn = dict(point)
        for name in self._near_one_ranges():
            if name in point:
                drawn[name] = 1 - point[name]
        return drawn

    def from_sampler(self, drawn: Params) -> Params:
        """Turn the values that a sampler drew into a point."""
        point = dict(drawn)
        for name, dimension in self._near_one_ranges().items():
            point[name] = min(max(1 - drawn[name], dimension.low), dimension.high)
        return point

    def _near_one_ranges(self) -> dict[str, Range]:
        return {
            name: dimension
            for name, dimension in self.dimensions.items()
            if isinstance(dimension, Range) and dimension.log == "near_one"
        }
