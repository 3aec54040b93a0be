"""Environments as a study file names them, and how one is laid over another."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tuner.tools.values import Count, Named, Params, Section, lowercase, validate
from tuner.usercode.references import can_merge

Wrappers = list[dict[str, Params]]


class _Env(Section):
    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


class Overlay(_Env):
    """What evaluation.env and test.env change."""

    id: str | None = None
    kwargs: Params = Field(default_factory=dict)
    wrappers: Named | None = None
    max_episode_steps: Count | None = None


class EnvSpec(_Env):
    id: str  # an id, module:id or module:Class
    kwargs: Params = Field(default_factory=dict)
    wrappers: Named = Field(default_factory=list)  # the first is innermost
    max_episode_steps: Count | None = None
    instances: Annotated[Literal["auto", "many", "one", "fresh"], lowercase] = "auto"

    def with_kwargs(self, kwargs: Params) -> Self:
        """Each of these replaces the argument of its name."""
        return self.model_copy(update={"kwargs": self.kwargs | kwargs})

    def with_wrapper(self, name: str, **kwargs: Any) -> Self:
        """With one more wrapper, around all the others."""
        return self.model_copy(update={"wrappers": [*self.wrappers, {name: kwargs}]})

    def with_params(self, params: Params) -> Self:
        """The environment that a setting trains on."""
        wrappers = validate(Named, params.get("env_wrapper") or [], ("env_wrapper",))
        kwargs = _merged(self.kwargs, params.get("env_kwargs") or {})
        return self.model_copy(update={"kwargs": kwargs, "wrappers": [*self.wrappers, *wrappers]})

    def under(self, overlay: Overlay | None, training: "EnvSpec") -> Self:
        """A wrapper that the overlay lists without arguments keeps those that it has here, or else in training."""
        if overlay is None:
            return self
        changes = overlay.model_dump(include={"id", "max_episode_steps"}, exclude_none=True)
        changes["kwargs"] = _merged(self.kwargs, overlay.kwargs)
        if overlay.wrappers is not None:
            changes["wrappers"] = _with_arguments(overlay.wrappers, [*self.wrappers, *training.wrappers])
        return self.model_copy(update=changes)


def wrapper_name(wrapper: dict[str, Params]) -> str:
    """The same for module:Class and module.Class."""
    return next(iter(wrapper)).replace(":", ".")


def _with_arguments(listed: Wrappers, known: Wrappers) -> Wrappers:
    unused, result = list(known), []
    for wrapper in listed:
        same = next((each for each in unused if wrapper_name(each) == wrapper_name(wrapper)), None)
        if same:
            unused.remove(same)
        result.append(same if same and not any(wrapper.values()) else wrapper)
    return result


def _merged(base: Params, override: Params) -> Params:
    """Deeply, unless the two name different objects."""
    merged = dict(base)
    for name, new in override.items():
        merged[name] = _merged(merged[name], new) if can_merge(merged.get(name), new) else new
    return merged
