"""A variant that is added to a study is scored with the saved test models, so nothing trains again."""

from dataclasses import replace
from pathlib import Path

from tuner.coordinator.course import Course
from tuner.errors import StudyError
from tuner.history import History
from tuner.jobs import Rescore
from tuner.records.runs import Trial
from tuner.study_file.model import Study
from tuner.tools.files import MODEL, read_model


def refuse_missing_models(history: History, study: Study, out: Path) -> None:
    """Before anything is stored, since a variant that has changed gives up its old scores."""
    if all(history.study.test.variants.get(name) == kwargs for name, kwargs in study.test.variants.items()):
        return
    reported = history.reported_replicates()
    for trial in history.test_trials():
        for replicate, run in trial.runs.items():
            folder = history.header.model_folder(out, trial, run.seed)
            is_needed = trial.arm in study.arms and replicate in reported and run.returns and run.engine != "function"
            if is_needed and not (folder / MODEL).is_file():
                raise _no_model(folder)


def _no_model(folder: Path) -> StudyError:
    return StudyError(f"a new or changed variant needs the saved models, but {folder} has none. Undo that change")


def score_missing_variants(course: Course) -> None:
    history = course.history
    reported = history.reported_replicates()
    for trial in history.test_trials():  # one at a time, since the models are held in memory
        for replicate in sorted(trial.runs.keys() & reported):
            _queue_missing(course, trial, replicate)
        while course.runner:
            _, replicate, outcome = course.next_outcome(course.test_status)
            if outcome.run.is_lost:
                cause = outcome.run.details
                raise StudyError(f"a new variant failed with a saved model. Mend it or remove it:\n{cause}")
            history.set_variants(trial, replicate, trial.runs[replicate].variants | outcome.run.variants)
            course.save()


def _queue_missing(course: Course, trial: Trial, replicate: int) -> None:
    run = trial.runs[replicate]
    if not run.returns or course.history.study.test.variants.keys() <= run.variants.keys():
        return
    folder = course.history.header.model_folder(course.folder, trial, run.seed)
    files = read_model(folder)
    if not files:
        raise _no_model(folder)
    job = course.runner.job(trial, replicate)
    missing = {name: env for name, env in job.variants.items() if name not in run.variants}
    course.runner.add_rescore(trial, replicate, Rescore(replace(job, variants=missing), files))
