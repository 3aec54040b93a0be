"""One function for each command. Each imports what it needs, since some of that takes seconds."""

import ctypes
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.tools.files import write_whole
from tuner.tools.text import counted, duration, printable


def run(args: Namespace) -> None:
    from tuner.coordinator.study import conduct

    with _output_to_stderr():
        analysis = conduct(_study_file(args), args.out, _options(args))
    _print(analysis, args)


def finish(args: Namespace) -> None:
    from tuner.coordinator import study

    with _output_to_stderr():
        analysis = study.finish(args.folder, _options(args))
    _print(analysis, args)


def ablate(args: Namespace) -> None:
    from tuner.coordinator import ablation

    with _output_to_stderr():
        analysis = ablation.ablate(args.folder, args.arm, args.seeds, _options(args))
    _print(analysis, args)


def recheck(args: Namespace) -> None:
    from tuner.coordinator.recheck import RecheckFile
    from tuner.coordinator.study import conduct
    from tuner.storage.foreign import read_study
    from tuner.study_file.model import Runs
    from tuner.tools.values import validate

    sizes = [validate(Runs, getattr(args, name), (f"--{name}",)) for name in ("top", "runs", "seeds")]
    with _output_to_stderr():
        file = RecheckFile(read_study(args.url, args.name), args.objective, args.study, *sizes)
        analysis = conduct(file, args.out, _options(args))
    _print(analysis, args)


def init(args: Namespace) -> None:
    from tuner.handover.starter import find_starter, look_at, starter_file, zoo_starter_file

    timesteps = _timesteps(args)
    with _output_to_stderr():
        algorithm, arms = find_starter(args.algorithm)
        traits, warnings = look_at(args.env)
    if args.from_zoo:
        text, notes = zoo_starter_file(Path(args.from_zoo), algorithm, args.env, timesteps, traits)
    else:
        text = starter_file(algorithm, args.env, timesteps, traits)
        notes = []
    _deliver(text + arms, args.to, notes + warnings)


def check(args: Namespace) -> None:
    from tuner.check.running import notices_of
    from tuner.coordinator.study import check_study
    from tuner.records.notices import warnings_among
    from tuner.tools.quota import usable_cores

    if args.workers is not None and args.workers < 0:
        raise InputError(f"--workers must be 0 or more, not {args.workers}")
    workers = usable_cores() if args.workers is None else max(args.workers, 1)
    file = _study_file(args)
    study, reports = check_study(file, workers, times_functions=args.workers is not None)
    plan = _plan_lines(study, reports, 1 if any(report.handling.alone for report in reports.values()) else workers)
    notices = notices_of(reports)
    _say(f"{study.name} is valid.")
    for notice in notices:
        if notice.is_finding and not notice.warns:
            _say(f"  Environment: {notice}")
    for line in plan:
        _say(line)
    _warn([*warnings_among(notices), *file.remarks(study)])


def _plan_lines(study: Any, reports: Any, workers: int) -> list[str]:
    from tuner.coordinator.costs import Costs
    from tuner.coordinator.planning import Planner, too_short
    from tuner.history import Header, History
    from tuner.pages.plan import engines_of_arm, runs_of_arm, what_the_test_proves

    costs = Costs(History(Header(study=study, method=0)), reports)
    planner = Planner(study, costs, workers)
    least = planner.smallest().seconds
    if study.limits.time and least > study.limits.time:
        raise too_short(study, least, workers)

    plan = planner.plan()
    lines = []
    for arm in study.arms:
        runs = runs_of_arm(study, arm, plan.search_runs, plan.race_runs, plan.test_seeds)
        engines = engines_of_arm({task: report.engines[arm] for task, report in reports.items()})
        lines.append(f"  {arm}: {runs}. {engines}")
    total = f"It should take about {duration(plan.seconds)} on {counted(workers, 'worker')}"
    if study.limits.time:
        test = f"of which the test needs about {duration(plan.test_seconds)}"
        lines.append(f"{total}, {test}. The study adjusts this plan to the runs' real times.")
    elif costs.are_known:
        lines.append(f"{total}, judged by a few settings.")
    if proof := what_the_test_proves(study, plan.test_seeds):
        lines.append(proof)
    return lines


def show(args: Namespace) -> None:
    _print(_analysis(args), args)


def report(args: Namespace) -> None:
    from tuner.coordinator.publisher import restore_pages
    from tuner.pages.figures import all_charts
    from tuner.pages.report import write_report, write_tables

    analysis = _analysis(args)
    restore_pages(analysis.folder, args.storage)
    charts = all_charts(analysis)
    for path in (write_report(analysis, charts), *(write_tables(analysis) if args.csv else ())):
        _say(path)
    if args.to is not None:
        from tuner.pages.paper import write_paper

        paths, warnings = write_paper(analysis, charts, Path(args.to))
        for path in paths:
            _say(path)
        _warn(warnings)


def dashboard(args: Namespace) -> None:
    from tuner.cli.server import serve_dashboard

    if not 0 < args.port < 65536:
        raise InputError(f"--port must be from 1 to 65535, not {args.port}")
    serve_dashboard(args.folder, args.storage, args.port)


def video(args: Namespace) -> None:
    from tuner.handover.video import record

    for line in record(_analysis(args).on_task(args.task), args.arm, args.episodes, args.to):
        _say(line)


def retrain(args: Namespace) -> None:
    from tuner.handover import retraining

    analysis = _analysis(args).on_task(args.task)
    timesteps = _timesteps(args)
    if args.replay is None:
        _say(retraining.retrain(analysis, _setting(analysis, args), args.seed, timesteps, args.to))
    elif args.seed is not None or timesteps:
        raise InputError("--replay repeats a run as it was, so it takes neither --seed nor --timesteps")
    else:
        _say(retraining.replay(analysis, args.replay, args.arm, args.trial, args.repeat, args.to))


def export(args: Namespace) -> None:
    if args.format == "onnx":
        _export_agent(args)
    else:
        _export_setting(args)


def _export_agent(args: Namespace) -> None:
    from tuner.handover.onnx_export import export_agent

    if args.trial is not None or args.repeat is not None:
        raise InputError("--format onnx exports a trained agent, so it takes neither --trial nor --repeat")
    if args.to is None:
        raise InputError("--format onnx needs a file, as in --to agent.onnx")
    with _output_to_stderr():
        message, warnings = export_agent(_analysis(args).on_task(args.task), args.arm, Path(args.to))
    _say(message)
    _warn(warnings)


def _export_setting(args: Namespace) -> None:
    from tuner.handover import script, zoo_export

    analysis = _analysis(args).on_task(args.task)
    setting = _setting(analysis, args)
    if args.format == "script":
        _deliver(script.training_script(setting), args.to, script.caveats(setting))
    elif args.format == "zoo":
        _deliver(zoo_export.entry_file(setting), args.to, zoo_export.caveats(setting))
    else:
        message, warnings = zoo_export.write_enjoy_folder(analysis, setting, Path(args.to or analysis.folder / "zoo"))
        _say(message)
        _warn(warnings)


def _options(args: Namespace) -> Any:
    from tuner.coordinator.study import Options

    return Options(args.workers, args.cluster, getattr(args, "storage", None), started=args.started)


def _setting(analysis: Any, args: Namespace) -> Any:
    from tuner.handover.setting import choose

    return choose(analysis, args.arm, args.trial, args.repeat)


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
    from tuner.tools.values import Count, validate

    if args.timesteps is None:
        return None
    key = ("--timesteps",)
    return validate(Timesteps, validate(Count, args.timesteps, key), key)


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
