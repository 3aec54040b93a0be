"""An Optuna trial whose answers come from a function. This file alone knows FixedTrial's private `_suggest`."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FixedTrial

Choose = Callable[[str, BaseDistribution], Any]  # a parameter's value, from its name and distribution


class AnsweredTrial(FixedTrial):
    """Afterwards, `params` and `distributions` say what was asked for and answered."""

    def __init__(self, choose: Choose) -> None:
        super().__init__({})
        self._choose = choose

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        """Optuna stores only plain choices, so it sees a label for a list or a class."""
        labels = [label_of(choice) for choice in choices]
        return list(choices)[labels.index(self._suggest(name, CategoricalDistribution(labels)))]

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


def label_of(choice: Any) -> Any:
    if choice is None or type(choice) in (bool, int, float, str):
        return choice
    if hasattr(choice, "item") and not isinstance(choice, type):  # a number of NumPy's
        return choice.item()
    return getattr(choice, "__name__", None) or json.dumps(choice, default=lambda each: type(each).__name__)
