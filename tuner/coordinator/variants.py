"""A variant that is added to a study is scored with the saved test models, so nothing trains again."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tuner.coordinator.runner import Runner
from tuner.errors import StudyError
from tuner.history import History
from tuner.study_file.model import Study


def refuse_missing_models(history: History, study: Study, out: Path) -> None:
    """Before anything is stored, since a variant that has changed gives up its old scores."""
    if all(history.study.test.variants.get(name) == kwargs for name, kwargs in study.test.variants.items()):
        return
    for arm in study.arms:
        for run in history.reported_runs(arm):
            folder = history.header.model_folder(out, arm, run.seed)
            if run.returns and run.engine != "function" and not (folder / "model.zip").is_file():
                raise _no_model(folder)


def _no_model(folder: Path) -> StudyError:
    return StudyError(f"a new or changed variant needs the saved models, but {folder} has none. Undo that change")


def score_missing_variants(history: History, runner: Runner, out: Path, save: Callable[[], None]) -> None:
    wanted = history.study.test.variants.keys()
    reported = history.reported_replicates()
    for trial in history.test_trials():
        for replicate, run in trial.runs.items():
            if replicate in reported and run.returns and wanted - run.variants.keys():
                folder = history.header.model_folder(out, trial.arm, run.seed)
                if not (folder / "model.zip").is_file():
                    raise _no_model(folder)
                job = runner.job(trial, replicate)
                lacking = {name: env for name, env in job.variants.items() if name not in run.variants}
                saved = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
                runner.add_job(trial, replicate, replace(job, saved=saved, variants=lacking, keep_model=False))
        while runner:
            if ended := runner.next(patience=1):
                _, replicate, outcome = ended
                if outcome.run.is_lost:
                    cause = outcome.run.details
                    raise StudyError(f"a new variant failed with a saved model. Mend it or remove it:\n{cause}")
                history.set_variants(trial, replicate, trial.runs[replicate].variants | outcome.run.variants)
                save()
