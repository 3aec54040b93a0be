"""The test phase: which settings are tested, on which replicates."""

from tuner.records import Look, Trial, Winner


def next_look(looks: list[Look], winners: dict[str, list[Winner | None]], seeds: int) -> Look:
    """The last look if nothing has changed. Otherwise a new one, which keeps its replicates if it can.

    Once test scores have been seen, a new winner must not meet those seeds. Comparisons are paired, so then
    every arm moves on to unused ones.
    """
    unused = max((replicate + 1 for look in looks for row in look.replicates for replicate in row), default=0)
    kept = looks[-1].replicates if looks and not _winner_changed(looks[-1], winners) else []
    replicates = []
    for repeat in range(len(next(iter(winners.values())))):
        row = kept[repeat] if repeat < len(kept) else []
        replicates.append([*row, *range(unused, unused + seeds - len(row))])
        unused += seeds - len(row)
    return Look(winners, replicates)


def _winner_changed(last: Look, winners: dict[str, list[Winner | None]]) -> bool:
    pairs = (pair for arm, old in last.winners.items() for pair in zip(old, winners[arm], strict=False))
    return any((old and old.trial) != (new and new.trial) for old, new in pairs)


def missing_trials(look: Look, tests: list[Trial], searches: dict[tuple[str, int], list[Trial]]) -> list[Trial]:
    """New trials for the runs of `look` that no earlier test trial has."""
    trials: list[Trial] = []
    for arm, winners in look.winners.items():
        for repeat, winner in enumerate(winners):
            have = {replicate for trial in tests if trial.arm == arm for replicate in trial.replicates}
            replicates = [replicate for replicate in look.replicates[repeat] if replicate not in have]
            if winner and replicates:
                point = {} if winner.trial is None else searches[arm, repeat][winner.trial].point
                number = len(tests) + len(trials)
                trials.append(Trial(arm, repeat, number, "test", winner.trial, point, winner.params, replicates))
    return trials
