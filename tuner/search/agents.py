"""Choosing the one model that a study hands over, and sizing the episodes that score it.

The candidates are the best test runs, and the best runs of the searches. They race by successive halving on fresh
episodes. A model of another arm than the recommended one has to be ahead by more than luck. The winner is then
scored on other episodes still, so no choice flatters its score.

An environment that moves on through levels or days of data has no fresh episodes. Only a test environment with other
data keeps the winner's score apart from the choice there.
"""

import math
from collections.abc import Callable, Collection
from statistics import fmean
from typing import NamedTuple

from tuner.history import History
from tuner.jobs import episodes_per_job
from tuner.records.phases import Phase
from tuner.records.runs import ONLY_TASK, Origin, Run, Trial, runs_of

CHOICE_SHARE = 0.03  # of the study's steps on the real environment, for the race
SCORE_SHARE = 0.02  # and for the winner's score
JOBS_SHARE = 0.04  # of its runs, where those are so cheap that each job counts
MOST_CANDIDATES = 12
MOST_EPISODES = 200  # of the winner, or of one candidate in one round
LEAST_EPISODES = 10  # of the winner


Proves = Callable[[list[float]], bool]  # whether these leads, one for each episode, are more than luck


class Candidate(NamedTuple):
    trial: Trial
    replicate: int

    @property
    def run(self) -> Run:
        return self.trial.runs[self.replicate]

    @property
    def key(self) -> tuple[str, int, Origin]:
        return self.trial.arm, self.trial.repeat, Origin(self.trial.phase, self.trial.number, self.replicate)


def ranked_runs(history: History, trials: list[Trial]) -> list[Candidate]:
    """The complete runs of these trials, best first. Among equals the earlier comes first."""
    candidates = []
    for trial in trials:
        candidates += [Candidate(trial, replicate) for replicate, run in trial.runs.items() if run.state == "complete"]
    return sorted(candidates, key=lambda candidate: standing(history, candidate))


def standing(history: History, candidate: Candidate) -> tuple:
    """It sorts the best first, whichever run ended first."""
    trial = candidate.trial
    return -history.scoring.merit(candidate.run.score), trial.number, trial.repeat, candidate.replicate


