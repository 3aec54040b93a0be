"""The chain of wrappers around an environment: telling its layers apart, and changing them."""

from contextlib import ExitStack
from typing import Any

from tuner.envs.old_gym import layers

_STOCK_WRAPPERS = {
    "gymnasium.wrappers.common.TimeLimit",
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "rl_zoo3.gym_patches.PatchedTimeLimit",  # importing RL Zoo puts it in place, and it trains alike
}


def is_stock_wrapper(env: Any) -> bool:
    """Whether a layer is one of the wrappers that `gym.make` adds."""
    name = f"{type(env).__module__}.{type(env).__name__}"
    return name in _STOCK_WRAPPERS


def is_kind(layer: Any, *names: str) -> bool:
    """Whether a layer's class, or a base of it, has one of these names.

    Names are compared because projects keep their own copies of the well-known wrappers.
    """
    return any(base.__name__ in names for base in type(layer).__mro__)


class Chain:
    """The layers of an environment, with changes to them that closing `undo` takes back.

    `env` is the outermost layer, whichever that is after the changes.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.undo = ExitStack()

    @property
    def wrappers(self) -> list[Any]:
        """The wrappers, from the outermost."""
        return layers(self.env)[:-1]

    def of_kind(self, *names: str) -> list[Any]:
        return [layer for layer in self.wrappers if is_kind(layer, *names)]

    def outside(self, layer: Any) -> list[Any]:
        """The wrappers around a layer, from the nearest."""
        from_outside = layers(self.env)
        return from_outside[: from_outside.index(layer)][::-1]

    def set(self, layer: Any, name: str, value: Any) -> None:
        """Set an attribute of a layer, so that it can be undone."""
        self.undo.callback(setattr, layer, name, getattr(layer, name))
        setattr(layer, name, value)

    def remove(self, layer: Any) -> None:
        """Take a wrapper out of the chain."""
        if layer is self.env:
            self.env = layer.env
            return
        outer = self.outside(layer)[0]
        link = "env" if vars(outer).get("env") is layer else "gym_env"  # the latter is shimmy's
        self.set(outer, link, layer.env)
