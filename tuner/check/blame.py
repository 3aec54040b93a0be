"""Turning an error in the check into the key of the study file that caused it, and a remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb

import gymnasium as gym

from tuner.envs.building import argument_defaults
from tuner.errors import BadKey, InputError, Key, suggest
from tuner.jobs import OtherTraits
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import Study, key_of


@contextmanager
def blaming(key: Key, preface: str = "") -> Iterator[None]:
    """Blame a key for the errors of many kinds with which SB3 refuses what does not suit it."""
    try:
        yield
    except BadKey:
        raise
    except (ValueError, TypeError, AssertionError, NotImplementedError, KeyError) as error:
        reason = _on_one_line(error) or type(error).__name__
        raise BadKey(key, preface + reason) from None


@contextmanager
def blaming_env(key: Key, spec: EnvSpec, study: Study) -> Iterator[None]:
    """Blame a key for the errors which say that the study names its environment wrongly."""
    try:
        yield
    except OtherTraits:
        raise
    except BadKey as error:
        blamed = key if error.key == ("env",) else error.key
        raise BadKey(blamed, error.reason) from None
    except gym.error.UnregisteredEnv:
        raise _unregistered(key, spec) from None
    except FileNotFoundError as error:
        if not isinstance(error.filename, str | Path) or Path(error.filename).is_absolute():
            raise
        raise _missing_file(key, error.filename, study) from None
    except (InputError, gym.error.Error, ImportError, TypeError) as error:
        if not (isinstance(error, InputError) or _while_building(error)):
            raise
        raise _cannot_build(key, spec, study, _on_one_line(error)) from None


def _on_one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _unregistered(key: Key, spec: EnvSpec) -> BadKey:
    if re.search(r"^ALE/|NoFrameskip-v", spec.id) and ":" not in spec.id:
        hint = f"Atari games are registered when ale-py is imported, so write ale_py:{spec.id}"
    else:
        name = spec.id.rpartition(":")[2]
        hint = suggest(name, gym.registry, otherwise="Name your own as module:id or module:Class.")
    return BadKey(key, f"Gymnasium has no '{spec.id}'. {hint}")


def _missing_file(key: Key, filename: str | Path, study: Study) -> BadKey:
    folders = [folder for folder in study.module_paths if Path(folder, filename).exists()]
    start = folders[0] if folders else "the folder that has it"
    return BadKey(key, f"it opens {filename}, which is not in {Path.cwd()}. Start from {start}")


def _cannot_build(key: Key, spec: EnvSpec, study: Study, error: str) -> BadKey:
    """Explain an error in building. An argument that is not taken is blamed where it was written."""
    unexpected = re.search(r"(?:(\w+)\.__init__\(\) )?got an unexpected keyword argument '([^']+)'", error)
    if not unexpected:
        return BadKey(key, f"cannot build {spec.id}: {error}")
    class_name = unexpected[1] or ""
    argument = unexpected[2]
    owner = _owner_of(argument, class_name, spec)
    known = argument_defaults(spec, owner)
    hint = suggest(argument, known, otherwise="" if known else "Remove it.")
    blamed = _where_written(argument, owner, key, spec, study)
    return BadKey(blamed, f"{owner} takes no argument '{argument}'. {hint}")


def _owner_of(argument: str, class_name: str, spec: EnvSpec) -> str:
    """Name the one that was given an argument: the environment, or one of its wrappers."""
    wrappers: list[str] = []
    for entry in spec.wrappers:
        wrappers += [name for name, kwargs in entry.items() if argument in kwargs]
    if wrappers and (argument not in spec.kwargs or wrappers[0].endswith(class_name)):
        return wrappers[0]
    return spec.id


def _where_written(argument: str, owner: str, key: Key, spec: EnvSpec, study: Study) -> Key:
    is_of_env = owner == spec.id
    if key == ("env",):  # the environment of training, which an arm's params add to
        for name, arm in reversed(study.arms.items()):
            if is_of_env and argument in (arm.params.get("env_kwargs") or ()):
                return (*key_of(name), "params", "env_kwargs", argument)
            if owner in str(arm.params.get("env_wrapper")):
                return (*key_of(name), "params", "env_wrapper")
    if is_of_env and argument in spec.kwargs:
        return (*key, "kwargs", argument)
    return key


def _while_building(error: Exception) -> bool:
    functions = [frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)]
    return "build_env" in functions or "home_modules" in functions
