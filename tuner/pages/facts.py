"""What happened in a study, where a sentence or a caption depends on it."""

import json

from tuner.analysis import Analysis
from tuner.analysis.comparisons import Comparison
from tuner.history import History
from tuner.records.runs import Run, SearchKey
from tuner.records.scoring import Scoring
from tuner.search.looks import tested_winner
from tuner.study_file.model import Study
from tuner.tools.text import figure, joined

_OBSTACLES = {
    "luck": "may be luck",
    "too few": "too few seeds",
    "lost runs": "the better scorer loses more runs",
    "ignored seed": "the same score on every seed",
}


def has_earlier_test(analysis: Analysis) -> bool:
    """Whether the stored test is from before the study grew, so that the next one may have other winners or seeds."""
    history = analysis.whole.record
    study = history.study
    if history.header.finished or not history.header.looks:
        return False
    look = history.header.looks[-1]
    has_more_seeds = len(look.replicates) < study.search.repeats or len(look.replicates[0]) < study.test.seeds
    has_new_arm = not study.arms.keys() <= look.winners.keys()
    return has_more_seeds or has_new_arm or any(_has_gone_on(history, key) for key in history.searches)


def _has_gone_on(history: History, key: SearchKey) -> bool:
    trials = history.searches[key]
    winner = tested_winner(history, key)
    if winner is None:
        return not all(trial.done for trial in trials)
    return winner.trials < len(trials)


def name_of_test(analysis: Analysis) -> str:
    """What to call a test that is not the present result. It is empty for one that is."""
    if analysis.header.finished:
        return ""
    return "the earlier test" if has_earlier_test(analysis) else "the test so far"


def has_repeats(analysis: Analysis) -> bool:
    """Whether some arm was tested with several winners."""
    return any(scores.by_search for scores in analysis.scores.values())


def how_the_test_differs(study: Study) -> str:
    """What keeps the test's scores from being compared with the search's. It is empty if nothing does."""
    if study.test.env:
        return "on another environment"
    if study.test.engine != "same":
        return "in SB3's engine"
    return ""


def trial_name(study: Study, setting: int) -> str:
    """A recheck's settings go by their numbers in the old study."""
    if study.recheck:
        return f"old trial {study.recheck.entrants[setting].number}"
    return f"trial {setting}"


def reason_of(comparison: Comparison) -> str:
    """Why a comparison has no verdict, or has one that its interval does not show."""
    if comparison.obstacle is None:
        low, high = comparison.interval or (0, 0)
        return "by lost runs" if low <= 0 <= high else ""
    if comparison.obstacle == "too few" and comparison.more_repeats:
        return "too few repeats"
    if comparison.obstacle == "luck" and comparison.lead == 0:
        return "a tie"
    return _OBSTACLES[comparison.obstacle]


def lost_of(runs: list[Run]) -> str:
    """How many of the runs were lost, or nothing if none was."""
    lost = sum(run.is_lost for run in runs)
    return f"{lost:,} of {len(runs):,} lost" if lost else ""


def cost_of_lost_runs(scoring: Scoring) -> str:
    if scoring.counts_losses:
        return "A run is lost if it crashes or diverges. The means leave it out, and it counts against its arm."
    return f"A run is lost if it crashes or diverges. The means count it as {figure(scoring.failure_reward)}."


def variants_in_words(study: Study) -> str:
    changes = [f"{name} has {json.dumps(kwargs, ensure_ascii=False)}" for name, kwargs in study.test.variants.items()]
    return f"A variant is the test's environment with other arguments: {joined(changes)}."
