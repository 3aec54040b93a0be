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


def _log(value: Any) -> Any:
    return {"true": True, "yes": True, "false": False, "no": False}.get(str(value).lower(), value)


class Range(Section):
    low: Real
    high: Real
    step: Positive | None = None
    log: Annotated[Literal[True, False, "near_one"], BeforeValidator(_log)] = False
    type: Annotated[Literal["int", "float"], lowercase] = "float"
    schedule: Annotated[Literal["linear"], lowercase] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        steps = (self.high - self.low) / (self.step or 1)
        whole = all(value.is_integer() for value in (self.low, self.high, self.step or 1.0))
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g})")
        if self.log is True and self.low <= 0:
            raise ValueError(f"a log range needs low above 0, not {self.low:g}")
        if self.log == "near_one" and self.high >= 1:
            raise ValueError("log: near_one needs high below 1")
        if self.step and self.log:
            raise ValueError("a range takes step or log, not both")
        if self.step and abs(steps - round(steps)) > 1e-6:
            raise ValueError("high - low must be a multiple of step")
        if self.type == "int" and not whole:
            raise ValueError("an integer range needs whole numbers")
        return self

    def distribution(self) -> BaseDistribution:
        if self.type == "int":
            return IntDistribution(int(self.low), int(self.high), self.log is True, int(self.step or 1))
        return FloatDistribution(self.low, self.high, self.log is True, self.step)

    def value(self, drawn: Any) -> Any:
        return f"lin_{drawn!r}" if self.schedule else drawn

    def extremes(self) -> list[Any]:
        return [int(end) if self.type == "int" else end for end in (self.low, self.high)]

    def place(self, value: float) -> float:
        """From 0 at low to 1 at high, on the range's own scale."""
        low, at, high = map(self._scaled, (self.low, value, self.high))
        return (at - low) / (high - low)

    def point_for(self, value: Any) -> list[Any]:
        """What Optuna would see of a param with this value, or nothing if the range does not hold it."""
        if self.schedule:
            value = float(value[4:]) if str(value).startswith("lin_") else None
        if type(value) not in (int, float) or not math.isclose(near := self.nearest(value), value, rel_tol=1e-9):
            return []
        return [near if self.type == "int" else float(value)]

    def holds(self, other: "Range | Choices") -> bool:
        """Whether it is the other with the same or wider bounds."""
        ends = {"low", "high"}
        if not isinstance(other, Range) or self.model_dump(exclude=ends) != other.model_dump(exclude=ends):
            return False
        return all(math.isclose(self.nearest(end), end, rel_tol=1e-9) for end in other.extremes())

    def _scaled(self, value: float) -> float:
        if self.log == "near_one":
            return math.log(1 - value)
        return math.log(value) if self.log else value

    def middle(self) -> float:
        middle = (self.low * self.high) ** 0.5 if self.log is True else (self.low + self.high) / 2
        return self.nearest(middle)

    def nearest(self, number: float) -> float:
        """The nearest value that the range holds."""
        inside = min(max(number, self.low), self.high)
        step = self.step or (1 if self.type == "int" else 0)
        snapped = self.low + round((inside - self.low) / step) * step if step else inside
        return int(snapped) if self.type == "int" else min(snapped, self.high)


