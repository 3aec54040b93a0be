"""One function for each command. Each imports what it needs, since some of that takes seconds."""

import ctypes
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner.errors import InputError, suggest
from tuner.files import write_whole
from tuner.text import duration, printable


def run(args: Namespace) -> None:
    from tuner.coordinator.study import conduct

    with _output_to_stderr():
        analysis = conduct(_study_file(args), args.out, args.workers, args.storage, args.cluster)
    _print(analysis, args)


def init(args: Namespace) -> None:
    from tuner.algorithms import BUILT_IN
    from tuner.handover.starter import starter_file, unknown_env, zoo_starter_file

    if args.algorithm not in BUILT_IN:
        raise InputError(f"there is no starter file for '{args.algorithm}'. {suggest(args.algorithm, BUILT_IN)}")
    algorithm, timesteps = BUILT_IN[args.algorithm], _timesteps(args)
    if args.from_zoo:
        text, notes = zoo_starter_file(Path(args.from_zoo), algorithm, args.env, timesteps)
    else:
        text, notes = starter_file(algorithm, args.env, timesteps), []
    _deliver(text, args.to, notes + unknown_env(args.env))


def check(args: Namespace) -> None:
    from tuner.coordinator.study import check_study
    from tuner.executors.processes import usable_cores

    study, checked = check_study(_study_file(args))
    search_runs = dict.fromkeys(study.tuned_arms(), study.search.runs)
    runs = {arm: study.search.repeats * (search_runs.get(arm, 0) + study.test.seeds) for arm in study.arms}
    _say(f"{study.name} is valid.")
    for finding in checked.findings:
        if finding not in checked.warnings:
            _say(f"  Environment: {finding}")
    for arm, engine in checked.engines.items():
        _say(f"  {arm}: {runs[arm]:,} runs. Engine: {engine}.")
    if len(checked.seconds) == len(runs):
        seconds = sum(runs[arm] * checked.seconds[arm] for arm in runs) / usable_cores()
        _say(
            f"It should take about {duration(seconds)} on {usable_cores()} workers, judged by the middle of the ranges."
        )
    _warn(checked.warnings)


def show(args: Namespace) -> None:
    _print(_analysis(args), args)


def report(args: Namespace) -> None:
    from tuner.pages.figures import all_figures
    from tuner.pages.report import write_report, write_tables

    analysis = _analysis(args)
    for path in (write_report(analysis, all_figures(analysis)), *(write_tables(analysis) if args.csv else ())):
        _say(path)


def dashboard(args: Namespace) -> None:
    from tuner.cli.server import serve_dashboard
    from tuner.storage.opening import find_folder, reading

    if not 0 < args.port < 65536:
        raise InputError(f"--port must be from 1 to 65535, not {args.port}")
    with reading(find_folder(args.folder), args.storage) as (store, _):
        serve_dashboard(store.database.optuna, args.port)


def retrain(args: Namespace) -> None:
    from tuner.handover import retraining
    from tuner.handover.setting import choose

    analysis, timesteps = _analysis(args), _timesteps(args)
    if args.replay is None:
        setting = choose(analysis, args.arm, args.trial, args.repeat)
        _say(retraining.retrain(analysis, setting, args.seed, timesteps, args.to))
    elif args.seed is not None or timesteps:
        raise InputError("--replay repeats a run as it was, so it takes neither --seed nor --timesteps")
    else:
        _say(retraining.replay(analysis, args.replay, args.arm, args.trial, args.repeat, args.to))


def export(args: Namespace) -> None:
    from tuner.handover import script, zoo_export
    from tuner.handover.setting import choose

    analysis = _analysis(args)
    setting = choose(analysis, args.arm, args.trial, args.repeat)
    if args.format == "script":
        _deliver(script.training_script(setting), args.to, script.caveats(setting))
    elif args.format == "zoo":
        _deliver(zoo_export.entry_file(setting), args.to, zoo_export.caveats(setting))
    else:
        _say(zoo_export.write_enjoy_folder(analysis, setting, Path(args.to or analysis.folder / "zoo")))
        _warn([each for each in zoo_export.caveats(setting) if "lacks MaskablePPO" in each])


def _analysis(args: Namespace) -> Any:
    from tuner.results import load_analysis

    return load_analysis(args.folder, args.storage)


def _print(analysis: Any, args: Namespace) -> None:
    from tuner.cli.printing import print_json, print_results

    (print_json if args.json else print_results)(analysis)


def _study_file(args: Namespace) -> Any:
    from tuner.study_file.loading import StudyFile
    from tuner.study_file.yaml_text import Document

    overrides = {}
    for setting in args.set:
        key, _, value = setting.partition("=")
        if not (key.strip() and value.strip()):
            raise InputError(f"--set takes KEY=VALUE, as in search.runs=20, not '{setting}'")
        overrides[key.strip()] = Document(value, f"--set {key}").content
    return StudyFile(args.study, overrides)


def _timesteps(args: Namespace) -> int | None:
    from tuner.study_file.model import Timesteps
    from tuner.values import validate

    return None if args.timesteps is None else validate(Timesteps, args.timesteps, ("--timesteps",))


def _deliver(text: str, path: str | None, notes: list[str]) -> None:
    if path is None:
        print(text, end="")
    elif Path(path).exists():
        raise InputError(f"{path} exists; remove it, or choose another --to")
    else:
        write_whole(Path(path), text)
        _say(f"Wrote {path}")
    _warn(notes)


def _say(text: object) -> None:
    print(printable(text))


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Standard output is for the result, whatever the user's modules print, from C too."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
