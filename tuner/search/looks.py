"""The test phase: which settings are tested, on which replicates. Each test phase is one look at test scores."""

import math
from itertools import product

from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.plans import Look, Winner
from tuner.records.runs import SearchKey, Trial

Winners = dict[str, list[Winner | None]]  # by arm and repeat


def next_look(history: History, winners: Winners) -> Look:
    """The next look keeps the replicates of the last one if it can, and adds those that `test.seeds` asks for.

    Once test scores have been seen, a new winner must not meet those seeds. Comparisons are paired, so then
    every arm moves on to unused ones.
    """
    looks = history.header.looks
    study = history.study
    unused = first_unused_replicate(history)
    kept = looks[-1].replicates if looks and not _winner_changed(looks[-1], winners) else []
    replicates = []
    for repeat in range(study.search.repeats):
        row = kept[repeat] if repeat < len(kept) else []
        lacking = study.test.seeds - len(row)
        replicates.append([*row, *range(unused, unused + lacking)])
        unused += lacking
    removed = {}  # arms that still count, since their scores on these seeds have been seen
    if kept:
        removed = {arm: row for arm, row in looks[-1].winners.items() if arm not in winners}
    return Look(winners | removed, replicates)


def first_unused_replicate(history: History) -> int:
    """The first test replicate whose seeds neither this study has used, nor any that it was started from."""
    header = history.header
    study = history.study
    ends = [replicate + 1 for look in header.looks for row in look.replicates for replicate in row]
    for spent in header.spent_tests:
        if spent.seed == study.seed:  # the episodes' seeds are numbered on from one replicate to the next
            ends += [spent.replicates, math.ceil(spent.replicates * spent.episodes / study.evaluation.episodes)]
    return max(ends, default=0)


def tested_winner(history: History, key: SearchKey) -> Winner | None:
    """The winner of a search in the last look."""
    winner = history.winner(key.arm, key.repeat)
    own = winner.on(key.task) if winner else None
    return own if own and own.task == key.task else None


def standing_winner(history: History, key: SearchKey) -> Winner | None:
    """The winner of the last look, if its search has not gone on since. A later method might choose another."""
    winner = tested_winner(history, key)
    return winner if winner and winner.trials == len(history.searches[key]) else None


def standing_by_task(history: History, arm: str, repeat: int, found: dict[str, Winner]) -> dict[str, Winner]:
    """Each task's winner in the last look, if all of those are among the winners that its searches have `found` now.

    So a new task gives no held-out one another setting, which would move the whole test to new seeds.
    """
    winner = history.winner(arm, repeat)
    tested = winner.by_task if winner else {}
    if all(own.task in found and _holds(own, found[own.task]) for own in tested.values()):
        return {task: found[own.task] for task, own in tested.items()}
    return {}


def _winner_changed(last: Look, winners: Winners) -> bool:
    for arm, tested in last.winners.items():
        for old, new in zip(tested, winners.get(arm, []), strict=False):
            if old and not (new and _holds(old, new)):
                return True
    return False


def _holds(old: Winner, new: Winner) -> bool:
    """Whether each setting that was tested is still the winner. A new task may have brought one more."""
    if old.by_task:
        return all(task in new.by_task and _holds(own, new.by_task[task]) for task, own in old.by_task.items())
    return (old.setting, old.task) == (new.setting, new.task)


def missing_trials(history: History, look: Look) -> list[Trial]:
    """New trials for the runs of `look` that no earlier test trial has."""
    trials: list[Trial] = []
    for arm, task in product(history.study.arms, history.study.task_names()):
        earlier = [trial for trial in history.test_trials(arm) if trial.task == task]
        have = {replicate for trial in earlier for replicate in trial.replicates}
        for repeat, of_arm in enumerate(look.winners[arm]):
            winner = of_arm and of_arm.on(task)
            replicates = [replicate for replicate in look.replicates[repeat] if replicate not in have]
            if winner and replicates:
                number = len(history.tests) + len(trials)
                trials.append(_test_trial(history, SearchKey(arm, repeat, task), number, winner, replicates))
    return trials


def _test_trial(history: History, place: SearchKey, number: int, winner: Winner, replicates: list[int]) -> Trial:
    arm, repeat, task = place
    on_task = history.header.on_task(arm, winner.params, task)
    trial = Trial(arm, repeat, number, Phase.TEST, winner.setting, point={}, replicates=replicates, **on_task)
    if winner.setting is not None:
        first = history.search(arm, repeat, winner.task)[winner.setting]
        trial.point = first.point
        trial.distributions = first.distributions
    return trial
