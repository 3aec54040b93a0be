"""This module lets a callback read `policy.action_dist` after a call that the kernels stood in for.

SB3's `forward` and `train` leave their latest distribution there. Building one takes longer than
the kernels' whole step, so it is built only when something reads it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

_BUILT = frozenset({"distribution", "distributions", "_latent_sde"})  # what SB3's `proba_distribution` sets
_BUILD = "_build_late"  # the attribute that holds the call which is still to be made, or else None


def make_late(action_dist: Any) -> None:
    """Give a policy's `action_dist` the subclass that `defer` needs."""
    if not isinstance(action_dist, _Late):
        action_dist.__class__ = _late_class(type(action_dist))
        defer(action_dist, None)


def defer(action_dist: Any, build: Callable[[], object] | None) -> None:
    """Have `build` called before the distribution is next read, unless SB3 replaces it first."""
    vars(action_dist)[_BUILD] = build


class _Late:
    def __getattribute__(self, name: str) -> Any:
        if name in _BUILT and (build := vars(self)[_BUILD]):
            defer(self, None)
            build()
        return super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BUILT:
            defer(self, None)
        super().__setattr__(name, value)

    def __reduce__(self) -> Any:
        """A copy or a pickle has the stock class, so that plain SB3 loads it."""
        stock, _ = type(self).__bases__
        state = {name: value for name, value in vars(self).items() if name != _BUILD}
        return object.__new__, (stock,), state


@cache
def _late_class(stock: type) -> type:
    return type(stock.__name__, (stock, _Late), {"__module__": stock.__module__})
