"""A study of several tasks, seen as studies of one: each task by itself, and all of them on one scale.

Whatever is known about a study of one task then holds for these. The views share their runs with the record, and
are never saved.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Literal

from numpy.typing import ArrayLike, NDArray

from tuner.history import History
from tuner.records.phases import LATER_PHASES, Phase
from tuner.records.plans import Look, Winner
from tuner.records.runs import ALL_TASKS, ONLY_TASK, Run, SearchKey, Trial, runs_of
from tuner.records.scales import by_reference, within_range
from tuner.study_file.model import Study

Normalise = Callable[[ArrayLike], NDArray]


@dataclass(frozen=True)
class JoinedRun(Run):
    """The runs of one test seed on several tasks. Its score is the mean of theirs."""

    by_task: list[float] = field(default_factory=list)
    lost_parts: int = 0  # those of them that were lost, and count as failure_reward


def task_view(history: History, task: str) -> History:
    """One task in its own units. The trials of the others stay as empty places, so that all numbers hold."""
    header = history.header
    if not header.study.tasks:
        return history
    study = header.study.for_task(task)
    arms = {name: arm.model_copy(update={"across": "shared"}) for name, arm in study.arms.items()}

    def winner_here(arm: str, winner: Winner | None) -> Winner | None:
        own = winner and winner.on(task)
        return own and replace(own, params=header.resolved(arm, own.params, task))

    changes = {
        "study": study.model_copy(update={"arms": arms}),
        "handlings": dict.fromkeys((ONLY_TASK, task), header.handlings[task]),
        "notices": [],
        "budgets": [],
        "ablations": {},
        "looks": [_with_winners(look, winner_here) for look in header.looks],
    }
    trials = []
    for key in history.searches:
        if key.task in (ALL_TASKS, _source_task(history, key, task)):
            trials += history.searches[key]
    trials += history.tests
    later = [trial for phase in LATER_PHASES for trial in history.trials_of(phase)]
    seen = [_seen_from(history, trial, task) for trial in trials]
    seen += [replace(trial, is_for_one_task=False) for trial in later if trial.task == task]
    return History(header.model_copy(update=changes), seen)


def _source_task(history: History, key: SearchKey, task: str) -> str:
    """The task whose search found the setting of this one. That is another only if this one is held out."""
    winner = history.winner(key.arm, key.repeat)
    own = winner and winner.on(task)
    return own.task if own else task


def _seen_from(history: History, trial: Trial, task: str) -> Trial:
    if trial.task == task:
        return replace(trial, is_for_one_task=False)
    params = history.header.resolved(trial.arm, trial.setting_params, task)
    return replace(trial, task=task, params=params, is_for_one_task=False, replicates=[], runs={}, dropped=True)


def _with_winners(look: Look, change: Callable[[str, Winner | None], Winner | None]) -> Look:
    return Look({arm: [change(arm, winner) for winner in row] for arm, row in look.winners.items()}, look.replicates)


def references(history: History) -> dict[str, list[float]]:
    """The scores by which each task without a score_range is normalised. Those that are stored stay as they are.

    They are of all runs on the task so far. Those of the searches count only if they were scored as the test is.
    """
    found = {}
    for name, task in history.study.tasks.items():
        is_scored_alike = history.study.for_task(name).test.env is None
        trials = [trial for trial in history.trials() if trial.task == name]
        runs = runs_of(trial for trial in trials if is_scored_alike or trial.phase == Phase.TEST)
        scores = sorted(run.score for run in runs if run.score is not None)
        if scores and not task.score_range:
            found[name] = scores
    return found | history.header.references


def direction_of_aggregate(study: Study) -> Literal["maximize", "minimize"]:
    """Higher is better, unless the ranges count the better end as 0."""
    ranges = [task.score_range for task in study.tasks.values() if task.score_range]
    if ranges and study.scoring.merit(ranges[0][1] - ranges[0][0]) < 0:
        return "minimize"
    return "maximize"


def normalisers(history: History) -> dict[str, Normalise]:
    """For each task that has any score, the function that puts its scores on the common scale."""
    study = history.study
    is_turned = direction_of_aggregate(study) != study.scoring.direction

    def share(scores: ArrayLike, reference: list[float]) -> NDArray:
        below = by_reference(scores, reference)
        return 1 - below if is_turned else below

    found: dict[str, Normalise] = {name: partial(share, reference=own) for name, own in references(history).items()}
    for name, task in study.tasks.items():
        if task.score_range:
            found[name] = partial(within_range, score_range=task.score_range)
    return found


def aggregate_view(history: History, tasks: list[str] | None = None) -> History:
    """All tasks, or some, on one scale. The runs of a test seed on all of them count as one run, with their mean.

    Each such run has one of every task, so an interval over them is stratified by task. It is lost if any of them is.
    """
    header = history.header
    study = header.study
    if not study.tasks:
        return history
    tasks = tasks or list(study.tasks)
    normalise = normalisers(history)

    def normalised(trial: Trial) -> Trial:
        runs = {replicate: _on_scale(run, study, normalise.get(trial.task)) for replicate, run in trial.runs.items()}
        return replace(trial, task=ONLY_TASK, params=trial.setting_params, runs=runs)

    searches = {key: list(map(normalised, trials)) for key, trials in history.searches.items() if not key.task}
    tests = _joined_tests(history, tasks, normalise)
    evaluation = {"direction": direction_of_aggregate(study), "failure_reward": None, "episodes": 1, "env": None}
    changes = {
        "tasks": {},
        "arms": {name: arm.model_copy(update={"across": "shared"}) for name, arm in study.arms.items()},
        "evaluation": study.evaluation.model_copy(update=evaluation | {"metric": "normalised score", "at": "last"}),
        "test": study.test.model_copy(update={"variants": {}}),
    }
    looks = [_with_scores(look, searches) for look in header.looks]
    view = header.model_copy(update={"study": study.model_copy(update=changes), "looks": looks, "budgets": []})
    return History(view, [*(trial for trials in searches.values() for trial in trials), *tests])


def _on_scale(run: Run, study: Study, normalise: Normalise | None) -> Run:
    """A run with its normalised score as its one return. A task that has no score at all has no `normalise`."""
    score = study.scoring.score(run)
    if score is None or normalise is None:
        return Run(run.seed, [0], run.state if run.is_lost else "failed", cause=run.cause, seconds=run.seconds)
    state = "complete" if run.is_lost else run.state
    return Run(run.seed, [0], state, [float(normalise(score))], seconds=run.seconds, engine=run.engine)


def _joined_tests(history: History, tasks: list[str], normalise: dict[str, Normalise]) -> list[Trial]:
    """One trial for each of the first task's, with a run for each replicate that has ended on all tasks.

    A repeat in which one task's own search found nothing has no trial, as in a study of one task.
    """
    tests = [trial for trial in history.tests if not trial.dropped]
    trial_of = {(trial.arm, replicate, trial.task): trial for trial in tests for replicate in trial.replicates}
    joined: list[Trial] = []
    for trial in tests:
        is_on_all_tasks = all((trial.arm, trial.replicates[0], task) in trial_of for task in tasks)
        if trial.task != tasks[0] or not is_on_all_tasks:
            continue
        runs = {}
        for replicate in trial.replicates:
            parts = [trial_of.get((trial.arm, replicate, task)) for task in tasks]
            ended = {part.task: part.runs[replicate] for part in parts if part and replicate in part.runs}
            if len(ended) == len(tasks):
                runs[replicate] = joined_run(replicate, ended, history.study, normalise)
        joined.append(replace(trial, number=len(joined), task=ONLY_TASK, params=trial.setting_params, runs=runs))
    return joined


def joined_run(replicate: int, by_task: dict[str, Run], study: Study, normalise: dict[str, Normalise]) -> Run:
    """One replicate's runs on several tasks, as one run with the mean of their normalised scores."""
    parts = [_on_scale(run, study, normalise.get(task)) for task, run in by_task.items()]
    seconds = sum(run.seconds for run in parts)
    if lost := next((run for run in parts if run.is_lost), None):
        return Run(replicate, [0], lost.state, cause=lost.cause, seconds=seconds)
    scores = [run.returns[0] for run in parts]
    return JoinedRun(
        replicate,
        [0],
        returns=[fmean(scores)],
        seconds=seconds,
        engine=parts[0].engine,
        by_task=scores,
        lost_parts=sum(run.is_lost for run in by_task.values()),
    )


def _with_scores(look: Look, searches: dict[SearchKey, list[Trial]]) -> Look:
    """Give each shared setting the normalised score of the runs that it was chosen on."""
    winners = {}
    for arm, row in look.winners.items():
        winners[arm] = [_with_score(winner, searches.get(SearchKey(arm, k), [])) for k, winner in enumerate(row)]
    return Look(winners, look.replicates)


def _with_score(winner: Winner | None, trials: list[Trial]) -> Winner | None:
    if winner is None or winner.setting is None:
        return winner
    own = [trial for trial in trials[: winner.trials] if trial.setting == winner.setting]
    raced = [trial for trial in own if trial.phase == Phase.RACE]
    scores = [run.score for run in runs_of(raced or own) if run.score is not None]
    return replace(winner, score=fmean(scores) if scores else None)
