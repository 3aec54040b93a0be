"""Importing the user's code by name, and finding the files that it is made of."""

import ast
import importlib
import os
import platform
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from tuner.errors import InputError, suggest
from tuner.usercode.data_files import watched

_LIBRARIES = ("tuner", "stable-baselines3", "sb3-contrib", "gymnasium", "torch", "numpy", "numba", "optuna", "mujoco")
_added: set[str] = set()
_OLD_GYM = "It needs the old gym API. In tuner's checkout, run: pip install '.[gym]'"


class _Effects(NamedTuple):
    """What importing a module left behind in the process. A script would go on from there."""

    folder: str | None  # if it changed the current one
    generators: Callable[[], None]  # puts the global ones in that state again


_effects: dict[str, _Effects] = {}


def add_paths(paths: Sequence[str]) -> None:
    """Look there first. A module of the same name from another study's folder is forgotten."""
    if sys.path[: len(paths)] == list(paths):
        return
    sys.path[:] = [*paths, *(path for path in sys.path if path not in paths)]
    others = _added - set(paths)
    _added.update(paths)
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        found_in = file.rpartition(os.sep + name.replace(".", os.sep))[0]
        if found_in in others and PathFinder.find_spec(name.partition(".")[0], list(paths)):
            del sys.modules[name]


def import_module(name: str) -> Any:
    if name.endswith(".py") or "/" in name:
        module = name.removesuffix(".py").strip("./").replace("/", ".")
        raise InputError(f"'{name}' is a path; name the module, as in {module}, and see module_paths")
    if name in sys.modules:
        return importlib.import_module(name)
    importlib.invalidate_caches()  # the file may be newer than Python's listing of its folder
    try:
        with _effects_held_back(name), watched():
            return importlib.import_module(name)
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        reason = (
            "it is not beside the study file, in the current folder, or installed"
            if absent
            else f"{type(error).__name__}: {error}"
        )
        hint = f". {_OLD_GYM}" if isinstance(error, ModuleNotFoundError) and error.name == "gym" else ""
        raise InputError(f"cannot import '{name}': {reason}{hint}") from error


@contextmanager
def _effects_held_back(name: str) -> Iterator[None]:
    """The global generators start from seed 0, so data that a module draws is the same in every worker."""
    import numpy as np

    folder, restore_generators = str(Path.cwd()), _saved_generators()
    np.random.seed(0)
    random.seed(0)
    if torch := sys.modules.get("torch"):  # as it is in every worker that trains agents
        torch.default_generator.manual_seed(0)
    try:
        yield
        left_in = str(Path.cwd())
        _effects[name] = _Effects(None if left_in == folder else left_in, _saved_generators())
    finally:
        os.chdir(folder)
        restore_generators()


def _saved_generators() -> Callable[[], None]:
    """A function that puts the global generators back in their present state."""
    import numpy as np

    saved: list[tuple[Any, Any]] = [(np.random.set_state, np.random.get_state()), (random.setstate, random.getstate())]
    if torch := sys.modules.get("torch"):
        saved.append((torch.set_rng_state, torch.get_rng_state()))

    def restore() -> None:
        for set_state, state in saved:
            set_state(state)

    return restore


def enter_folder_of(name: str) -> None:
    """Go to the folder that importing the module went to, if it did."""
    if name in _effects and (folder := _effects[name].folder):
        os.chdir(folder)


def resume_generators_of(name: str) -> None:
    """Put the global generators in the state that importing the module left them in."""
    if name in _effects:
        _effects[name].generators()


def load(name: str) -> Any:
    """The object called `module:name` or `module.name`."""
    module_name, attribute = split(name)
    if not module_name:
        raise InputError(f"'{name}' needs its module, as in my_module:{name}")
    module = import_module(module_name)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        if module_name == "__main__":
            raise InputError(f"'{attribute}' is not defined in the notebook or script that is running") from None
        public = [each for each in vars(module) if not each.startswith("_")]
        raise InputError(f"'{module_name}' has no '{attribute}'. {suggest(attribute, public)}") from None


def split(name: str) -> tuple[str, str]:
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    return module, attribute


def local_files(modules: Iterable[str], paths: Sequence[str]) -> dict[str, Path]:
    """The source of those `modules` that lie in `paths`, and of all that they import from there.

    The keys are relative to the folder that the module was found in. Nothing is imported.
    """
    files: dict[str, Path] = {}
    waiting, seen = {name.partition(".")[0] for name in modules}, {"", "tuner"}
    while waiting - seen:
        name = min(waiting - seen)
        seen.add(name)
        spec = PathFinder.find_spec(name, list(paths))
        if spec is None or (spec.origin is None and name in sys.stdlib_module_names):
            continue
        top = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
        for file in sorted(top.rglob("*.py")) if top.is_dir() else [top]:
            files[file.relative_to(top.parent).as_posix()] = file
            waiting.update(_imports(file))
    return files


def _imports(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing it gives the better error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.keyword) and node.arg == "entry_point":  # Gymnasium imports these later
            yield str(getattr(node.value, "value", "")).partition(":")[0].partition(".")[0]


def versions() -> dict[str, str]:
    """Of what can change a run's result."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def version_differences(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [f"{name} {old[name]} -> {new[name]}" for name in old if new.get(name, old[name]) != old[name]]
