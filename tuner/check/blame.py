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
    """SB3 refuses what does not suit it with errors of many kinds."""
    try:
        yield
    except BadKey:
        raise
    except (ValueError, TypeError, AssertionError, NotImplementedError, KeyError) as error:
        raise BadKey(key, preface + (" ".join(str(error).split()) or type(error).__name__)) from None


@contextmanager
def blaming_env(key: Key, spec: EnvSpec, study: Study) -> Iterator[None]:
    """For the errors that say that the study names its environment wrongly."""
    try:
        yield
    except OtherTraits:
        raise
    except BadKey as error:
        raise BadKey(key if error.key == ("env",) else error.key, error.reason) from None
    except gym.error.UnregisteredEnv:
        own = "Name your own as module:id or module:Class."
        hint = suggest(spec.id.rpartition(":")[2], gym.registry, otherwise=own)
        if re.search(r"^ALE/|NoFrameskip-v", spec.id) and ":" not in spec.id:
            hint = f"Atari games are registered when ale-py is imported, so write ale_py:{spec.id}"
        raise BadKey(key, f"Gymnasium has no '{spec.id}'. {hint}") from None
    except FileNotFoundError as error:
        if not isinstance(error.filename, str | Path) or Path(error.filename).is_absolute():
            raise
        places = [place for place in study.module_paths if Path(place, error.filename).exists()]
        remedy = f"Start from {places[0]}" if places else "Start from the folder that has it"
        raise BadKey(key, f"it opens {error.filename}, which is not in {Path.cwd()}. {remedy}") from None
    except (InputError, gym.error.Error, ImportError, TypeError) as error:
        if not (isinstance(error, InputError) or _while_building(error)):
            raise
        raise _cannot_build(key, spec, study, " ".join(str(error).split())) from None


def _cannot_build(key: Key, spec: EnvSpec, study: Study, error: str) -> BadKey:
    """An argument that is not taken is blamed where it was written."""
    unexpected = re.search(r"(?:(\w+)\.__init__\(\) )?got an unexpected keyword argument '([^']+)'", error)
    if not unexpected:
        return BadKey(key, f"cannot build {spec.id}: {error}")
    class_name, argument = unexpected[1] or "", unexpected[2]
    owner = _owner_of(argument, class_name, spec)
    known = argument_defaults(spec, owner)
    hint = suggest(argument, known, otherwise="" if known else "Remove it.")
    return BadKey(_where_written(argument, owner, key, spec, study), f"{owner} takes no argument '{argument}'. {hint}")


def _owner_of(argument: str, class_name: str, spec: EnvSpec) -> str:
    """The environment, or one of its wrappers."""
    wrappers = [name for each in spec.wrappers for name, kwargs in each.items() if argument in kwargs]
    if wrappers and (argument not in spec.kwargs or wrappers[0].endswith(class_name)):
        return wrappers[0]
    return spec.id


def _where_written(argument: str, owner: str, key: Key, spec: EnvSpec, study: Study) -> Key:
    if key == ("env",):  # that of training, which an arm's params add to
        for arm, given in reversed(study.arms.items()):
            if owner == spec.id and argument in (given.params.get("env_kwargs") or ()):
                return (*key_of(arm), "params", "env_kwargs", argument)
            if owner in str(given.params.get("env_wrapper")):
                return (*key_of(arm), "params", "env_wrapper")
    return (*key, "kwargs", argument) if owner == spec.id and argument in spec.kwargs else key


def _while_building(error: Exception) -> bool:
    return any(frame.f_code.co_name in ("build_env", "home_modules") for frame, _ in walk_tb(error.__traceback__))
