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


def class_parameters(cls: type, family: Algorithm) -> Parameters:
    """The family gives the types of the arguments that it knows, and the class gives the defaults."""
    known = family.parameters
    ours = (*SHARED, *family.alternatives[1:])  # the first of the alternatives is the constructor's own
    parameters, own = {name: known[name] for name in ours}, own_arguments(cls)
    if any(argument.name == "action_noise" for argument in _arguments(cls)):
        parameters |= NOISE
    parameters = {name: parameter for name, parameter in parameters.items() if name not in own}
    for argument in _arguments(cls):
        kind = known[argument.name].kind if argument.name in known.keys() - own else _kind(argument)
        is_plain = isinstance(argument.default, bool | int | float)
        parameters.setdefault(argument.name, Parameter(kind, argument.default if is_plain else NO_DEFAULT))
    return parameters


def own_arguments(cls: type) -> list[str]:
    """Those of the constructor's arguments whose names would otherwise mean something to tuner."""
    return [argument.name for argument in _arguments(cls) if argument.name in EXTRAS | NOISE]


def _arguments(cls: type) -> Iterator[inspect.Parameter]:
    """The constructor's named arguments, and those of its bases as far as **kwargs hands them on."""
    mentioned: set[str] = set()  # by a subclass, which may give such an argument a default of its own
    for base in cls.__mro__:
        if "__init__" not in vars(base):
            continue
        arguments = inspect.signature(vars(base)["__init__"]).parameters.values()
        for each in arguments:
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and each.name not in _NOT_FOR_STUDIES:
                yield each.replace(default=None) if each.name in mentioned else each
        if all(each.kind != each.VAR_KEYWORD for each in arguments):
            return
        mentioned |= _texts_in(vars(base)["__init__"])


def _texts_in(function: Any) -> set[str]:
    """Its string constants, which include the keywords of its calls."""
    constants = getattr(getattr(function, "__code__", None), "co_consts", ())
    parts = (part for each in constants for part in (each if isinstance(each, tuple) else [each]))
    return {part for part in parts if isinstance(part, str)}


def _kind(argument: inspect.Parameter) -> Any:
    annotation = argument.annotation
    if isinstance(annotation, str):  # postponed
        types = {part.strip() for part in annotation.split("|")}
    else:
        parts = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
        types = {getattr(part, "__name__", "") for part in parts}
    for name, kind in {"int": Integer, "float": Real, "bool": bool}.items():
        if types == {name}:
            return kind
    if "int" in types and "float" not in types:  # such as int | tuple[int, str]
        return Annotated[Any, AfterValidator(_whole_as_int)]
    return Any


def _whole_as_int(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
