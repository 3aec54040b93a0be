"""An Optuna trial whose answers come from a function. This file alone knows FixedTrial's private `_suggest`."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FixedTrial

from tuner.quiet import study_in_memory

Choose = Callable[[str, BaseDistribution], Any]  # a parameter's value, from its name and distribution


class AnsweredTrial(FixedTrial):
    """Afterwards, `params` and `distributions` say what was asked for and answered."""

    def __init__(self, choose: Choose, number: int = 0, direction: str = "maximize") -> None:
        super().__init__({}, number)
        self._choose, self._direction = choose, direction

    @cached_property
    def study(self) -> optuna.Study:
        """An empty one, for an objective that looks at its name or attributes."""
        return study_in_memory(self._direction)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        """Optuna stores only plain choices, so it sees a label for a list or a class."""
        labels = [label_of(choice) for choice in choices]
        answer = self._suggest(name, CategoricalDistribution(labels))
        # An old trial may have a choice that the objective no longer offers, or a list where this has its label.
        return list(choices)[labels.index(label_of(answer))] if label_of(answer) in labels else answer

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if name not in self._suggested_params:
            self._suggested_params[name], self._distributions[name] = self._choose(name, distribution), distribution
        return self._suggested_params[name]


def ask(trial: Any, name: str, distribution: Any) -> Any:
    """What a real trial suggests from a distribution."""
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(name, distribution.choices)
    suggest = trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
    return suggest(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)


def labelled(distribution: BaseDistribution) -> BaseDistribution:
    if isinstance(distribution, CategoricalDistribution):
        return CategoricalDistribution([label_of(choice) for choice in distribution.choices])
    return distribution


def label_of(choice: Any) -> Any:
    if choice is None or type(choice) in (bool, int, float, str):
        return choice
    if hasattr(choice, "item") and not isinstance(choice, type):  # a number of NumPy's
        return choice.item()
    return getattr(choice, "__name__", None) or json.dumps(choice, default=lambda each: type(each).__name__)
