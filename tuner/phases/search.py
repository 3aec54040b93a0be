"""One search of one arm: proposals, then a race of the finalists, then a winner.

Every decision is a function of the trials before it, so resuming needs no other state. Trial n sees the
results of the trials up to n - window and no later ones, however many workers there are.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from tuner.phases.proposals import Proposals
from tuner.phases.race import field_size, race_budget, share_out
from tuner.records import Params, Phase, Run, Trial, Winner, scored, worst_score
from tuner.spec.model import Study
from tuner.spec.space import Space

PRUNE_QUANTILE = 0.25
PRUNE_AFTER = 8  # runs that must have passed a checkpoint before it gets a threshold


class Search:
    def __init__(
        self,
        study: Study,
        arm: str,
        repeat: int,
        resolve: Callable[[Params], Params],
        stored: Sequence[Trial] = (),
        first_points: Sequence[Params] = (),
    ) -> None:
        self.arm, self.repeat = arm, repeat
        self.trials: list[Trial] = []
        self._study, self._resolve, self._first_points = study, resolve, first_points
        self._space = Space(study.arms[arm].params)
        self._proposals = Proposals(study, self._space, repeat)
        self._sources: dict[tuple, int] = {}
        self._spent = 0  # runs that trials have been given
        self._done = 0  # trials before this one have all their runs
        self._closed = 0  # and those before this one are finished in Optuna
        for trial in stored:
            self._add(trial)

    def advance(self) -> list[Trial]:
        """The next trials. None if they depend on runs that are still out, or if the budget is spent."""
        search = self._study.search
        while self._done < len(self.trials) and self.trials[self._done].done:
            self._done += 1
        left, seeds = search.runs - self._spent, search.seeds_per_trial or 1
        if left - seeds >= race_budget(search) and not self._race():
            visible = len(self.trials) - search.window + 1
            return [self._propose(visible, seeds)] if self._done >= visible else []
        if left > 0 and search.finalists != 0 and self._done == len(self.trials):
            return self._next_round(left)
        return []

    def winner(self) -> Winner | None:
        """The best of the race's last round on the race's own seeds, or with no race the best search score."""
        phase: Phase = "confirm" if self._race() else "search"
        ranked = self._rank(self._last_round() or list(self._sources.values()), phase)
        if not ranked:  # every finalist broke down in the race
            phase, ranked = "search", self._rank(list(self._sources.values()), "search")
        if not ranked:
            return None
        returns = scored(self._runs(phase)[ranked[0]], self._failure_reward(len(self.trials)))
        return Winner(self.trials[ranked[0]].params, ranked[0], float(np.mean(returns)))

    def close_trials(self) -> list[tuple[Trial, float | None]]:
        """The trials that can now be finished, in order, each with what a diverged run scores in it."""
        closing = []
        while self._closed < len(self.trials) and (trial := self.trials[self._closed]).done:
            self._closed += 1
            if not trial.closed:
                trial.closed, diverged = True, any(run.state == "diverged" for run in trial.runs.values())
                closing.append((trial, self._failure_reward(self._closed) if diverged else None))
        return closing

    def _failure_reward(self, before: int) -> float | None:
        """What a diverged run scores, given the trials whose numbers are below `before`."""
        given = self._study.evaluation.failure_reward
        runs = (run for trial in self.trials[:before] for run in trial.runs.values())
        return worst_score(runs) if given is None else given

    def _propose(self, visible: int, seeds: int) -> Trial:
        self._proposals.tell(before=visible)
        number = len(self.trials)
        point = self._first_points[number] if number < len(self._first_points) else self._proposals.ask()
        source = self._sources.get(_identity(point), number)
        params = self._resolve(self._space.params(point))
        replicates = list(range(self._spent, self._spent + seeds))
        trial = Trial(self.arm, self.repeat, number, "search", source, point, params, replicates)
        trial.budget = self._study.search.runs
        if self._study.search.prune:
            trial.thresholds = _thresholds(self.trials[: max(visible, 0)])
        return self._add(trial)

    def _next_round(self, left: int) -> list[Trial]:
        if race := self._race():
            last = self._last_round()
            field, stage = self._rank(last, "confirm")[: math.ceil(len(last) / 2)], race[-1].stage + 1
            field = field or self._finalists(1)  # every finalist broke down
        else:
            field, stage = self._finalists(field_size(self._study.search, left)), 0
        earlier, trials = self._runs("confirm"), []
        for source, runs in zip(field, share_out(left, len(field)) if field else [], strict=True):
            setting, start = self.trials[source], len(earlier.get(source, []))
            replicates = list(range(start, start + runs))  # the k-th run of every finalist has the same seeds
            number, point, params = len(self.trials), setting.point, setting.params
            trial = Trial(self.arm, self.repeat, number, "confirm", source, point, params, replicates)
            trial.budget, trial.stage = self._study.search.runs, stage
            trials.append(self._add(trial))
        return trials

    def _finalists(self, size: int) -> list[int]:
        ranked = self._rank(list(self._sources.values()), "search")
        if self._study.search.sampler == "auto" and len(ranked) > size:
            self._proposals.tell(before=len(self.trials))
            estimates = self._proposals.estimates()
            ranked.sort(key=lambda source: -estimates.get(source, -math.inf))
        # In an enlarged search, the last race's best defends its place.
        earlier = self._runs("confirm")
        most = max(map(len, earlier.values()), default=0)
        holder = self._rank([source for source, runs in earlier.items() if len(runs) >= most - 1], "confirm")
        return list(dict.fromkeys(holder[:1] + ranked))[:size]

    def _rank(self, sources: list[int], phase: Phase) -> list[int]:
        """The settings that have a finite score in a phase, best first. Pruned ones come last."""
        runs = self._runs(phase)
        finite = [source for source in sources if worst_score(runs.get(source, [])) is not None]
        if not finite:
            return []
        worst = worst_score(run for trial in self.trials for run in trial.runs.values())
        floor = min(value for value in (worst, self._study.evaluation.failure_reward) if value is not None)

        def merit(source: int) -> tuple[bool, float, int]:
            own = [run for run in runs[source] if run.state != "failed"]
            mean = fmean(floor if run.score is None else run.score for run in own)
            return any(run.state == "complete" for run in own), mean, -sum(r.score is None for r in runs[source])

        return sorted(finite, key=merit, reverse=True)

    def _runs(self, phase: Phase) -> dict[int, list[Run]]:
        """The runs of a phase, by source trial."""
        runs: dict[int, list[Run]] = {}
        for trial in self.trials:
            if trial.phase == phase and trial.source is not None:
                runs.setdefault(trial.source, []).extend(trial.finished_runs())
        return runs

    def _race(self) -> list[Trial]:
        """The trials of the race at this budget. Raising search.runs leads to a new race."""
        return [t for t in self.trials if t.phase == "confirm" and t.budget == self._study.search.runs]

    def _last_round(self) -> list[int]:
        race = self._race()
        return [trial.source for trial in race if trial.stage == race[-1].stage and trial.source is not None]

    def _add(self, trial: Trial) -> Trial:
        self.trials.append(trial)
        self._spent += len(trial.replicates)
        if trial.phase == "search":
            self._sources.setdefault(_identity(trial.point), trial.number)
            self._proposals.add(trial)
        return trial


def unstarted(trials: list[Trial]) -> list[Trial]:
    """The last trials, as far as they have no run and would be made again. A round of the race is made whole."""
    started = [trial for trial in trials if trial.runs]
    if not started:
        return trials
    last = started[-1]
    same_round = ("confirm", last.budget, last.stage) if last.phase == "confirm" else None
    return [t for t in trials[last.number + 1 :] if (t.phase, t.budget, t.stage) != same_round]


def _identity(point: Params) -> tuple:
    return tuple(sorted(point.items()))


def _thresholds(trials: list[Trial]) -> dict[str, float]:
    """For each checkpoint, the training return below which a run is hopeless."""
    values: dict[int, list[float]] = {}
    for trial in trials:
        for run in trial.runs.values():
            for steps, value in run.curve:
                values.setdefault(steps, []).append(value)
    return {
        str(steps): float(np.quantile(values[steps], PRUNE_QUANTILE))
        for steps in sorted(values)
        if len(values[steps]) >= PRUNE_AFTER
    }
