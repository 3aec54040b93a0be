"""An Optuna trial whose answers come from a function. This file alone knows FixedTrial's private `_suggest`."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FixedTrial

from tuner.optuna_glue.quiet import study_in_memory

Choose = Callable[[str, BaseDistribution], Any]  # a parameter's value, from its name and distribution


class AnsweredTrial(FixedTrial):
    """Afterwards, `params` and `distributions` say what was asked for and answered."""

    def __init__(self, choose: Choose, number: int = 0, study: Callable[[], optuna.Study] = study_in_memory) -> None:
        super().__init__({}, number)
        self._choose = choose
        self._make_study = study

    @cached_property
    def study(self) -> optuna.Study:
        return self._make_study()

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        """Optuna stores only plain choices, so it sees a label for a list, a class or any other object."""
        labels = labels_of(choices)
        answer = self._suggest(name, CategoricalDistribution(labels))
        # An old trial may have a choice that the objective no longer offers, or a list where this has its label.
        if label_of(answer) not in labels:
            return answer
        return list(choices)[labels.index(label_of(answer))]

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
        return CategoricalDistribution(labels_of(distribution.choices))
    return distribution


def labels_of(choices: Iterable[Any]) -> list[Any]:
    """Objects that would share a label, such as two lambdas, are told apart by their place among the choices."""
    labels: list[Any] = []
    for place, choice in enumerate(choices):
        label = label_of(choice)
        is_taken = label in labels and not _is_plain(choice)
        labels.append(f"{label} #{place + 1}" if is_taken else label)
    return labels


def label_of(choice: Any) -> Any:
    if isinstance(choice, np.generic):
        return choice.item()
    if _is_plain(choice):
        return choice
    if name := getattr(choice, "__name__", None):
        return name
    return json.dumps(choice, skipkeys=True, default=lambda inner: type(inner).__name__)


def _is_plain(choice: Any) -> bool:
    return choice is None or type(choice) in (bool, int, float, str) or isinstance(choice, np.generic)
