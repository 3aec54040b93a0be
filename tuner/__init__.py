"""Optuna studies for Stable-Baselines3 whose winners hold on fresh seeds.

The names in `__all__` are the public API. Everything in the submodules may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner.errors import InputError, StudyError

if TYPE_CHECKING:
    from tuner.coordinator.objective import objective
    from tuner.coordinator.study import run_study
    from tuner.envs.seeder import Seeder
    from tuner.envs.spaces import AsFloats, StartAtZero
    from tuner.envs.statistics import with_statistics
    from tuner.results import Results, load_results
    from tuner.study_file.arm_space import suggested
    from tuner.training.episodes import evaluate
    from tuner.training.seeded_ars import SeededARS

__all__ = [
    "AsFloats", "InputError", "Results", "SeededARS", "Seeder", "StartAtZero", "StudyError", "evaluate",
    "load_results", "objective", "run_study", "suggested", "with_statistics",
]  # fmt: skip

# Imported on first use, so that --help and reading results do not wait for torch.
_HOMES = {
    "run_study": "coordinator.study",
    "objective": "coordinator.objective",
    "load_results": "results",
    "Results": "results",
    "SeededARS": "training.seeded_ars",
    "evaluate": "training.episodes",
    "suggested": "study_file.arm_space",
    "Seeder": "envs.seeder",
    "StartAtZero": "envs.spaces",
    "AsFloats": "envs.spaces",
    "with_statistics": "envs.statistics",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute '{name}'")
    return getattr(import_module(f"tuner.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
