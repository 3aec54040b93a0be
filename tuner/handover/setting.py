"""Choosing one stored setting, for retraining or export."""

from dataclasses import dataclass
from pathlib import Path

from tuner.analysis import Analysis
from tuner.analysis.arms import chosen_winner
from tuner.errors import InputError, suggest
from tuner.jobs import Job, make_job
from tuner.records import Handling
from tuner.study_file.loading import BUNDLED
from tuner.study_file.model import Study
from tuner.values import Params


@dataclass(frozen=True)
class Setting:
    study: Study  # with module paths that hold from here
    handling: Handling
    arm: str
    repeat: int
    number: int | None  # of its first trial; None if nothing was searched
    params: Params

    def job(self, phase: str, replicate: int) -> Job:
        return make_job(self.study, self.handling, self.arm, self.params, phase, replicate, self.repeat)

    def __str__(self) -> str:
        return self.arm if self.number is None else f"trial {self.number} of {self.arm}"


def choose(analysis: Analysis, arm: str | None, trial: int | None, repeat: int | None) -> Setting:
    """By default the winner of the arm with the best test mean."""
    study, history = analysis.study, analysis.history
    arm = arm or analysis.best_arm or next(iter(study.arms))
    if arm not in study.arms:
        raise InputError(f"the study has no arm '{arm}'. {suggest(arm, study.arms)}")
    if repeat is not None and not 0 <= repeat < study.search.repeats:
        raise InputError(f"there is no repeat {repeat}; choose from 0 to {study.search.repeats - 1}")
    if trial is None:
        chosen = chosen_winner(history, arm, repeat)
        if chosen is None:
            yet = "" if analysis.header.finished else " yet"
            raise InputError(f"{arm} has no winner{yet}; name a trial with --trial")
        repeat, winner = chosen
        number, params = winner.setting, winner.params
    else:
        trials = history.searches.get((arm, repeat or 0), [])
        if not 0 <= trial < len(trials):
            valid = f"choose from 0 to {len(trials) - 1}" if trials else "it has no search"
            raise InputError(f"{arm} has no trial {trial}; {valid}")
        number, params = trials[trial].setting, trials[trial].params
    paths = [str((analysis.folder.resolve() / path).resolve()) for path in study.module_paths]
    study = study.with_paths([*paths, str(Path.cwd()), str(BUNDLED)], None)
    return Setting(study, analysis.header.handling, arm, repeat or 0, number, params)