class Choices(Section):
    choices: Any  # a list, or a mapping from labels to values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not isinstance(self.choices, list | dict) or not self.choices:
            raise ValueError("choices must be a list or a mapping, with at least one entry")
        if len(self.labelled()) < len(self.choices):
            raise ValueError("two of the choices are equal")
        if next(searched(self.choices if isinstance(self.choices, list) else [*self.choices.values()]), None):
            raise ValueError("a choice cannot hold another range or choice; use one arm for each")
        return self

    def labelled(self) -> dict[Any, Any]:
        """Each value by what Optuna sees of it."""
        if isinstance(self.choices, dict):
            return self.choices
        # Optuna takes 1 and true for the same choice, so booleans get labels in mixed company.
        plain = (bool,) if all(isinstance(v, bool) for v in self.choices) else (int, float, str, type(None))
        is_plain = [type(value) in plain and value not in (math.inf, -math.inf) for value in self.choices]
        return {value if flag else json.dumps(value): value for value, flag in zip(self.choices, is_plain, strict=True)}

    def distribution(self) -> BaseDistribution:
        return CategoricalDistribution(list(self.labelled()))

    def value(self, drawn: Any) -> Any:
        return copy.deepcopy(self.labelled()[drawn])

    def point_for(self, value: Any) -> list[Any]:
        same_kind = [pair for pair in self.labelled().items() if isinstance(pair[1], bool) == isinstance(value, bool)]
        return [label for label, each in same_kind if each == value][:1]

    def holds(self, other: "Range | Choices") -> bool:
        """Whether it has all the other's choices, under the same labels."""
        own = self.labelled()
        return isinstance(other, Choices) and all(own.get(label, ...) == v for label, v in other.labelled().items())

    def extremes(self) -> list[Any]:
        return list(self.labelled())

    def middle(self) -> Any:
        return self.extremes()[len(self.choices) // 2]


def dimension_from(written: dict[str, Any]) -> Range | Choices:
    return Choices(**written) if "choices" in written else Range(**written)


def dimension_of(distribution: BaseDistribution) -> Range | Choices:
    if isinstance(distribution, CategoricalDistribution):
        return Choices.model_construct(choices={label: label for label in distribution.choices})
    given: Any = distribution
    is_int = isinstance(distribution, IntDistribution)
    step = None if is_int and given.step == 1 else given.step
    return Range.model_construct(
        low=given.low, high=given.high, step=step, log=given.log, type="int" if is_int else "float"
    )


def widest(a: BaseDistribution, b: BaseDistribution) -> BaseDistribution:
    """One that holds both, for a range whose ends depend on other parameters."""
    x: Any = a
    y: Any = b
    if a == b:
        return a
    if type(a) is not type(b) or getattr(a, "log", None) != getattr(b, "log", None):
        raise ValueError("in two kinds of distribution")
    if isinstance(a, CategoricalDistribution):
        raise ValueError("with two sets of choices")
    return type(x)(min(x.low, y.low), max(x.high, y.high), log=x.log)


def is_searched(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint({"low", "high", "choices"})


def searched(value: Any, key: Key = ()) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Every range and choice below `value`, with the way to it."""
    if key and is_searched(value):
        yield key, value
    elif isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from searched(inner, (*key, name))


def value_at(params: Any, key: Key) -> Any:
    """Ellipsis if there is none, since None is a value."""
    for part in key:
        params = dict(enumerate(params)) if isinstance(params, list) else params
        params = params.get(part, ...) if isinstance(params, dict) else ...
    return params


def without_searched(params: Params, keeps: Callable[[str, Params], bool] = lambda name, rest: True) -> Params:
    """The fixed values alone. A list that holds a range goes as a whole, and so does a mapping unless it `keeps`."""
    fixed = {}
    for name, value in params.items():
        if not next(searched(value, (name,)), None):
            fixed[name] = value
        elif isinstance(value, dict) and not is_searched(value) and keeps(name, rest := without_searched(value, keeps)):
            fixed[name] = rest
    return fixed


class Space:
    """Turns a point, which is Optuna's value for each searched name, into params."""

    def __init__(self, params: Params) -> None:
        self._params = params
        self.keys = {dotted(key): key for key, _ in searched(params)}
        self.dimensions: dict[str, Range | Choices] = {
            dotted(key): dimension_from(value)
            for key, value in sorted(searched(params), key=lambda found: dotted(found[0]))  # whatever the file's order
        }
        self.distributions = {name: each.distribution() for name, each in self.dimensions.items()}

    def __bool__(self) -> bool:
        return bool(self.dimensions)

    def params(self, point: Params) -> Params:
        params = copy.deepcopy(self._params)
        for name, (*way, last) in self.keys.items():
            parent: Any = params
            for part in way:
                parent = parent[part]
            parent[last] = self.dimensions[name].value(point[name])
        return params

    def point_of(self, params: Params) -> Params | None:
        """The point at which the searched parameters have the values that they have in `params`, if there is one."""
        found = {name: each.point_for(value_at(params, self.keys[name])) for name, each in self.dimensions.items()}
        return {name: values[0] for name, values in found.items()} if all(found.values()) else None

    def distributions_of(self, point: Params, asked: dict[str, str]) -> dict[str, BaseDistribution]:
        """Those of one trial. `asked` has Optuna's JSON of what `suggest` asked for."""
        own = {name: each for name, each in self.distributions.items() if name in point}
        return own | {name: json_to_distribution(text) for name, text in asked.items()}

    def corners(self) -> list[Params]:
        """A few points that between them hold every choice and both ends of every range."""
        extremes = {name: each.extremes() for name, each in self.dimensions.items()}
        first = {name: values[0] for name, values in extremes.items()}
        return [first] + [first | {name: value} for name, values in extremes.items() for value in values[1:]]

    def middle(self) -> Params:
        return {name: each.middle() for name, each in self.dimensions.items()}

    # Optuna has no distribution for `log: near_one`, so samplers draw 1 - x on a log scale instead.

    def sampler_distributions(self) -> dict[str, BaseDistribution]:
        return self.distributions | {
            name: FloatDistribution(1 - each.high, 1 - each.low, log=True) for name, each in self._near_one()
        }

    def to_sampler(self, point: Params) -> Params:
        return point | {name: 1 - point[name] for name, _ in self._near_one() if name in point}

    def from_sampler(self, drawn: Params) -> Params:
        return drawn | {name: min(max(1 - drawn[name], r.low), r.high) for name, r in self._near_one()}

    def _near_one(self) -> list[tuple[str, Range]]:
        return [(n, d) for n, d in self.dimensions.items() if isinstance(d, Range) and d.log == "near_one"]
