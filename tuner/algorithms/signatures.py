"""The parameters of an SB3 class that a study names as module:Class, read from its constructor."""

import inspect
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import AfterValidator

from tuner.algorithms.definition import Algorithm
from tuner.algorithms.parameters import EXTRAS, NO_DEFAULT, NOISE, SHARED, Parameter, Parameters
from tuner.tools.values import Integer, Real

_NOT_FOR_STUDIES = {"self", "env", "seed", "tensorboard_log", "_init_setup_model"}
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_SIMPLE_KINDS = {"int": Integer, "float": Real, "bool": bool}


def class_parameters(cls: type, family: Algorithm) -> Parameters:
    """Return the parameters that a study can give to a class.

    The family gives the types of the arguments that it knows, and the class gives the defaults.
    """
    known = family.parameters
    arguments = list(_arguments(cls))
    own_names = own_arguments(cls)

    # The first of the alternatives is the constructor's own.
    parameters = {name: known[name] for name in (*SHARED, *family.alternatives[1:]) if name in known}
    if any(argument.name == "action_noise" for argument in arguments):
        parameters |= NOISE
    for name in own_names:
        parameters.pop(name, None)

    for argument in arguments:
        if argument.name in known and argument.name not in own_names:
            kind = known[argument.name].kind
        else:
            kind = _annotated_kind(argument.annotation)
        is_plain = isinstance(argument.default, bool | int | float)
        default = argument.default if is_plain else NO_DEFAULT
        parameters.setdefault(argument.name, Parameter(kind, default))
    return parameters


def own_arguments(cls: type) -> list[str]:
    """List the constructor's arguments whose names would otherwise mean something to tuner."""
    reserved = EXTRAS | NOISE
    return [argument.name for argument in _arguments(cls) if argument.name in reserved]


def _arguments(cls: type) -> Iterator[inspect.Parameter]:
    """Yield a constructor's named arguments, and its bases' as far as **kwargs hands them on."""
    mentioned: set[str] = set()  # by a subclass, which may give such an argument its own default
    for base in cls.__mro__:
        if "__init__" not in vars(base):
            continue
        constructor = vars(base)["__init__"]
        arguments = inspect.signature(constructor).parameters.values()
        for argument in arguments:
            if argument.kind not in _NAMED or argument.name in _NOT_FOR_STUDIES:
                continue
            if argument.name in mentioned:
                yield argument.replace(default=None)
            else:
                yield argument
        takes_kwargs = any(argument.kind == argument.VAR_KEYWORD for argument in arguments)
        if not takes_kwargs:
            return
        mentioned |= _strings_in(constructor)


def _strings_in(function: Any) -> set[str]:
    """Return a function's string constants, which include the keywords of its calls."""
    code = getattr(function, "__code__", None)
    strings: set[str] = set()
    for constant in getattr(code, "co_consts", ()):
        parts = constant if isinstance(constant, tuple) else (constant,)
        strings.update(part for part in parts if isinstance(part, str))
    return strings


def _annotated_kind(annotation: Any) -> Any:
    """Return the type with which to validate an argument that has this annotation."""
    names = _type_names(annotation)
    for name, kind in _SIMPLE_KINDS.items():
        if names == {name}:
            return kind
    if "int" in names and "float" not in names:  # such as int | tuple[int, str]
        return Annotated[Any, AfterValidator(_whole_as_int)]
    return Any


def _type_names(annotation: Any) -> set[str]:
    """Return the name of an annotation's type, or the names of all the types of a union."""
    if isinstance(annotation, str):  # its evaluation is postponed
        return {part.strip() for part in annotation.split("|")}
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else (annotation,)
    return {getattr(member, "__name__", "") for member in members}


def _whole_as_int(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
