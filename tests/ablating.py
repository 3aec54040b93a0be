"""An ablation of a study that is held in memory."""

from dataclasses import replace
from pathlib import Path

from tuner.analysis import Analysis
from tuner.analysis.ablation_runs import standing_ablation
from tuner.coordinator.ablation import run_ablation, set_plan
from tuner.coordinator.ablation_plan import plan_ablation
from tuner.coordinator.course import Course
from tuner.coordinator.runner import Runner
from tuner.executors.inline import Inline
from tuner.pages.ablation import ablation_keys


def ablate_in_memory(history, seeds):
    repeat = Analysis(history, Path()).repeat_of("main")
    implied = {task: {} for task in history.study.task_names()}
    plan = standing_ablation(history, "main", repeat) or plan_ablation(history, "main", repeat, implied)
    set_plan(history, "main", replace(plan, seeds=seeds))
    runner = Runner(Inline(), history.study, history, history.study.workplace(), Path())
    run_ablation(Course(history, runner, Path()), "main")
    return ablation_keys(Analysis(history, Path()))
