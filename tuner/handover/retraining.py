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
    if seed is not None and not 0 <= seed < 2**32:
        raise InputError(f"--seed must be from 0 to {2**32 - 1}, not {seed}")
    if timesteps and setting.study.arms[setting.arm].definition.is_function:
        raise InputError("--timesteps does not apply to a training function")
    parent = analysis.folder / "retrained" / analysis.header.folder_name(setting.arm)
    replicate = next(k for k in count() if not (parent / str(k)).exists())
    folder = _new_folder(to) or parent / str(replicate)
    job = setting.job(Phase.RETRAIN, replicate)
    job = replace(job, seed=job.seed if seed is None else seed, timesteps=timesteps or job.timesteps)
    outcome = setting.train(job)
    _save(folder, setting, outcome)
    if to:  # the record stays with the study, so that the next retraining takes another seed
        _save(parent / str(replicate), setting, replace(outcome, files={}))
    if outcome.run.score is None:
        raise StudyError(f"{setting} diverged on seed {job.seed}: {outcome.run.cause}")
    score = f"{figure(outcome.run.score)} over {len(job.episode_seeds)} episodes"
    return f"Retrained {setting} on seed {job.seed}. It scores {score}.\nSaved in {folder}"


def replay(
    analysis: Analysis, seed: int, arm: str | None, number: int | None, repeat: int | None, to: str | None
) -> str:
    folder = _new_folder(to)
    found = [
        (trial, replicate, run)
        for trial in analysis.history.trials(arm)
        for replicate, run in trial.runs.items()
        if run.seed == seed and number in (None, trial.setting) and repeat in (None, trial.repeat)
    ]
    if not found:
        raise InputError(f"no stored run fits seed {seed}; `tuner report --csv` lists them in runs.csv")
    if len(found) > 1:
        options = "; ".join(_flags_for(trial) for trial, _, _ in found)
        raise InputError(f"several runs have seed {seed}. Add one of: {options}")
    trial, replicate, run = found[0]
    setting = choose(analysis, trial.arm, trial.setting, trial.repeat)
    job = replace(setting.job(trial.phase, replicate), thresholds=trial.thresholds, keep_model=folder is not None)
    outcome = setting.train(job)
    if folder:
        _save(folder, setting, outcome)
    if (outcome.run.state, outcome.run.returns) != (run.state, run.returns):
        raise StudyError(
            f"the replay scores {figure(outcome.run.score)}, but the stored run {figure(run.score)} ({run.state}). "
            "The environment cannot be seeded, or its code, its data, a library or the processor is another one"
        )
    same = f"all {len(run.returns)} returns are the same, with a mean of {figure(run.score)}"
    return f"Replayed {setting} on seed {seed}: {same if run.returns else 'it diverged again'}."


def _flags_for(trial: Trial) -> str:
    return f"--arm {trial.arm}" if trial.setting is None else f"--arm {trial.arm} --trial {trial.setting}"


def _new_folder(to: str | None) -> Path | None:
    if to and Path(to).exists() and (Path(to).is_file() or any(Path(to).iterdir())):
        raise InputError(f"{to} exists and is not an empty folder; choose another --to")
    return Path(to) if to else None


def _save(folder: Path, setting: Setting, outcome: Outcome) -> None:
    record = json.dumps({"arm": setting.arm, "trial": setting.number, "params": setting.params} | asdict(outcome.run))
    for name, content in (outcome.files | {"run.json": record.encode()}).items():
        write_whole(folder / name, content)