class AgentRace:
    """Every step is a function of the stored runs, so the workers and interruptions change nothing."""

    def __init__(
        self, history: History, arms: list[str], has_model: Callable[[Candidate], bool], proves: Proves
    ) -> None:
        """`arms` are those whose models may win, and the recommended one is first."""
        self._recommended = arms[0] if arms else None
        self._proves = proves
        self._history = history
        self._episodes = history.study.evaluation.episodes
        self._handling = history.header.handlings[ONLY_TASK]
        # The user has sized a run's episodes to the data. More would go round it again, or run out of it.
        self._most_episodes = self._episodes if self._handling.moves_on else MOST_EPISODES
        scored = [run for run in history.runs() if run.lengths]
        mean_length = fmean(fmean(run.lengths) for run in scored) if scored else 1.0
        self._real_episodes = _real_steps(history) / mean_length  # what the whole study is worth
        # This many runs' evaluations is what the race may cost.
        self._budget = max(CHOICE_SHARE * self._real_episodes / self._episodes, JOBS_SHARE * len(scored))
        self.field = self._field(arms, has_model)

    def next_trials(self, made: list[Trial]) -> list[Trial]:
        """The trials that follow those that are `made`, which must all be done. They are yet to be numbered."""
        if not self.field or (made and made[-1].phase == Phase.AGENT):
            return []
        if not made:
            return self._round(self.field, number=0, first_replicate=0)
        last = [trial for trial in made if trial.round == made[-1].round]
        ranked = self._ranked(last, made)
        survivors = self._with_recommended(ranked[: math.ceil(len(last) / 2)], ranked)
        if len(last) == 2 and self._has_proven_lead(ranked, made):
            survivors = ranked[:1]
        return self._round(survivors, last[0].round + 1, last[0].replicates[-1] + 1)

    def _field(self, arms: Collection[str], has_model: Callable[[Candidate], bool]) -> list[Candidate]:
        """Test runs and search runs take turns, since their stored scores need not be comparable."""
        history = self._history
        reported = history.reported_replicates()
        tests = [trial for trial in history.test_trials() if trial.arm in arms]
        searches = [trial for trial in history.trials() if trial.arm in arms and trial.phase.rules.tunes]
        tested = [candidate for candidate in ranked_runs(history, tests) if candidate.replicate in reported]
        if self._handling.moves_on and history.study.test.env:  # the test's scores are from the agent's own episodes
            tested.sort(key=lambda candidate: (candidate.replicate, candidate.trial.number))
        tested = self._distinct(list(filter(has_model, tested)))
        searched = list(filter(has_model, ranked_runs(history, searches)))
        size = min(max(int(self._budget / 2), 2), MOST_CANDIDATES)
        searched = searched[: max(size // 2, size - len(tested))]
        return self._with_recommended(tested[: size - len(searched)] + searched, tested + searched)

    def _with_recommended(self, field: list[Candidate], ranked: list[Candidate]) -> list[Candidate]:
        """The best model of the recommended arm always has a place, if need be the last one."""
        best = next((candidate for candidate in ranked if candidate.trial.arm == self._recommended), None)
        if best is None or any(candidate.trial.arm == self._recommended for candidate in field):
            return field
        return [*field[:-1], best]

    def _has_proven_lead(self, finalists: list[Candidate], made: list[Trial]) -> bool:
        """The two have played the same episodes."""
        first, second = (_runs_of(candidate, made) for candidate in finalists)
        if any(run.is_lost for run in first + second):
            return not any(run.is_lost for run in first)
        merit = self._history.scoring.merit
        pairs = zip(_returns(first), _returns(second), strict=True)
        return self._proves([merit(ours - theirs) for ours, theirs in pairs])

    def _distinct(self, tested: list[Candidate]) -> list[Candidate]:
        """The runs of an arm that trains nothing all have the same model."""
        arms = self._history.study.arms
        by_model: dict[tuple, Candidate] = {}
        for candidate in tested:
            arm = candidate.trial.arm
            by_model.setdefault((arm, candidate.replicate if arms[arm].timesteps else None), candidate)
        return list(by_model.values())

    def _round(self, field: list[Candidate], number: int, first_replicate: int) -> list[Trial]:
        if len(field) == 1:
            return [self._scoring(field[0], Phase.AGENT, self._final_episodes(), 0, 0)]
        rounds = math.ceil(math.log2(len(self.field)))
        affordable = int(self._budget * self._episodes / rounds / len(field))
        episodes = max(min(affordable, self._most_episodes), self._episodes)
        return [self._scoring(candidate, Phase.CHOICE, episodes, number, first_replicate) for candidate in field]

    def _final_episodes(self) -> int:
        wanted = max(int(SCORE_SHARE * self._real_episodes), LEAST_EPISODES)
        return self._history.study.agent.episodes or max(min(wanted, self._most_episodes), self._episodes)

    def _scoring(
        self, candidate: Candidate, phase: Phase, episodes: int, round_number: int, first_replicate: int
    ) -> Trial:
        source = candidate.trial
        jobs = math.ceil(episodes / episodes_per_job(self._handling, episodes))
        return Trial(
            source.arm,
            source.repeat,
            number=0,
            phase=phase,
            setting=source.setting,
            point=source.point,
            params=source.params,
            replicates=list(range(first_replicate, first_replicate + jobs)),  # all of a round meet the same episodes
            task=source.task,
            is_for_one_task=source.is_for_one_task,
            round=round_number,
            origin=candidate.key[2],
            episodes=episodes,
        )

    def _ranked(self, last: list[Trial], made: list[Trial]) -> list[Candidate]:
        """By the mean of all episodes so far. A model that crashed or gave NaN in any comes last."""
        study = self._history.study
        # A run's own episodes are evidence too, if they are like those of the race.
        counts_stored = study.test.env is None and study.evaluation.at != "mean"
        by_key = {candidate.key: candidate for candidate in self.field}

        def merit(candidate: Candidate) -> float:
            runs = _runs_of(candidate, made)
            if any(run.is_lost for run in runs):
                return -math.inf
            if counts_stored:
                runs.append(candidate.run)
            return self._history.scoring.merit(fmean(_returns(runs)))

        return sorted((by_key[_key_of(trial)] for trial in last), key=merit, reverse=True)


def are_alike(stored: Trial, wanted: Trial) -> bool:
    """Whether a stored trial of the race or of the agent is the one that is wanted in its place."""
    return all(getattr(stored, name) == getattr(wanted, name) for name in _WHAT_IS_PLAYED)


_WHAT_IS_PLAYED = ("arm", "repeat", "task", "phase", "params", "origin", "replicates", "episodes")


def _runs_of(candidate: Candidate, made: list[Trial]) -> list[Run]:
    return runs_of(trial for trial in made if _key_of(trial) == candidate.key)


def _returns(runs: list[Run]) -> list[float]:
    return [score for run in runs for score in run.returns]


def _key_of(trial: Trial) -> tuple:
    return trial.arm, trial.repeat, trial.origin


def _real_steps(history: History) -> int:
    """The steps that a study's runs took on real environments. Beside those, compiled ones cost next to nothing."""
    steps = 0
    for trial in history.trials():
        for run in trial.runs.values():
            if not run.is_compiled:
                steps += run.steps or 0
            if not run.is_compiled or trial.phase.rules.on_test_env:
                steps += sum(run.lengths)
    return steps
