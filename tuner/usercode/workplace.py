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


def defined_in_main(names: Iterable[str]) -> dict[str, Any]:
    """The objects that those among `names` which are `__main__:name` stand for."""
    wanted = {found[1] for name in names if (found := re.match(r"__main__[:.](\w+)", name))}
    return {name: value for name, value in vars(sys.modules["__main__"]).items() if name in wanted}


def bytecode_of(value: Any) -> bytes:
    """It changes when a function, or a method of a class, is defined in another way. A cell has no file to hash."""
    if isinstance(value, type):
        bases = [base for base in value.__mro__ if base.__module__ == "__main__"]
        return b"".join(bytecode_of(member) for base in bases for member in vars(base).values())
    code = getattr(value, "__code__", value)
    if isinstance(code, CodeType):
        return code.co_code + b"".join(map(bytecode_of, (*code.co_consts, *code.co_names)))
    return repr(value).encode() if isinstance(value, int | float | str) else b""


@dataclass(frozen=True)
class Definitions:
    """What a notebook or script defined or registered itself. No other process can import that, so it is sent."""

    pickled: bytes = b""
    problem: str = ""  # why it cannot be sent. That matters only once another process needs it
    origin: str = ""

    @classmethod
    def of(cls, names: Iterable[str]) -> "Definitions":
        """Of those among `names` that are `__main__:name`, or ids that this process registered."""
        names, registered = set(names), {}
        for package in {"gym", "gymnasium"} & sys.modules.keys():
            registry = sys.modules[package].envs.registry
            for env_id in {name.removeprefix("__main__:") for name in names} & registry.keys():
                entry = registry[env_id].entry_point
                if not str(entry).startswith(f"{package}."):
                    registered[package, env_id] = registry[env_id]
                    names.add(str(entry))
        defined = defined_in_main(names)
        if not (defined or registered):
            return cls()
        try:
            return cls(cloudpickle.dumps((defined, registered)), origin=_THIS_PROCESS)
        except Exception as error:  # pickling runs the user's code, which may raise anything
            what = ", ".join(sorted([*defined, *(env_id for _, env_id in registered)]))
            problem = f"cannot send {what} to a worker ({error}). Move it to a module, or use 0 workers"
            return cls(problem=problem, origin=_THIS_PROCESS)

    def install(self) -> None:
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
    paths: list[str] = field(default_factory=list)  # where the user's modules are
    folder: str = field(default_factory=lambda: str(Path.cwd()))  # where relative paths start
    definitions: Definitions = Definitions()

    def enter(self) -> None:
        """Whoever runs a task in the user's own process goes back to the earlier folder afterwards."""
        modules.add_paths(self.paths)
        os.chdir(self.folder)
        if self.definitions != _entered.get("definitions"):
            self.definitions.install()
        _entered.update(paths=self.paths, definitions=self.definitions)

    @contextmanager
    def visited(self) -> Iterator[None]:
        """Afterwards the user's process is in its own folder again, and has its own definitions."""
        main = vars(sys.modules["__main__"])
        own = dict(main)
        try:
            with chdir("."):
                self.enter()
                yield
        finally:
            main.update(own)
            _entered.pop("definitions", None)


_entered: dict[str, Any] = {}


def current_workplace() -> Workplace:
    """For a process that a task starts."""
    return Workplace(**_entered)
