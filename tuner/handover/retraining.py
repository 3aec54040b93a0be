"""`tuner retrain`: a stored setting on a new seed or budget, or a stored run once more."""

import json
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

from tuner.analysis import Analysis
from tuner.errors import InputError, StudyError
from tuner.handover.setting import Setting, choose
from tuner.jobs import Outcome
from tuner.records.phases import Phase
from tuner.records.runs import Trial
from tuner.tools.files import write_whole
from tuner.tools.text import figure


def retrain(analysis: Analysis, setting: Setting, seed: int | None, timesteps: int | None, to: str | None) -> str:
    """Trains a setting again and saves its model. Gives the message for the user."""
    if seed is not None and not 0 <= seed < 2**32:
        raise InputError(f"--seed must be from 0 to {2**32 - 1}, not {seed}")
    if timesteps and setting.study.arms[setting.arm].definition.is_function:
        raise InputError("--timesteps does not apply to a training function")
    parent = analysis.folder / "retrained" / analysis.header.folder_name(setting.arm)
    replicate = next(index for index in count() if not (parent / str(index)).exists())
    in_study = parent / str(replicate)
    folder = _new_folder(to) or in_study
    job = setting.job(Phase.RETRAIN, replicate)
    job = replace(job, folder=folder.resolve() / "run")
    if seed is not None:
        job = replace(job, seed=seed)
    if timesteps:
        job = replace(job, timesteps=timesteps)
    outcome = setting.train(job)
    _save(folder, setting, outcome)
    if to:  # the record stays with the study, so that the next retraining takes another seed
        _save(in_study, setting, replace(outcome, files={}))
    if outcome.run.score is None:
        raise StudyError(f"{setting} diverged on seed {job.seed}: {outcome.run.cause}")
    score = f"{figure(outcome.run.score)} over {len(job.episode_seeds)} episodes"
    return f"Retrained {setting} on seed {job.seed}. It scores {score}.\nSaved in {folder}"


def replay(
    analysis: Analysis, seed: int, arm: str | None, number: int | None, repeat: int | None, to: str | None
) -> str:
    """Trains a stored run once more, and checks that it scores the same. Gives the message for the user."""
    folder = _new_folder(to)
    trial, replicate = _find_run(analysis, seed, arm, number, repeat)
    run = trial.runs[replicate]
    setting = choose(analysis, trial.arm, trial.setting, trial.repeat)
    job = setting.job(trial.phase, replicate)
    job = replace(job, thresholds=trial.thresholds, keep_model=folder is not None)
    outcome = setting.train(job)
    if folder:
        _save(folder, setting, outcome)
    if outcome.run.state != run.state or outcome.run.returns != run.returns:
        raise StudyError(
            f"the replay scores {figure(outcome.run.score)}, but the stored run {figure(run.score)} ({run.state}). "
            "The environment cannot be seeded, or its code, its data, a library or the processor is another one"
        )
    if not run.returns:
        return f"Replayed {setting} on seed {seed}: it diverged again."
    same = f"all {len(run.returns)} returns are the same, with a mean of {figure(run.score)}"
    return f"Replayed {setting} on seed {seed}: {same}."


def _find_run(
    analysis: Analysis, seed: int, arm: str | None, number: int | None, repeat: int | None
) -> tuple[Trial, int]:
    """Finds the trial and the replicate of the one stored run that fits the flags."""
    fitting = []
    for trial in analysis.history.trials(arm):
        if number in (None, trial.setting) and repeat in (None, trial.repeat):
            fitting += [(trial, replicate) for replicate, run in trial.runs.items() if run.seed == seed]
    if not fitting:
        raise InputError(f"no stored run fits seed {seed}; `tuner report --csv` lists them in runs.csv")
    if len(fitting) > 1:
        options = "; ".join(_flags_for(trial) for trial, _ in fitting)
        raise InputError(f"several runs have seed {seed}. Add one of: {options}")
    return fitting[0]


def _flags_for(trial: Trial) -> str:
    return f"--arm {trial.arm}" if trial.setting is None else f"--arm {trial.arm} --trial {trial.setting}"


def _new_folder(to: str | None) -> Path | None:
    """The folder that --to names, which must be empty or absent."""
    if not to:
        return None
    folder = Path(to)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{to} exists and is not an empty folder; choose another --to")
    return folder


def _save(folder: Path, setting: Setting, outcome: Outcome) -> None:
    record = {"arm": setting.arm, "trial": setting.number, "params": setting.params} | asdict(outcome.run)
    files = outcome.files | {"run.json": json.dumps(record).encode()}
    for name, content in files.items():
        write_whole(folder / name, content)
