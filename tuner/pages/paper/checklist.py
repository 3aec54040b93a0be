"""methods.md: the report's methods, the checklist of Eimer et al. (2023, arXiv 2306.01324), and the captions."""

import json
from collections.abc import Callable, Iterator
from itertools import combinations

from tuner.analysis import Analysis
from tuner.pages import markdown
from tuner.pages.cautions import cautions
from tuner.pages.conclusion import called, conclusion
from tuner.pages.figures.chart import Chart
from tuner.pages.methods import budget_sentences, methods, proposer, space_rows
from tuner.pages.rows import comparison_rows
from tuner.pages.settings import winner_params
from tuner.pages.tasks import held_out_tasks
from tuner.records.phases import Phase
from tuner.tools.text import counted, duration, joined, printable

_TUNING = [phase for phase in Phase if phase.rules.tunes]
_UNTUNED = "Nothing was tuned."
_FOR_THE_AUTHORS = "For the authors to fill in."
_ENGINES = {"fast": "tuner's own", "sb3": "Stable-Baselines3"}


def methods_markdown(analysis: Analysis, figures: dict[str, Chart]) -> str:
    """`figures` has the charts by the names of their files."""
    parts = [f"# Methods: {markdown.plain(analysis.study.name)}"]
    for heading, text in methods(analysis).items():
        parts.append(_paragraph(f"{heading}.", text))

    parts += ["## Result", markdown.plain(conclusion(analysis)), markdown.table(comparison_rows(analysis))]
    parts += [_paragraph("Warning.", warning) for warning in cautions(analysis)]

    parts += ["## Checklist", "These are the items of Eimer et al. (2023, arXiv 2306.01324), in their order."]
    for number, (item, answer) in enumerate(_answers(analysis).items(), start=1):
        parts.append(_paragraph(f"{number}. {item}.", answer))
    for heading, rows in (
        ("Arms", _arm_rows(analysis)),
        ("Search space", space_rows(analysis.record)),
        ("Final settings", _setting_rows(analysis)),
        ("Seeds", _seed_rows(analysis)),
    ):
        if len(rows) > 1:
            parts += [f"## {heading}", markdown.table(rows)]

    if figures:
        parts.append("## Figures")
    parts += [_paragraph(f"{name}: {chart.title}.", chart.caption) for name, chart in figures.items()]
    return printable("\n\n".join(filter(None, parts))) + "\n"


def _paragraph(heading: str, text: str) -> str:
    return f"**{markdown.plain(heading)}** {markdown.plain(text)}"


def _answers(analysis: Analysis) -> dict[str, str]:
    study = analysis.record.study
    versions = ", ".join(f"{name} {version}" for name, version in analysis.header.versions.items())
    of_tuning = {
        "Tuning method": f"The package tuner, on Optuna, with {proposer(study)}.",
        "Search space": "It is in the table Search space, below.",
        "Same ranges for shared hyperparameters": _same_ranges(analysis),
        "Cost metric": _cost_metric(analysis),
        "Tuning budget": " ".join(budget_sentences(analysis)),
        "Same budget for all tuned methods": _same_budget(analysis),
        "Comparable hardware, if the budget is time": _time_budget(analysis),
        "All methods tuned alike": _tuned_alike(analysis),
        "Tuning seeds": _seed_count(analysis, is_test=False),
    }
    if not study.tuned_arms():
        of_tuning = dict.fromkeys(of_tuning, _UNTUNED)
    return {
        "Training and test settings": " ".join(_test_settings(analysis)),
        **of_tuning,
        "Test seeds": _seed_count(analysis, is_test=True),
        "All results on the test seeds": _on_test_seeds(analysis),
        "Final settings": "They are in the table Final settings, below.",
        "Link to the code": _FOR_THE_AUTHORS,
        "The code includes the tuning": "It does if it includes resolved.yaml, from the study's folder.",
        "Exact software environment": f"{_FOR_THE_AUTHORS} The study last ran with {versions}.",
        "Hardware and CPU time": _compute(analysis),
    }


def _test_settings(analysis: Analysis) -> Iterator[str]:
    apart = []
    if held_out := held_out_tasks(analysis):
        apart.append(f"Tuning never met {joined(held_out)}, on which the final settings were trained and tested.")
        if any(analysis.header.portfolios.values()):
            apart.append("However, it began with tuner's portfolio, which was chosen on well-known Gymnasium tasks.")
    if any(own.study.test.env for own in _by_task(analysis).values()):
        apart.append("The test was scored on a changed environment, as described above, and tuning was not.")
    if variants := list(analysis.record.study.test.variants):
        apart.append(f"Only the test's models were scored on the variants {joined(variants)}.")
    yield from apart or ["There is no separate test setting. Tuning and the test differ in their seeds."]


def _same_ranges(analysis: Analysis) -> str:
    spaces = [analysis.record.dimensions(arm) for arm in analysis.study.tuned_arms()]
    if len(spaces) < 2:
        return "Only one arm was tuned."
    differing = set()
    unshared = set()
    for ours, theirs in combinations(spaces, 2):
        differing |= {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]}
        unshared |= ours.keys() ^ theirs.keys()
    faults = []
    if differing:
        faults.append(f"The ranges of {joined(sorted(differing))} differ between arms.")
    if unshared:
        faults.append(f"Only some of the tuned arms searched {joined(sorted(unshared))}.")
    return " ".join(faults) or "Yes."


