"""The arithmetic of the confirmation race, which is successive halving."""

import math

from tuner.spec.model import Search

RACE_SHARE = 0.25  # of search.runs


def race_budget(search: Search) -> int:
    """The runs that are kept back for the race."""
    if search.finalists == 0 or (search.finalists is None and search.runs < 8):
        return 0
    runs = max(round(RACE_SHARE * search.runs), search.finalists or 4)
    return min(runs, search.runs - (search.seeds_per_trial or 1))


def field_size(search: Search, runs: int) -> int:
    """How many finalists start a race of `runs`."""
    return min(runs, search.finalists or max(2, round(1.8 * math.sqrt(runs))))


def share_out(runs: int, field: int) -> list[int]:
    """The runs of each finalist in the next round, of the `runs` that are left for all rounds."""
    rounds = max(1, math.ceil(math.log2(field)))
    each = max(1, runs // rounds // field)
    if rounds > 1 and runs - each * field >= math.ceil(field / 2):
        return [each] * field
    return [runs // field + (place < runs % field) for place in range(field)]
