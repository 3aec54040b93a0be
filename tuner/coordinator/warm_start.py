"""The first trials of a search: an earlier study's best settings, the baseline's, and the portfolio."""

import math
from pathlib import Path
from typing import Any

from tuner.algorithms import are_kin
from tuner.analysis.tables import trials_table
from tuner.errors import BadKey, InputError
from tuner.records.plans import SpentTests
from tuner.results import load_analysis
from tuner.search.looks import first_unused_replicate
from tuner.study_file.merging import merge
from tuner.study_file.model import BASELINE, Arm, Study
from tuner.study_file.portfolio import nearest_point
from tuner.study_file.pretrained import find_model
from tuner.study_file.space import Choices, Space, value_at
from tuner.study_file.stored import as_found
from tuner.tools.values import Params

MAX_POINTS = 5


def anchors(study: Study, implied: Params) -> dict[str, Params]:
    """By arm: the baseline's values of the searched parameters, if they lie in its space.

    `implied` has the values that the baseline gets without naming them, such as SB3's default network.
    """
    baseline = study.arms.get(BASELINE)
    if baseline is None or study.recheck:
        return {}
    values = all_values(baseline, implied)
    points = {}
    for name in study.tuned_arms():
        arm = study.arms[name]
        if are_kin(arm.definition, baseline.definition) and not arm.suggest:
            own_defaults = study.defaults.params.get(arm.algorithm, {})  # for the arguments that a subclass adds
            points[name] = Space(arm.params).point_of(own_defaults | values)
    return {name: point for name, point in points.items() if point}


def all_values(baseline: Arm, implied: Params) -> Params:
    """The baseline's values under every name by which a study could search them."""
    completed = {name: implied[name] for name in ("env_wrapper", "callback") if implied.get(name)}  # lists do not merge
    values = merge(implied, baseline.params, in_params=False) | completed
    return values | baseline.definition.equivalents(baseline.params)


def portfolios(study: Study) -> dict[str, list[Params]]:
    """By arm: the portfolio of its algorithm, moved into its ranges. A point lacks what the portfolio does not know."""
    if study.search.sampler != "auto" or study.recheck:
        return {}
    by_arm = {}
    for name in study.tuned_arms():
        arm = study.arms[name]
        space = Space(arm.params)
        points: list[Params] = []
        for setting in arm.definition.portfolio():
            point = nearest_point(space, setting | arm.definition.equivalents(setting))
            if point and point not in points:
                points.append(point)
        if points and not arm.params.get("pretrained"):  # those settings are for learning from scratch
            by_arm[name] = points
    return by_arm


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
    table = trials_table(earlier.history).dropna(subset="mean_reward")  # with tasks, these are normalised
    if earlier.tasks and table.trial.isna().all():  # each task had its own search
        table = earlier.trials.query("winner").dropna(subset="mean_reward")
    if table.empty:
        raise BadKey(("search", "start_from"), "that study has no setting with a score")
    table = table.assign(merit=earlier.history.scoring.merit(table.mean_reward))
    table = table.sort_values(["winner", "confirm_runs", "merit"], ascending=False)
    points = {}
    for arm in study.tuned_arms():
        space = Space(study.arms[arm].params)
        rows = table[table.arm == arm]
        best = (table if rows.empty else rows).head(MAX_POINTS).to_dict("records")
        points[arm] = [_asked(row) | _nearest(space, row) for row in best]
        if not study.arms[arm].suggest:
            points[arm] = [{name: point[name] for name in space.dimensions} for point in points[arm]]
    return points


def spent_tests(folder: str | None, visited: tuple[Path, ...] = ()) -> list[SpentTests]:
    """The test seeds of the study in a folder, and of all that it was started from."""
    if folder is None or Path(folder).resolve() in visited:
        return []
    try:
        earlier = load_analysis(folder)
    except InputError:  # `first_points` explains it, if it is the study that the file names
        return []
    study = as_found(earlier.study, earlier.folder)
    own = SpentTests(study.seed, first_unused_replicate(earlier.record), study.evaluation.episodes)
    # Formats 1 and 2 did not store their forerunners' seeds, so those are read from their folders.
    before = earlier.header.spent_tests or spent_tests(study.search.start_from, (*visited, Path(folder).resolve()))
    return [*before, own]


def spent_on_pretrained(study: Study) -> list[SpentTests]:
    """A pretrained model that lies in a study's folder was chosen on that study's test episodes."""
    spent = []
    for written in study.pretrained:
        path = find_model(written, study.module_paths)
        for folder in path.resolve().parents[:5] if path else ():
            if (folder / "study.db").is_file():
                spent += spent_tests(str(folder))
    return spent


def _asked(row: dict[Any, Any]) -> Params:
    """What a `suggest` function may ask for, by the old setting's names."""
    named = {name: value for name, value in row["params"].items() if isinstance(value, int | float | str)}
    searched = {name.removeprefix("params_"): value for name, value in row.items() if name.startswith("params_")}
    return named | {name: value for name, value in searched.items() if value == value}  # NaN is what it did not ask for


def _nearest(space: Space, row: dict[Any, Any]) -> Params:
    """The point of the new space that is closest to an old setting. What that lacks is set to the middle."""
    point = space.middle()
    for name, dimension in space.dimensions.items():
        value = value_at(row["params"], space.keys[name])
        if isinstance(dimension, Choices):
            point[name] = next((label for label, v in dimension.labelled().items() if v == value), point[name])
        elif (number := _number(row.get(f"params_{name}"), value)) is not None:
            point[name] = dimension.nearest(number)
    return point


def _number(*values: Any) -> float | None:
    return next((value for value in values if isinstance(value, int | float) and not math.isnan(value)), None)
