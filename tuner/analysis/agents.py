"""The agent that a study hands over, and its score on episodes that nothing was chosen on."""

from dataclasses import dataclass
from pathlib import Path

from tuner.analysis import metrics
from tuner.analysis.metrics import MetricSummary
from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.runs import ONLY_TASK, Run, Trial, runs_of


@dataclass(frozen=True)
class AgentSummary:
    trial: Trial  # that trained it
    run: Run
    model: Path  # its folder
    candidates: int
    episode_seeds: list[int]  # of those that score it
    is_fresh: bool  # False if every instance meets the same data, on which it was also chosen
    mean_reward: float | None  # None if it crashed or gave NaN in any
    interval: tuple[float, float] | None
    metrics: dict[str, MetricSummary]
    cause: str | None  # of that


def summarise_agent(history: History, out: Path) -> AgentSummary | None:
    """It is None for a study that is unfinished, has no models, or was finished by a release that chose no agent."""
    scored = history.trials_of(Phase.AGENT)
    if not (history.header.finished and scored):
        return None
    trial, run = history.origin_of(scored[0])
    played = scored[0].finished_runs()
    lost = next((part for part in played if part.is_lost), None)
    score = MetricSummary(None, None)
    recorded = {}
    if not lost:
        earlier = _earlier_runs(history, scored[0])
        score = metrics.of_agent(_returns(played), _returns(earlier))
        for name in played[0].metrics:
            if all(name in part.metrics for part in played):
                recorded[name] = metrics.of_agent(_recorded(played, name), _recorded(earlier, name))
    return AgentSummary(
        trial=trial,
        run=run,
        model=history.header.model_folder(out, trial, run.seed),
        candidates=max(sum(raced.round == 0 for raced in history.trials_of(Phase.CHOICE)), 1),
        episode_seeds=[seed for part in played for seed in part.episode_seeds],
        is_fresh=not history.header.handlings[ONLY_TASK].moves_on or history.study.test.env is not None,
        mean_reward=score.mean,
        interval=score.interval,
        metrics=recorded,
        cause=lost.short_cause if lost else None,
    )


def _earlier_runs(history: History, scored: Trial) -> list[Run]:
    """The other runs in which the agent played on the test environment: its own, and those of the choice."""
    trial, run = history.origin_of(scored)
    has_one_env = history.study.test.env is None
    runs = []
    if (has_one_env or trial.phase.rules.on_test_env) and history.study.evaluation.at != "mean":
        runs.append(run)
    if has_one_env:
        raced = history.trials_of(Phase.CHOICE)
        runs += runs_of(own for own in raced if (own.search_key, own.origin) == (scored.search_key, scored.origin))
    return runs


def _returns(runs: list[Run]) -> list[float]:
    return [value for run in runs for value in run.returns]


def _recorded(runs: list[Run], name: str) -> list[float]:
    return [value for run in runs for value in run.metrics.get(name, [])]
