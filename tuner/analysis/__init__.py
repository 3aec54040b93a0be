"""What a study found, as numbers, from its history alone. Nothing here runs the user's code or imports torch."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from tuner.analysis import tables
from tuner.analysis.ablation import Findings, findings_of
from tuner.analysis.agents import AgentSummary, summarise_agent
from tuner.analysis.arms import ArmSummary, summarise_arm
from tuner.analysis.choice import ranked
from tuner.analysis.comparisons import Comparison, compare_arms, compare_winner
from tuner.analysis.importance import Importance, importances
from tuner.analysis.scores import Scores, pays_to_fail, scores_of
from tuner.analysis.views import aggregate_view, task_view
from tuner.errors import InputError, suggest
from tuner.history import History
from tuner.records.live import Status
from tuner.study_file.model import BASELINE


class Analysis:
    """The numbers of a study, each worked out when it is first asked for. docs/api.md lists keys and columns."""

    def __init__(
        self,
        history: History,
        folder: Path,
        *,
        is_tested: bool = False,
        is_running: bool = False,
        status: Status | None = None,
    ) -> None:
        """The stages after the test set `is_tested`, to get its verdicts. `status` is that of a study that runs."""
        self._is_tested = is_tested or history.header.finished
        self.whole = self  # the whole study, of which a `TaskAnalysis` is a part
        self.record = history
        self.history = aggregate_view(history)  # the same, unless there are several tasks
        self.folder = folder
        self.is_running = is_running
        self.status = status
        self.header = self.history.header
        self.study = self.history.study

    @cached_property
    def tasks(self) -> dict[str, "TaskAnalysis"]:
        """Each task in its own units. There are none for a study that has `env`."""
        return {name: TaskAnalysis(self, name) for name in self.record.study.tasks}

    @property
    def parts(self) -> dict[str, "Analysis"]:
        """Each task in its own units. A study that has `env` is its only part, under an empty name."""
        return dict(self.tasks) if self.tasks else {"": self}

    @cached_property
    def held_out(self) -> dict[str, Scores]:
        """Each arm's normalised scores on the tasks that no search has met, if there are any."""
        names = [name for name, task in self.record.study.tasks.items() if task.held_out]
        if not names:
            return {}
        view = aggregate_view(self.record, names)
        return {arm: scores_of(view, arm) for arm in self.study.arms}

    def on_task(self, name: str | None) -> "Analysis":
        """The analysis of the task that a user has named. A study that has `env` takes no name."""
        if name is None and len(self.tasks) <= 1:
            return next(iter(self.tasks.values()), self)
        if not self.tasks:
            raise InputError(f"the study has no tasks, so it has none called '{name}'")
        if name is None:
            raise InputError(f"the study has several tasks, so name one. Choose from: {', '.join(self.tasks)}")
        if name not in self.tasks:
            raise InputError(f"the study has no task '{name}'. {suggest(name, self.tasks)}")
        return self.tasks[name]

    def repeat_of(self, arm: str) -> int | None:
        """The repeat whose winner an arm hands over."""
        return self.arms[arm].repeat

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The test scores of each arm, and of the baseline."""
        return {name: scores_of(self.history, name) for name in self.study.arms}

    @cached_property
    def arms(self) -> dict[str, ArmSummary]:
        """The summary of each arm, and of the baseline."""
        return {name: summarise_arm(self.history, name, self.record) for name in self.study.arms}

    @cached_property
    def agent(self) -> AgentSummary | None:
        return summarise_agent(self.history, self.folder)

    @cached_property
    def pays_to_fail(self) -> bool:
        return pays_to_fail(self.record)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The verdict on each pair of arms, once the study has finished."""
        if not self._is_tested or self.pays_to_fail:  # a peek would be a look that nobody counted
            return []
        return compare_arms(self.history)

    @cached_property
    def ranking(self) -> list[str]:
        """The arms and the baseline that have a test mean, from the one that is expected to do best."""
        measured = [name for name, scores in self.scores.items() if scores.is_measured]
        measured.sort(key=lambda name: name != BASELINE)  # the baseline comes first, so that it wins a tie
        return ranked({name: self.scores[name].merits() for name in measured})

    @cached_property
    def recommended(self) -> str | None:
        """The arm to use, which may be the baseline."""
        if not self._is_tested or self.pays_to_fail or not self.ranking:
            return None
        # Lost runs can leave three arms each ahead of the next. Then one that is proven worse must not be the answer.
        unbeaten = (arm for arm in self.ranking if not self._is_beaten(arm))
        leader = next(unbeaten, self.ranking[0])
        for arm in self.ranking:
            if arm != leader and self._hands_over_better(arm, leader):
                leader = arm
        return leader

    def _is_beaten(self, arm: str) -> bool:
        return any(comparison.verdict == "worse" for comparison in self.against_rivals(arm))

    def _hands_over_better(self, arm: str, leader: str) -> bool:
        """Whether the setting that an arm hands over beats the leader's.

        With repeated searches, that one setting may be unlike the arm as a whole.
        """
        if comparison := self.winner_against(arm, leader):
            return comparison.verdict == "better"
        if comparison := self.winner_against(leader, arm):
            return comparison.lead < 0
        if not (self.scores[arm].by_search and self.scores[leader].by_search):
            return False
        ours = self._interval_of_chosen(arm)
        theirs = self._interval_of_chosen(leader)
        if ours is None or theirs is None:
            return False
        merit = self.study.scoring.merit
        return min(map(merit, ours)) > max(map(merit, theirs))

    def _interval_of_chosen(self, arm: str) -> tuple[float, float] | None:
        summary = self.arms[arm]
        return summary.winners[summary.chosen_repeat].interval

    def winner_against(self, arm: str, rival: str) -> Comparison | None:
        """Compares the setting that an arm with repeated searches hands over with a rival that has one setting."""
        if not self.scores[arm].by_search or self.scores[rival].by_search or not self.comparison(arm, rival):
            return None
        return compare_winner(self.history, arm, self.arms[arm].chosen_repeat, rival)

    def settings_against_rivals(self, arm: str) -> list[Comparison]:
        """As `against_rivals`, but between the settings that are handed over, wherever those met the same seeds."""
        comparisons = []
        for between_arms in self.against_rivals(arm):
            rival = between_arms.b
            ours = self.winner_against(arm, rival)
            theirs = self.winner_against(rival, arm) if self.scores[rival].is_measured else None
            if ours:
                comparisons.append(ours)
            elif theirs:
                comparisons.append(theirs.flipped())
            else:
                comparisons.append(between_arms)
        return comparisons

    @cached_property
    def ablations(self) -> dict[str, Findings]:
        """What `tuner ablate` has found, for each arm whose winner is still the one that it was about."""
        if not self.header.finished:
            return {}
        arms = [arm for arm in self.study.arms if arm in self.header.ablations]
        by_arm = {arm: findings_of(self.record, arm, self.repeat_of(arm)) for arm in arms}
        return {arm: findings for arm, findings in by_arm.items() if findings}

    @property
    def is_ablated(self) -> bool:
        return bool(self.ablations)

    @cached_property
    def importances(self) -> dict[str, dict[str, Importance]]:
        """How much each parameter matters, by arm and parameter, where the data can tell and no ablation has."""
        if not self.header.finished or self.study.recheck or self.is_ablated:
            return {}
        by_arm = {arm: importances(self.history, arm) for arm in self.study.tuned_arms()}
        return {arm: shares for arm, shares in by_arm.items() if shares}

    def comparison(self, a: str, b: str) -> Comparison | None:
        """The comparison of two arms as seen from `a`, whichever way round it is stored."""
        found = self._pairs.get(frozenset((a, b)))
        if found is None or found.a == a:
            return found
        return found.flipped()

    def against_rivals(self, arm: str) -> list[Comparison]:
        """An arm's comparisons with all the others, from the best rival down."""
        rivals = dict.fromkeys([*self.ranking, *self.study.arms])
        comparisons = [self.comparison(arm, rival) for rival in rivals]
        return [comparison for comparison in comparisons if comparison]

    @cached_property
    def _pairs(self) -> dict[frozenset[str], Comparison]:
        return {frozenset((pair.a, pair.b)): pair for pair in self.comparisons}

    @cached_property
    def trials(self) -> pd.DataFrame:
        return self._by_task("trials") if self.tasks else tables.trials_table(self.history)

    @cached_property
    def runs(self) -> pd.DataFrame:
        return self._by_task("runs") if self.tasks else tables.runs_table(self.history, self.folder)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        return self._by_task("episodes") if self.tasks else tables.episodes_table(self.history)

    @cached_property
    def curves(self) -> pd.DataFrame:
        return self._by_task("curves") if self.tasks else tables.curves_table(self.history)

    def _by_task(self, table: str) -> pd.DataFrame:
        return tables.with_tasks({name: getattr(own, table) for name, own in self.tasks.items()})


class TaskAnalysis(Analysis):
    """One of a study's tasks. The verdicts are on all tasks together, so it has none, and follows the whole study."""

    def __init__(self, whole: Analysis, name: str) -> None:
        super().__init__(task_view(whole.record, name), whole.folder, is_running=whole.is_running)
        self.name = name
        self.whole = whole

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return []

    @cached_property
    def recommended(self) -> str | None:
        return self.whole.recommended

    @property
    def is_ablated(self) -> bool:
        return self.whole.is_ablated

    def repeat_of(self, arm: str) -> int | None:
        return self.whole.repeat_of(arm)
