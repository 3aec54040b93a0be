"""Where the user's code lives: what a process needs in order to run it as the user's own process would."""

import os
import pickle
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from tuner.errors import InputError
from tuner.usercode import modules

_THIS_PROCESS = uuid.uuid4().hex
_entered: dict[str, Any] = {}  # the paths and definitions of the workplace that this process is in


def defined_in_main(names: Iterable[str]) -> dict[str, Any]:
    """Return the objects of the running notebook or script that `names` refer to as `__main__:name`."""
    matches = [re.match(r"__main__[:.](\w+)", name) for name in names]
    wanted = {match[1] for match in matches if match}
    return {name: value for name, value in vars(sys.modules["__main__"]).items() if name in wanted}


def bytecode_of(value: Any) -> bytes:
    """Return bytes that change when a function, or a method of a class, is defined in another way.

    They stand in for the source, since a notebook's cell has no file to hash.
    """
    if isinstance(value, type):
        members: list[Any] = []
        for base in value.__mro__:
            if base.__module__ == "__main__":
                members.extend(vars(base).values())
        return b"".join(map(bytecode_of, members))
    code = getattr(value, "__code__", value)
    if isinstance(code, CodeType):
        constants_and_names = (*code.co_consts, *code.co_names)
        return code.co_code + b"".join(map(bytecode_of, constants_and_names))
    if isinstance(value, int | float | str):
        return repr(value).encode()
    return b""


def _registered_envs(names: set[str]) -> dict[tuple[str, str], Any]:
    """The specs of the environments among `names` that this process registered, by package and id."""
    env_ids = {name.removeprefix("__main__:") for name in names}
    registered = {}
    for package in {"gym", "gymnasium"} & sys.modules.keys():
        registry = sys.modules[package].envs.registry
        for env_id in env_ids & registry.keys():
            spec = registry[env_id]
            is_built_in = str(spec.entry_point).startswith(f"{package}.")
            if not is_built_in:
                registered[package, env_id] = spec
    return registered


@dataclass(frozen=True)
class Definitions:
    """What a notebook or script defined or registered itself. No other process can import that, so it is sent."""

    pickled: bytes = b""
    problem: str = ""  # why it cannot be sent. That matters only once another process needs it
    origin: str = ""  # the process that has the originals

    @classmethod
    def of(cls, names: Iterable[str]) -> "Definitions":
        """Collect what `names` refer to: objects called `__main__:name`, and ids that this process registered."""
        names = set(names)
        registered = _registered_envs(names)
        entry_points = {str(spec.entry_point) for spec in registered.values()}
        defined = defined_in_main(names | entry_points)
        if not (defined or registered):
            return cls()
        try:
            return cls(cloudpickle.dumps((defined, registered)), origin=_THIS_PROCESS)
        except Exception as error:  # pickling runs the user's code, which may raise anything
            env_ids = [env_id for _, env_id in registered]
            what = ", ".join(sorted([*defined, *env_ids]))
            problem = f"cannot send {what} to a worker ({error}). Move it to a module, or use 0 workers"
            return cls(problem=problem, origin=_THIS_PROCESS)

    def install(self) -> None:
        """Define and register them in this process, unless they came from it."""
        if self.origin == _THIS_PROCESS:
            return
        if self.problem:
            raise InputError(self.problem)
        if self.pickled:
            defined, registered = pickle.loads(self.pickled)
            vars(sys.modules["__main__"]).update(defined)
            for (package, env_id), spec in registered.items():
                modules.import_module(package).envs.registry[env_id] = spec


@dataclass(frozen=True)
class Workplace:
    """The folders and definitions that the user's code needs in order to run."""

    paths: list[str] = field(default_factory=list)  # where the user's modules are
    folder: str = field(default_factory=lambda: str(Path.cwd()))  # where relative paths start
    definitions: Definitions = Definitions()

    def enter(self) -> None:
        """Set this process up to run the user's code.

        This changes the current folder. In the user's own process, the caller has to go back afterwards.
        """
        modules.add_paths(self.paths)
        os.chdir(self.folder)
        if self.definitions != _entered.get("definitions"):
            self.definitions.install()
        _entered.update(paths=self.paths, definitions=self.definitions)

    @contextmanager
    def visited(self) -> Iterator[None]:
        """Enter the workplace for one block. Afterwards the process has its own folder and definitions again."""
        main_globals = vars(sys.modules["__main__"])
        own_globals = dict(main_globals)
        try:
            with chdir("."):  # it comes back here, wherever the block goes
                self.enter()
                yield
        finally:
            main_globals.update(own_globals)
            _entered.pop("definitions", None)


def current_workplace() -> Workplace:
    """The workplace that this process is in, to hand to a process that it starts."""
    return Workplace(**_entered)
