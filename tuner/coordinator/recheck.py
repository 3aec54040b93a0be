"""`tuner recheck`: the best trials of a plain Optuna study, as a study of ours that races and tests them."""

import inspect
from typing import Any

from optuna.distributions import distribution_to_json
from optuna.trial import FrozenTrial, TrialState

from tuner.errors import InputError
from tuner.optuna_glue.copies import frozen
from tuner.optuna_glue.trials import label_of, labelled
from tuner.records.scoring import Scoring, are_finite
from tuner.storage.foreign import OldStudy
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.loading import StudyFile
from tuner.study_file.model import BASELINE, MAIN, Arm, Defaults, Entrant, Recheck, Study
from tuner.study_file.plain import plain
from tuner.tools.text import joined
from tuner.tools.values import Params
from tuner.usercode import modules

# Resolving wants a training function. The user's objective then takes its place.
_PLACEHOLDER = {"algorithm": "tuner.coordinator.recheck:_no_training", "evaluation": {"episodes": 1}}


def _no_training(params: Params, seed: int, episode_seeds: list[int]) -> None:
    pass


class RecheckFile(StudyFile):
    """Give either the old study's `objective`, or a study `file` that trains its trials."""

    def __init__(self, old: OldStudy, objective: str | None, file: str | None, top: int, runs: int, seeds: int) -> None:
        if len(old.directions) > 1:
            raise InputError(f"'{old.name}' has {len(old.directions)} objectives, and only one score can be raced")
        self._old, self._objective = old, objective
        self._trials = _best_trials(old, top)
        if runs < len(self._trials):
            raise InputError(f"--runs is {runs}, but racing {len(self._trials)} trials takes at least a run of each")
        search = {"runs": runs, "seeds_per_trial": "auto", "finalists": "auto", "repeats": 1, "prune": False}
        overrides = {f"search.{key}": value for key, value in search.items()}
        overrides |= {"search.start_from": None, "limits.time": None, "test.seeds": seeds, "baseline": None}
        overrides |= {"name": f"{old.name[:90]}_recheck", "evaluation.direction": old.directions[0]}
        super().__init__(file or _PLACEHOLDER, overrides)
        written = StudyFile(file).written.evaluation if file else None
        if written and "direction" in written.model_fields_set and written.direction != old.directions[0]:
            raise InputError(f"{file} is to {written.direction} its score, but '{old.name}' to {old.directions[0]} it")

    def load(self, earlier: Defaults | None = None) -> Study:
        study = super().load(earlier)
        if len(study.arms) > 1:
            raise InputError(f"a recheck has one arm, but the study file has {len(study.arms)}; keep one")
        (arm,) = study.arms.values()
        if self._objective:
            arm = _objective_arm(self._objective)
        with self.locating():
            entrants = [self._entrant(trial, arm) for trial in self._trials]
        baseline = arm.model_copy(update={"params": entrants[0].params, "suggest": None})
        old = frozen(self._old.name, self._old.trials, self._old.user_attrs) if self._objective else {}
        recheck = Recheck(source=self._old.name, entrants=entrants, old=old)
        return study.model_copy(update={"arms": {MAIN: arm, BASELINE: baseline}, "recheck": recheck})

    def remarks(self, study: Study) -> list[str]:
        return []

    def _entrant(self, trial: FrozenTrial, arm: Arm) -> Entrant:
        distributions = {name: distribution_to_json(labelled(each)) for name, each in trial.distributions.items()}
        point = {name: label_of(value) for name, value in trial.params.items()}
        params = plain(trial.params) if self._objective else _trained_params(trial, arm)
        assert trial.value is not None
        return Entrant(number=trial.number, value=trial.value, point=point, params=params, distributions=distributions)


def _best_trials(old: OldStudy, top: int) -> list[FrozenTrial]:
    """As in Optuna, a trial that breaks a constraint is never the best. A setting that was tried twice enters once."""
    merit = Scoring(direction=old.directions[0]).merit  # type: ignore[arg-type]
    complete = [trial for trial in old.trials if trial.state == TrialState.COMPLETE]
    scored = [trial for trial in complete if trial.value is not None and are_finite([trial.value])]
    if not scored:
        raise InputError(f"'{old.name}' has no complete trial with a finite value, so there is nothing to recheck")
    feasible = [trial for trial in scored if all(value <= 0 for value in trial.constraints.values())]
    if not feasible:
        raise InputError(f"every complete trial of '{old.name}' breaks a constraint, so there is nothing to recheck")
    distinct: dict[str, FrozenTrial] = {}
    for trial in sorted(feasible, key=lambda trial: -merit(trial.value)):
        distinct.setdefault(repr(sorted(trial.params.items())), trial)
    return list(distinct.values())[:top]


def _objective_arm(name: str) -> Arm:
    try:
        inspect.signature(modules.load(name)).bind("trial")
    except TypeError:
        raise InputError(f"{name} must be a function that takes one Optuna trial") from None
    return Arm(algorithm=name, family="objective", timesteps=None, engine="auto", params={})


def _trained_params(trial: FrozenTrial, arm: Arm) -> Params:
    """The arm's params at an old trial's values, which may lie outside the file's ranges."""
    space, used = ArmSpace(arm), set()
    point = {name.removeprefix("1-"): 1 - v if name.startswith("1-") else v for name, v in trial.params.items()}

    def answer(name: str, distribution: Any) -> Any:
        if name not in point:
            raise InputError(f"the study file searches '{name}', which trial {trial.number} lacks: it has {point}")
        used.add(name)
        return label_of(point[name])

    params = space.exactly(answer)
    if unused := sorted(point.keys() - used):
        raise InputError(f"trial {trial.number} has {joined(unused)}, for which the study file has no range or suggest")
    return params
