"""Choosing one stored setting, for retraining or export."""

from dataclasses import dataclass, replace
from typing import Any

from tuner.analysis import Analysis
from tuner.analysis.arms import chosen_winner
from tuner.errors import InputError, StudyError, suggest
from tuner.executors import Errand
from tuner.executors.processes import Processes
from tuner.executors.wire import Failure
from tuner.jobs import Job, Outcome, job_errand, make_job
from tuner.records.handling import Handling
from tuner.records.phases import Phase
from tuner.records.plans import Winner
from tuner.records.runs import ONLY_TASK, Trial
from tuner.study_file.model import Study
from tuner.study_file.stored import start_folders, stored_workplace, with_pretrained
from tuner.tools.text import joined
from tuner.tools.values import Params
from tuner.usercode.workplace import Workplace


@dataclass(frozen=True)
class Setting:
    """A stored setting, with all that is needed to train it again."""

    study: Study
    workplace: Workplace
    folders: list[str]  # that the study may have been started from, the likeliest first
    handling: Handling
    arm: str
    repeat: int
    number: int | None  # of its first trial; None if nothing was searched
    params: Params

    def job(self, phase: Phase, replicate: int) -> Job:
        with self.workplace.visited():  # a class of the user's is asked for its arguments
            return make_job(
                self.study, self.handling, self.arm, self.params, phase, replicate, self.repeat, self.number
            )

    def call(self, errand: Errand) -> Any:
        """Runs an errand in a worker, from the first folder in which the user's code finds its files."""
        for folder in self.folders:
            workplace = replace(self.workplace, folder=folder)
            with Processes(1) as executor:
                executor.submit("setting", replace(errand, workplace=workplace))
                result = executor.wait()[1]
            if not isinstance(result, Failure):
                return result
            if "FileNotFoundError" not in result.traceback:
                raise result.bad_input or StudyError(f"the run failed:\n{result}")
        looked = f"It was tried from {joined(self.folders)}. Start from the folder that has that file"
        raise StudyError(f"the run failed:\n{result}\n{looked}")

    def train(self, job: Job) -> Outcome:
        return self.call(job_errand(job, self.workplace))

    def __str__(self) -> str:
        return self.arm if self.number is None else f"trial {self.number} of {self.arm}"


def choose(analysis: Analysis, arm: str | None, trial: int | None, repeat: int | None) -> Setting:
    """Finds the setting that the flags name. By default it is the one that the study recommends."""
    study = analysis.study
    arm = arm or _default_arm(analysis, is_of_search=trial is not None or repeat is not None)
    if arm not in study.arms:
        raise InputError(f"the study has no arm '{arm}'. {suggest(arm, study.arms)}")
    if repeat is not None and not 0 <= repeat < study.search.repeats:
        raise InputError(f"there is no repeat {repeat}; choose from 0 to {study.search.repeats - 1}")
    source: Winner | Trial
    if trial is None:
        repeat, source = _winner(analysis, arm, repeat)
    else:
        repeat = repeat or 0
        source = _trial(analysis, arm, repeat, trial)
    return Setting(
        study=with_pretrained(study, analysis.folder),
        workplace=stored_workplace(study, analysis.folder),
        folders=start_folders(study, analysis.folder),
        handling=analysis.header.handlings[ONLY_TASK],
        arm=arm,
        repeat=repeat,
        number=source.setting,
        params=source.params,
    )


def _winner(analysis: Analysis, arm: str, repeat: int | None) -> tuple[int, Winner]:
    chosen = chosen_winner(analysis.history, arm, analysis.repeat_of(arm) if repeat is None else repeat)
    if chosen is None:
        yet = "" if analysis.header.finished else " yet"
        raise InputError(f"{arm} has no winner{yet}; name a trial with --trial")
    return chosen


def _trial(analysis: Analysis, arm: str, repeat: int, number: int) -> Trial:
    trials = analysis.history.search(arm, repeat)
    if not 0 <= number < len(trials):
        valid = f"choose from 0 to {len(trials) - 1}" if trials else "it has no search"
        raise InputError(f"{arm} has no trial {number}; {valid}")
    return trials[number]


def _default_arm(analysis: Analysis, is_of_search: bool) -> str:
    """Chooses an arm when none is named. For a trial or a repeat, it is the best arm that has a search."""
    tuned = analysis.study.tuned_arms()
    if is_of_search and tuned:
        return next(arm for arm in [*analysis.ranking, *tuned] if arm in tuned)
    if analysis.recommended:
        return analysis.recommended
    if len(analysis.study.arms) == 1:
        return next(iter(analysis.study.arms))
    why = "" if analysis.header.finished else ", because it has not finished"
    raise InputError(f"the study recommends nothing{why}; name an arm with --arm")
