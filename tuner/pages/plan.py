"""What `tuner check` says of a study's plan: which runs go where, how long they take, and what the test can prove."""

from tuner.analysis import stats
from tuner.analysis.comparisons import shares_of
from tuner.study_file.model import BASELINE, Study
from tuner.tools.text import counted


def runs_of_arm(study: Study, arm: str, search_runs: int, race_runs: int, test_seeds: int) -> str:
    test = counted(study.search.repeats * test_seeds * len(study.task_names()), "test run")
    searches = sum(key.arm == arm for key in study.searches())
    if not searches:
        return test
    race = f" ({searches * race_runs:,} of them in a race)" if race_runs else ""
    return f"{counted(searches * search_runs, 'tuning run')}{race} and {test}"


def engines_of_arm(by_task: dict[str, str]) -> str:
    engines = list(dict.fromkeys(by_task.values()))
    if len(engines) == 1:
        return f"Engine: {engines[0]}."
    return " ".join(f"Engine on {task}: {engine}." for task, engine in by_task.items())


def what_the_test_proves(study: Study, test_seeds: int) -> str | None:
    """None if the study compares nothing."""
    if len(study.arms) < 2:
        return None
    has_baseline = BASELINE in study.arms
    has_repeats = study.search.repeats > 1 and bool(study.searches())
    shares = shares_of(len(study.arms) - has_baseline, has_baseline, has_repeats)
    alpha = stats.alpha_of_look(1) * (shares.against_baseline if has_baseline else shares.of_leader)
    count = study.search.repeats if has_repeats else study.search.repeats * test_seeds
    unit = "repeat" if has_repeats else "test seed"
    if count < stats.least_units(alpha):
        needed = counted(stats.least_units(alpha), unit)
        return f"With {counted(count, unit)} it can recommend, but prove nothing. A verdict takes {needed}."
    spread = "the winners' test means" if has_repeats else "a run's score"
    if study.tasks and not has_repeats:
        spread = "one seed's mean over the tasks"
    return (
        f"With {counted(count, unit)}, it proves a gain of {stats.provable_gain(count, alpha):.1f} standard deviations "
        f"of {spread} about 3 times in 4. A smaller gain is still recommended, without proof."
    )
