"""Environments as a study file names them, and how one is laid over another."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tuner.tools.values import Count, Named, Params, Section, lowercase, validate
from tuner.usercode.references import can_merge

Wrappers = list[dict[str, Params]]


class _Env(Section):
    """A section about an environment, which a file may shorten to just the id."""

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


class Overlay(_Env):
    """The changes that evaluation.env or test.env makes to an environment."""

    id: str | None = None
    kwargs: Params = Field(default_factory=dict)
    wrappers: Named | None = None
    max_episode_steps: Count | None = None


class EnvSpec(_Env):
    """An environment, with its arguments and its wrappers."""

    id: str  # an id, module:id or module:Class
    kwargs: Params = Field(default_factory=dict)
    wrappers: Named = Field(default_factory=list)  # the first is innermost
    max_episode_steps: Count | None = None
    instances: Annotated[Literal["auto", "many", "one", "fresh"], lowercase] = "auto"

    def with_kwargs(self, kwargs: Params) -> Self:
        """Return a copy in which each of `kwargs` replaces the argument of its name."""
        return self.model_copy(update={"kwargs": self.kwargs | kwargs})

    def with_wrapper(self, name: str, **kwargs: Any) -> Self:
        """Return a copy with one more wrapper, around all the others."""
        return self.model_copy(update={"wrappers": [*self.wrappers, {name: kwargs}]})

    def with_params(self, params: Params) -> Self:
        """Return the environment that a setting with these params trains on."""
        added = validate(Named, params.get("env_wrapper") or [], ("env_wrapper",))
        kwargs = _merged(self.kwargs, params.get("env_kwargs") or {})
        return self.model_copy(update={"kwargs": kwargs, "wrappers": [*self.wrappers, *added]})

    def under(self, overlay: Overlay | None, training: "EnvSpec") -> Self:
        """Return this environment with an overlay's changes.

        A wrapper that the overlay lists without arguments keeps those that it has here, or else
        those that it has in `training`.
        """
        if overlay is None:
            return self
        changes = overlay.model_dump(include={"id", "max_episode_steps"}, exclude_none=True)
        changes["kwargs"] = _merged(self.kwargs, overlay.kwargs)
        if overlay.wrappers is not None:
            known = [*self.wrappers, *training.wrappers]
            changes["wrappers"] = _with_arguments(overlay.wrappers, known)
        return self.model_copy(update=changes)


def wrapper_name(wrapper: dict[str, Params]) -> str:
    """Return a wrapper's name, in a form that is the same for module:Class and module.Class."""
    name = next(iter(wrapper))
    return name.replace(":", ".")


def _with_arguments(listed: Wrappers, known: Wrappers) -> Wrappers:
    """Give each listed wrapper that has no arguments those of a known wrapper of its name.

    Wrappers that have the same name are paired in order.
    """
    unpaired = list(known)
    wrappers = []
    for wrapper in listed:
        namesake = _pop_named(unpaired, wrapper_name(wrapper))
        has_arguments = any(wrapper.values())
        if namesake and not has_arguments:
            wrappers.append(namesake)
        else:
            wrappers.append(wrapper)
    return wrappers


def _pop_named(wrappers: Wrappers, name: str) -> dict[str, Params] | None:
    """Remove and return the first wrapper of this name, if there is one."""
    for index, wrapper in enumerate(wrappers):
        if wrapper_name(wrapper) == name:
            return wrappers.pop(index)
    return None


def _merged(base: Params, override: Params) -> Params:
    """Merge two mappings deeply. A value that names another object replaces the old one whole."""
    merged = dict(base)
    for name, value in override.items():
        if can_merge(merged.get(name), value):
            merged[name] = _merged(merged[name], value)
        else:
            merged[name] = value
    return merged
