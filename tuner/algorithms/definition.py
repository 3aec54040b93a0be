"""The definition of an algorithm: all that the rest of the package knows about it."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from importlib.resources import files

from tuner.algorithms.parameters import NO_DEFAULT, Parameters
from tuner.tools.values import Params


def no_ranges(timesteps: int) -> Params:
    return {}


def _always_fits(params: Params, searched: Collection[str]) -> None:
    pass


def ranges_for_images(ranges: Params) -> Params:
    """A CNN scales its pixels itself, has its own layers, and breaks at the learning rates that a small MLP likes."""
    kept = {name: value for name, value in ranges.items() if name not in ("normalize", "policy_kwargs")}
    if "gradient_steps" in kept:  # one for each frame would take weeks
        kept |= {"gradient_steps": 1, "train_freq": {"low": 1, "high": 8, "log": True}}
    return kept | {"learning_rate": {"low": 2e-5, "high": 1e-3, "log": True}}


def _none(params: Params) -> Params:
    return {}


def _as_given(params: Params) -> Params:
    return params


@dataclass(frozen=True)
class Algorithm:
    name: str  # as a study file has it
    family: str  # the name of the built-in definition that it derives from
    code: str = ""  # module:Class, or module:function
    title: str = ""  # in prose

    # Parameters
    parameters: Parameters = field(default_factory=dict)
    alternatives: tuple[str, ...] = ()  # ways to give one value. An override of one replaces the others
    equivalents: Callable[[Params], Params] = _none  # the value of each of those, for fixed params
    check: Callable[[Params, Collection[str]], None] = _always_fits  # refuses values that are wrong together
    adjust: Callable[[Params], Params] = _as_given  # to what training will use, so that nothing is clipped unseen
    ceilings: dict[str, str] = field(default_factory=dict)  # what `adjust` may lower a parameter to, in words

    # The search
    ranges: Callable[[int], Params] = no_ranges  # by timesteps; searched if a study gives no params
    for_images: Callable[[Params], Params] = _as_given  # changes those to suit a CNN
    natural_ends: dict[str, float] = field(default_factory=dict)  # there is nothing beyond these to search

    # Training
    policies: dict[str, str] = field(default_factory=dict)  # its own names for SB3's usual policies
    plays_candidates: bool = False  # it learns from whole episodes of perturbed policies, and has no distribution
    fast_learner: str | None = None  # module:function in the fast engine

    # `tuner init` and exports
    starter_timesteps: int = 100_000
    starter_params: Params = field(default_factory=dict)  # shown beside the ranges
    comments: dict[str, str] = field(default_factory=dict)  # by parameter
    zoo_name: str | None = None  # None if RL Zoo cannot train it

    @property
    def is_function(self) -> bool:
        """Whether it is the user's own training function, which has no environment, model or typed parameters."""
        return self.family in ("function", "objective")

    def defaults(self) -> Params:
        return {name: own.default for name, own in self.parameters.items() if own.default is not NO_DEFAULT}

    def portfolio(self) -> list[Params]:
        """Settings that are good on many tasks, best first. benchmarks/portfolio.py makes them."""
        text = files(__package__).joinpath("portfolios.json").read_text(encoding="utf-8")
        return json.loads(text).get(self.family, [])

    def resolve(self, params: Params, policy: str) -> Params:
        """One setting's complete values. `policy` is the default for the environment."""
        return params if self.is_function else self.adjust({"policy": self.policies.get(policy, policy)} | params)
