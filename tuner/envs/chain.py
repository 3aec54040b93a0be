"""The chain of wrappers around an environment: telling its layers apart, and changing it so that it can be undone."""

from contextlib import ExitStack
from typing import Any

from tuner.envs.old_gym import layers

_STOCK_WRAPPERS = {
    *(f"gymnasium.wrappers.common.{name}" for name in ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")),
    "rl_zoo3.gym_patches.PatchedTimeLimit",
}


def is_stock_wrapper(env: Any) -> bool:
    """Whether it is one that `gym.make` adds. Importing RL Zoo replaces the time limit, with one that trains alike."""
    name = f"{type(env).__module__}.{type(env).__name__}"
    return name in _STOCK_WRAPPERS


def is_kind(layer: Any, *names: str) -> bool:
    """By the name of its class or of a base, since projects keep their own copies of the well-known wrappers."""
    return any(base.__name__ in names for base in type(layer).__mro__)


class Chain:
    """`env` is the outermost layer, whichever that is after the changes."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.undo = ExitStack()

    @property
    def wrappers(self) -> list[Any]:
        """From the outside."""
        return layers(self.env)[:-1]

    def of_kind(self, *names: str) -> list[Any]:
        return [layer for layer in self.wrappers if is_kind(layer, *names)]

    def outside(self, layer: Any) -> list[Any]:
        """The wrappers around that layer, from the nearest."""
        found = layers(self.env)
        return found[: found.index(layer)][::-1]

    def set(self, layer: Any, name: str, value: Any) -> None:
        self.undo.callback(setattr, layer, name, getattr(layer, name))
        setattr(layer, name, value)

    def remove(self, layer: Any) -> None:
        if layer is self.env:
            self.env = layer.env
            return
        outer = self.outside(layer)[0]
        self.set(outer, "env" if vars(outer).get("env") is layer else "gym_env", layer.env)
