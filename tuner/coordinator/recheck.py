"""`tuner recheck` makes a study that races and tests the best trials of a plain Optuna study."""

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
from tuner.tools.files import ModelFiles
from tuner.tools.text import joined
from tuner.tools.values import Params
from tuner.usercode import modules

# Resolving wants a training function. The user's objective then takes its place.
_PLACEHOLDER = {"algorithm": "tuner.coordinator.recheck:_no_training", "evaluation": {"episodes": 1}}


def _no_training(params: Params, seed: int, episode_seeds: list[int]) -> None:
    pass


class RecheckFile(StudyFile):
    """The study file of a recheck, whose entrants are the `top` trials of an old study.

    Give either the old study's `objective`, or a study `file` that trains its trials.
    """

    def __init__(self, old: OldStudy, objective: str | None, file: str | None, top: int, runs: int, seeds: int) -> None:
        if len(old.directions) > 1:
            raise InputError(f"'{old.name}' has {len(old.directions)} objectives, and only one score can be raced")
        self._old = old
        self._objective = objective
        self._trials = _best_trials(old, top)
        if runs < len(self._trials):
            raise InputError(f"--runs is {runs}, but racing {len(self._trials)} trials takes at least a run of each")
        overrides = {
            "search.runs": runs,
            "search.seeds_per_trial": "auto",
            "search.finalists": "auto",
            "search.repeats": 1,
            "search.prune": False,
            "search.start_from": None,
            "limits.time": None,
            "test.seeds": seeds,
            "baseline": None,
            "name": f"{old.name[:90]}_recheck",
            "evaluation.direction": old.directions[0],
        }
        super().__init__(file or _PLACEHOLDER, overrides)
        if file:
            _refuse_other_direction(file, old)

    def load(self, earlier: Defaults | None = None, kept: dict[str, ModelFiles] | None = None) -> Study:
        """Return a study that races the entrants, with the best old trial as its baseline."""
        study = super().load(earlier)
        if len(study.arms) > 1:
            raise InputError(f"a recheck has one arm, but the study file has {len(study.arms)}; keep one")
        (arm,) = study.arms.values()
        if self._objective:
            arm = _objective_arm(self._objective)
        if study.tasks:
            raise InputError("an Optuna study has one score for each trial, so a recheck takes no `tasks`")
        with self.locating():
            entrants = [self._entrant(trial, arm) for trial in self._trials]
        baseline = arm.model_copy(update={"params": entrants[0].params, "suggest": None})
        old_copy = {}
        if self._objective:
            old_copy = frozen(self._old.name, self._old.trials, self._old.user_attrs)
        recheck = Recheck(source=self._old.name, entrants=entrants, old=old_copy)
        arms = {MAIN: arm, BASELINE: baseline}
        return study.model_copy(update={"arms": arms, "recheck": recheck})

    def remarks(self, study: Study) -> list[str]:
        return []

    def _entrant(self, trial: FrozenTrial, arm: Arm) -> Entrant:
        distributions = {}
        for name, distribution in trial.distributions.items():
            distributions[name] = distribution_to_json(labelled(distribution))
        point = {name: label_of(value) for name, value in trial.params.items()}
        params = plain(trial.params) if self._objective else _trained_params(trial, arm)
        assert trial.value is not None
        return Entrant(
            number=trial.number,
            value=trial.value,
            point=point,
            params=params,
            distributions=distributions,
        )


def _refuse_other_direction(file: str, old: OldStudy) -> None:
    """Refuse a study file that itself gives another direction than the old study's."""
    evaluation = StudyFile(file).written.evaluation
    old_direction = old.directions[0]
    if "direction" in evaluation.model_fields_set and evaluation.direction != old_direction:
        raise InputError(f"{file} is to {evaluation.direction} its score, but '{old.name}' to {old_direction} it")


def _best_trials(old: OldStudy, top: int) -> list[FrozenTrial]:
    """Return the `top` trials, with the best first. A setting that was tried twice enters once."""
    merit = Scoring(direction=old.directions[0]).merit  # type: ignore[arg-type]
    best_first = sorted(_eligible_trials(old), key=lambda trial: -merit(trial.value))
    by_setting: dict[str, FrozenTrial] = {}
    for trial in best_first:
        setting = repr(sorted(trial.params.items()))
        by_setting.setdefault(setting, trial)
    return list(by_setting.values())[:top]


def _eligible_trials(old: OldStudy) -> list[FrozenTrial]:
    """Return the trials that could be the best. As in Optuna, one that breaks a constraint cannot."""
    complete = [trial for trial in old.trials if trial.state == TrialState.COMPLETE]
    scored = [trial for trial in complete if trial.value is not None and are_finite([trial.value])]
    if not scored:
        raise InputError(f"'{old.name}' has no complete trial with a finite value, so there is nothing to recheck")
    feasible = [trial for trial in scored if _is_feasible(trial)]
    if not feasible:
        raise InputError(f"every complete trial of '{old.name}' breaks a constraint, so there is nothing to recheck")
    return feasible


def _is_feasible(trial: FrozenTrial) -> bool:
    return all(value <= 0 for value in trial.constraints.values())


def _objective_arm(name: str) -> Arm:
    """Make an arm whose runs call the user's objective."""
    try:
        inspect.signature(modules.load(name)).bind("trial")
    except TypeError:
        raise InputError(f"{name} must be a function that takes one Optuna trial") from None
    return Arm(algorithm=name, family="objective", timesteps=None, engine="auto", params={})


def _trained_params(trial: FrozenTrial, arm: Arm) -> Params:
    """Return the arm's params at an old trial's values, which may lie outside the file's ranges."""
    space = ArmSpace(arm)
    values = _searched_values(trial)
    used = set()

    def answer(name: str, distribution: Any) -> Any:
        if name not in values:
            raise InputError(f"the study file searches '{name}', which trial {trial.number} lacks: it has {values}")
        used.add(name)
        return label_of(values[name])

    params = space.exactly(answer)
    unused = sorted(values.keys() - used)
    if unused:
        raise InputError(f"trial {trial.number} has {joined(unused)}, for which the study file has no range or suggest")
    return params


def _searched_values(trial: FrozenTrial) -> Params:
    """Return a trial's values by name, with x in place of a value that was suggested as "1-x"."""
    values = {}
    for name, value in trial.params.items():
        if name.startswith("1-"):
            values[name.removeprefix("1-")] = 1 - value
        else:
            values[name] = value
    return values
