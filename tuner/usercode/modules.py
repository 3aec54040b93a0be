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
from tuner.usercode.data_files import source_of, watched

_LIBRARIES = (
    "tuner",
    "stable-baselines3",
    "sb3-contrib",
    "gymnasium",
    "torch",
    "numpy",
    "numba",
    "optuna",
    "mujoco",
)
_OLD_GYM = "It needs the old gym API. In tuner's checkout, run: pip install '.[gym]'"


class _Effects(NamedTuple):
    """What importing a module left behind in the process. A script would go on from there."""

    folder: str | None  # if it changed the current one
    restore_generators: Callable[[], None]  # puts the global ones in that state again


_effects: dict[str, _Effects] = {}  # by the module's name
_added_paths: set[str] = set()


def add_paths(paths: Sequence[str]) -> None:
    """Look for modules in these folders first.

    A module of the same name that was imported from another study's folder is forgotten.
    """
    if sys.path[: len(paths)] == list(paths):
        return
    later_paths = [path for path in sys.path if path not in paths]
    sys.path[:] = [*paths, *later_paths]
    _added_paths.update(paths)
    _forget_shadowed_modules(paths)


def _forget_shadowed_modules(paths: Sequence[str]) -> None:
    other_studies_paths = _added_paths - set(paths)
    for name, module in list(sys.modules.items()):
        relative_path = os.sep + name.replace(".", os.sep)
        found_in = source_of(module).rpartition(relative_path)[0]
        if found_in in other_studies_paths and PathFinder.find_spec(_top_level(name), list(paths)):
            del sys.modules[name]


def import_module(name: str) -> Any:
    """Import a user's module, without letting it change the current folder or the global generators."""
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
        raise InputError(f"cannot import '{name}': {_why_not_imported(name, error)}") from error


def _why_not_imported(name: str, error: Exception) -> str:
    reason = f"{type(error).__name__}: {error}"
    if not isinstance(error, ModuleNotFoundError):
        return reason
    if f"{name}.".startswith(f"{error.name}."):  # it is missing itself, and not something that it imports
        reason = "it is not beside the study file, in the current folder, or installed"
    if error.name == "gym":
        reason += f". {_OLD_GYM}"
    return reason


@contextmanager
def _effects_held_back(name: str) -> Iterator[None]:
    """Record what the block does to the current folder and the global generators, and then undo it.

    The generators start from seed 0, so data that a module draws is the same in every worker.
    """
    folder_before = str(Path.cwd())
    restore_generators = _saved_generators()
    _seed_generators()
    try:
        yield
        folder_after = str(Path.cwd())
        new_folder = folder_after if folder_after != folder_before else None
        _effects[name] = _Effects(new_folder, _saved_generators())
    finally:
        os.chdir(folder_before)
        restore_generators()


def _seed_generators() -> None:
    import numpy as np

    np.random.seed(0)
    random.seed(0)
    torch = sys.modules.get("torch")  # it is imported in every worker that trains agents
    if torch:
        torch.default_generator.manual_seed(0)


def _saved_generators() -> Callable[[], None]:
    """Return a function that puts the global generators back in their present state."""
    import numpy as np

    saved: list[tuple[Any, Any]] = [
        (np.random.set_state, np.random.get_state()),
        (random.setstate, random.getstate()),
    ]
    torch = sys.modules.get("torch")
    if torch:
        saved.append((torch.set_rng_state, torch.get_rng_state()))

    def restore() -> None:
        for set_state, state in saved:
            set_state(state)

    return restore


def enter_folder_of(name: str) -> None:
    """Go to the folder that importing the module went to, if it did."""
    effects = _effects.get(name)
    if effects and effects.folder:
        os.chdir(effects.folder)


def resume_generators_of(name: str) -> None:
    """Put the global generators in the state that importing the module left them in."""
    if name in _effects:
        _effects[name].restore_generators()


def load(name: str) -> Any:
    """Import and return the object called `module:name` or `module.name`."""
    module_name, attribute = split(name)
    if not module_name:
        raise InputError(f"'{name}' needs its module, as in my_module:{name}")
    module = import_module(module_name)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        if module_name == "__main__":
            message = f"'{attribute}' is not defined in the notebook or script that is running"
            raise InputError(message) from None
        public = [member for member in vars(module) if not member.startswith("_")]
        hint = suggest(attribute, public)
        raise InputError(f"'{module_name}' has no '{attribute}'. {hint}") from None


def split(name: str) -> tuple[str, str]:
    """Split `module:name` or `module.name` into the module and the name."""
    separator = ":" if ":" in name else "."
    module, _, attribute = name.rpartition(separator)
    return module, attribute


def local_files(modules: Iterable[str], paths: Sequence[str]) -> dict[str, Path]:
    """Find the source files of the `modules` that lie in `paths`, and of all that they import from there.

    The keys are relative to the folder that the module was found in. Nothing is imported.
    """
    files: dict[str, Path] = {}
    wanted = {_top_level(name) for name in modules}
    seen = {"", "tuner"}
    while wanted - seen:
        name = min(wanted - seen)
        seen.add(name)
        source = _find_source(name, paths)
        if source is None:
            continue
        module_files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
        for file in module_files:
            files[file.relative_to(source.parent).as_posix()] = file
            wanted.update(_imports(file))
    return files


def _find_source(name: str, paths: Sequence[str]) -> Path | None:
    """The file of a module, or the folder of a package, if it lies in `paths`."""
    spec = PathFinder.find_spec(name, list(paths))
    if spec is None:
        return None
    if spec.origin is None and name in sys.stdlib_module_names:  # a plain folder that shares the name
        return None
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin or "")


def _imports(file: Path) -> Iterator[str]:
    """Yield the top-level modules that a source file imports."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing it gives the better error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (_top_level(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield _top_level(node.module)
        elif isinstance(node, ast.keyword) and node.arg == "entry_point":  # Gymnasium imports these later
            entry_point = str(getattr(node.value, "value", ""))
            yield _top_level(entry_point.partition(":")[0])


def _top_level(module_name: str) -> str:
    return module_name.partition(".")[0]


def versions() -> dict[str, str]:
    """The versions of Python, and of the installed libraries that can change a run's result."""
    installed = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            installed[name] = metadata.version(name)
    return installed


def version_differences(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Describe each version that has changed, as in "torch 2.5 -> 2.6"."""
    changed = [name for name in old if name in new and new[name] != old[name]]
    return [f"{name} {old[name]} -> {new[name]}" for name in changed]
