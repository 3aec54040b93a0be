"""Moving a setting that is known from elsewhere into the ranges of a study."""

import math
from typing import Any

from tuner.study_file.space import Choices, Range, Space, value_at
from tuner.tools.values import Params


def nearest_point(space: Space, setting: Params) -> Params:
    """The nearest values that the space has, for those of its parameters that the setting gives.

    The setting may be nested as `params` are, or name its values with dots.
    """
    point = {}
    for name, dimension in space.dimensions.items():
        value = setting.get(name, value_at(setting, space.keys[name]))
        nearest = _nearest_label(dimension, value) if isinstance(dimension, Choices) else _nearest(dimension, value)
        if nearest is not ...:
            point[name] = nearest
    return point


def _nearest(dimension: Range, value: Any) -> Any:
    number = _as_number(value)
    return ... if number is None else dimension.nearest(number)


def _nearest_label(dimension: Choices, value: Any) -> Any:
    if same := dimension.point_for(value):
        return same[0]
    number = _as_number(value)
    if number is None:
        return ...
    numbers = {label: _as_number(choice) for label, choice in dimension.labelled().items()}
    distances = {label: abs(other - number) for label, other in numbers.items() if other is not None}
    return min(distances, key=distances.__getitem__, default=...)


def _as_number(value: Any) -> float | None:
    """A schedule such as lin_0.001 counts as its start."""
    if isinstance(value, str) and value.startswith("lin_"):
        return float(value.removeprefix("lin_"))
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and not math.isnan(value) else None
