"""search.start_from: an earlier study's best settings as the first trials of a new one."""

import math
from typing import Any

from tuner.errors import BadKey, InputError
from tuner.results import load_analysis
from tuner.space import Choices, Space
from tuner.study_file.model import Study
from tuner.values import Params

MAX_POINTS = 5


def first_points(study: Study) -> dict[str, list[Params]]:
    """By arm: the best settings of the earlier arm of that name, or of all earlier arms if there is none."""
    if study.search.start_from is None:
        return {}
    try:
        earlier = load_analysis(study.search.start_from)
    except InputError as error:
        raise BadKey(("search", "start_from"), str(error)) from None
    if (seed := study.seed) == earlier.study.seed:
        reason = f"that study has seed {seed} too, so this one's seeds would not be fresh. Add --set seed={seed + 1}"
        raise BadKey(("search", "start_from"), reason)
    table = earlier.trials.dropna(subset="mean_reward")
    if table.empty:
        raise BadKey(("search", "start_from"), "that study has no setting with a score")
    table = table.assign(merit=earlier.study.scoring.merit(table.mean_reward))
    table = table.sort_values(["winner", "confirm_runs", "merit"], ascending=False)
    points = {}
    for arm in study.tuned_arms():
        space, rows = Space(study.arms[arm].params), table[table.arm == arm]
        best = (table if rows.empty else rows).head(MAX_POINTS).to_dict("records")
        points[arm] = [_asked(row) | _nearest(space, row) for row in best]
        if not study.arms[arm].suggest:
            points[arm] = [{name: point[name] for name in space.dimensions} for point in points[arm]]
    return points


def _asked(row: dict[Any, Any]) -> Params:
    """What a `suggest` function may ask for, by the old setting's names."""
    named = {name: value for name, value in row["params"].items() if isinstance(value, int | float | str)}
    searched = {name.removeprefix("params_"): value for name, value in row.items() if name.startswith("params_")}
    return named | {name: value for name, value in searched.items() if value == value}  # NaN is what it did not ask for


def _nearest(space: Space, row: dict[Any, Any]) -> Params:
    """The point of the new space that is closest to an old setting. What that lacks is set to the middle."""
    point = space.middle()
    for name, dimension in space.dimensions.items():
        value = row["params"]
        for part in space.keys[name]:
            value = dict(enumerate(value)) if isinstance(value, list) else value
            value = value.get(part) if isinstance(value, dict) else None
        if isinstance(dimension, Choices):
            point[name] = next((label for label, v in dimension.labelled().items() if v == value), point[name])
        elif (number := _number(row.get(f"params_{name}"), value)) is not None:
            point[name] = dimension.nearest(number)
    return point


def _number(*values: Any) -> float | None:
    return next((value for value in values if isinstance(value, int | float) and not math.isnan(value)), None)