def _cost_metric(analysis: Analysis) -> str:
    study = analysis.record.study
    aim = "minimised" if study.scoring.direction == "minimize" else "maximised"
    text = f"Tuning {aim} a run's {study.score_name}, as defined above."
    if study.tasks and any(study.arms[arm].across == "shared" for arm in study.tuned_arms()):
        text += " A search for a shared setting put the tasks' scores on one scale first."
    return text


def _same_budget(analysis: Analysis) -> str:
    runs = analysis.runs[analysis.runs.phase.isin(_TUNING)]
    spent = {arm: int((runs.arm == arm).sum()) for arm in analysis.study.tuned_arms()}
    if len(spent) < 2:
        return "Only one arm was tuned."
    if len(set(spent.values())) == 1:
        return f"In runs, yes: each had {max(spent.values()):,}."
    counts = [f"{arm} had {counted(count, 'run')}" for arm, count in spent.items()]
    return f"No: {joined(counts)}."


def _time_budget(analysis: Analysis) -> str:
    limit = analysis.study.limits.time
    if not limit:
        return "The budget was in runs."
    return f"The arms shared one pool of workers, and a time limit of {duration(limit)}."


def _tuned_alike(analysis: Analysis) -> str:
    study = analysis.record.study
    tuned = study.tuned_arms()
    faults = []
    if untuned := study.untuned_arms():
        faults.append(f"nothing was tuned for {joined([called(arm) for arm in untuned])}")
    each = [arm for arm in tuned if study.arms[arm].across == "each"]
    if 0 < len(each) < len(tuned):
        faults.append(f"only {joined(each)} had a search for each task")
    header = analysis.header
    for by_arm, start in ((header.portfolios, "a portfolio"), (header.anchors, "the baseline's values")):
        helped = [arm for arm in tuned if by_arm.get(arm)]
        if 0 < len(helped) < len(tuned):
            faults.append(f"only {joined(helped)} began with {start}")
    answer = f"No: {'; '.join(faults)}." if faults else "Yes."
    if any(len({arm.engine for arm in own.arms.values()} - {None}) > 1 for own in _by_task(analysis).values()):
        answer += " The arms did not all train on the same engine, as the table Arms shows."
    return answer


def _seeds(analysis: Analysis, is_test: bool, task: str | None = None) -> list[int]:
    runs = analysis.runs
    is_wanted = runs.reported if is_test else runs.phase.isin(_TUNING)
    if task:
        is_wanted = is_wanted & (runs.task == task)
    return sorted(set(runs.seed[is_wanted]))


def _seed_count(analysis: Analysis, is_test: bool) -> str:
    seeds = counted(len(_seeds(analysis, is_test)), "training seed")
    return f"{seeds} in all, derived from the root seed {analysis.study.seed}. The table Seeds, below, lists them."


def _on_test_seeds(analysis: Analysis) -> str:
    text = "Yes, for the results table and the verdicts. Figures of the search show tuning runs."
    if any(scores.by_search for scores in analysis.scores.values()):
        text += " Among an arm's repeated searches, the final setting is the winner that tested best."
    return text


def _compute(analysis: Analysis) -> str:
    runs = analysis.runs
    parts = []
    for use, phases in (("tuning", _TUNING), ("testing", [Phase.TEST]), ("ablations", [Phase.ABLATION])):
        seconds = runs.seconds[runs.phase.isin(phases)]
        if len(seconds):
            parts.append(f"{duration(seconds.sum())} for {use}")
    return (
        f"The study was started on {analysis.header.hardware}. Its runs took {runs.seconds.sum() / 3600:.3g} CPU "
        f"hours: {joined(parts)}. That is the sum of their durations, with each run counted as one core."
    )


def _arm_rows(analysis: Analysis) -> list[list[str]]:
    def cells(own: Analysis, name: str) -> list[str]:
        arm = own.study.arms[name]
        engine = own.arms[name].engine or "-"
        return [arm.algorithm, "-" if arm.timesteps is None else f"{arm.timesteps:,}", _ENGINES.get(engine, engine)]

    return _rows_by_arm(analysis, ["algorithm", "timesteps", "engine"], cells)


def _setting_rows(analysis: Analysis) -> list[list[str]]:
    def cells(own: Analysis, name: str) -> list[str]:
        params = winner_params(own, name)
        return ["none was found" if params is None else json.dumps(params, ensure_ascii=False)]

    return _rows_by_arm(analysis, ["values"], cells)


def _rows_by_arm(
    analysis: Analysis, columns: list[str], cells: Callable[[Analysis, str], list[str]]
) -> list[list[str]]:
    """A table of each arm on each task. The tasks on which an arm's cells are the same share a row."""
    tasks_by_row: dict[tuple[str, ...], list[str]] = {}
    for arm in analysis.study.arms:
        for task, own in _by_task(analysis).items():
            tasks_by_row.setdefault((arm, *cells(own, arm)), []).append(task)
    if not analysis.tasks:
        return [["arm", *columns], *map(list, tasks_by_row)]
    rows = [[arm, ", ".join(tasks), *others] for (arm, *others), tasks in tasks_by_row.items()]
    return [["arm", "tasks", *columns], *rows]


def _by_task(analysis: Analysis) -> dict[str, Analysis]:
    return {task: analysis.on_task(task or None) for task in analysis.record.study.task_names()}


def _seed_rows(analysis: Analysis) -> list[list[str]]:
    rows = [["task", "used for", "training seeds"]]
    for task in analysis.record.study.task_names():
        for use in ("tuning", "test"):
            if seeds := _seeds(analysis, use == "test", task):
                rows.append([task, use, ", ".join(map(str, seeds))])
    return rows if analysis.tasks else [row[1:] for row in rows]
