"""How an unfinished study stands, in words."""

from tuner.analysis.leaders import leader
from tuner.analysis.views import aggregate_view
from tuner.history import History
from tuner.pages.facts import trial_name
from tuner.records.live import RunningRun, Status
from tuner.records.phases import Phase
from tuner.tools.text import counted, duration, figure

MOST_LINES = 8  # for the runs in flight
LEAST_SECONDS = 2  # that a run has taken before it gets a line, so that quick runs do not flicker


def status_line(status: Status) -> str:
    if status.stage == "done":
        tuning = f"{counted(status.tuned, 'tuning run')} and " if status.tuned else ""
        return f"done: {tuning}{counted(status.tested, 'test run')}"
    line = progress(status)
    if status.stage in ("search", "race"):
        line += f", then {counted(status.to_test, 'test run')}"
    if (seconds := seconds_left(status)) is not None:
        line += f", about {duration(seconds)} left"
    return line


def progress(status: Status) -> str:
    if status.stage == "agent":
        return "choice of the agent"
    if status.stage == "ablation":
        return f"ablation: {status.tested:,} of {counted(status.to_test, 'run')} planned so far"
    if status.stage == "test":
        return f"test: {status.tested:,} of {counted(status.to_test, 'test run')}"
    total = "" if status.to_tune is None else f" of {status.to_tune:,}"
    return f"{status.stage}: {status.tuned:,}{total} tuning runs"


def seconds_left(status: Status) -> float | None:
    """Nobody can say how long a study will take while one of its runs stands still."""
    return None if any(run.stands_still for run in status.running) else status.seconds_left


def running_lines(runs: list[RunningRun]) -> list[str]:
    """One line for each run in flight. Those that stand still come first."""
    long_runs = [run for run in runs if run.seconds >= LEAST_SECONDS]
    long_runs.sort(key=lambda run: not run.stands_still)
    lines = [f"{_name(run)}: {_state(run)}" for run in long_runs[:MOST_LINES]]
    if len(long_runs) > MOST_LINES:
        lines.append(f"and {counted(len(long_runs) - MOST_LINES, 'more run')}")
    return lines


def _name(run: RunningRun) -> str:
    arm = f"{run.arm} on {run.task}" if run.task else run.arm
    if Phase(run.phase).rules.tunes:
        return f"{arm}, trial {run.number}"
    if run.phase in (Phase.TEST, Phase.ABLATION):
        return f"{arm}, {run.phase} seed {run.seed}"
    return f"a model of {arm}"


def _state(run: RunningRun) -> str:
    parts = []
    if run.steps is not None:
        parts.append(f"{run.steps:,} of {run.timesteps:,} steps")
    if run.training_return is not None:
        parts.append(f"training return {figure(run.training_return)}")
    if run.is_scoring:
        parts.append("being scored")
    if run.stands_still:
        parts.append(f"has stood still for {duration(run.still_seconds)}")
    return ", ".join(parts) or f"running for {duration(run.seconds)}"


def standing(history: History, arm: str, repeat: int | None = None) -> str:
    """One sentence on an arm's leader. `history` may be that of all tasks, or a view."""
    if history.study.tasks:
        if history.study.arms[arm].across == "each" and arm in history.study.tuned_arms():
            return f"{arm}: each task has a search of its own."
        history = aggregate_view(history)
    is_searching = any(not trial.done for trials in history.searches.values() for trial in trials)
    if any(not trial.closed for trial in history.test_trials()) and not is_searching:
        has_one_winner = repeat is not None or history.study.search.repeats == 1
        winner = history.winner(arm, repeat or 0) if has_one_winner else None
        won = f"{trial_name(history.study, winner.setting)} won, and " if winner and winner.setting is not None else ""
        return f"{arm}: {won}{counted(len(history.reported_runs(arm)), 'test run is', 'test runs are')} done."
    if arm not in history.study.tuned_arms():
        return f"{arm}: waits for the test."
    if (best := leader(history, arm, repeat)) is None:
        return f"{arm}: no run has a score yet."
    search = f" of repeat {best.repeat}" if history.study.search.repeats > 1 else ""
    score = f"{'race' if best.phase == Phase.RACE else 'search'} score of {figure(best.score)}"
    trial = trial_name(history.study, best.setting)
    return f"{arm}: the leader is {trial}{search}, with a {score} from {counted(best.runs, 'run')}."
