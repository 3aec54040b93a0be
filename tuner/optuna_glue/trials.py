"""An Optuna trial whose answers come from a function. This file alone knows FixedTrial's private `_suggest`."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    IntDistribution,
    distribution_to_json,
    json_to_distribution,
)
from optuna.trial import FixedTrial

from tuner.optuna_glue.quiet import study_in_memory

Choose = Callable[[str, BaseDistribution], Any]  # a parameter's value, from its name and distribution


class AnsweredTrial(FixedTrial):
    """A trial that asks `choose` for the value of each parameter.

    Afterwards, `distributions` says what was asked for, and `params` what was answered.
    """

    def __init__(self, choose: Choose, number: int = 0, study: Callable[[], optuna.Study] = study_in_memory) -> None:
        super().__init__({}, number)
        self._choose = choose
        self._make_study = study

    @cached_property
    def study(self) -> optuna.Study:
        return self._make_study()

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        """Return one of the choices.

        Optuna stores only plain choices, so it sees a label for a list, a class or any other object.
        """
        labels = labels_of(choices)
        answer = self._suggest(name, CategoricalDistribution(labels))
        label = label_of(answer)  # an old trial may have a list where this has its label
        if label not in labels:  # or a choice that the objective no longer offers
            return answer
        return list(choices)[labels.index(label)]

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if name not in self._suggested_params:
            self._suggested_params[name] = self._choose(name, distribution)
            self._distributions[name] = distribution
        return self._suggested_params[name]


def ask(trial: Any, name: str, distribution: Any) -> Any:
    """Ask a real Optuna trial for a value from a distribution."""
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(name, distribution.choices)
    suggest = trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
    return suggest(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)


def distributions_as_json(distributions: dict[str, BaseDistribution]) -> dict[str, str]:
    return {name: distribution_to_json(distributions[name]) for name in distributions}


def distributions_from_json(texts: dict[str, str]) -> dict[str, BaseDistribution]:
    return {name: json_to_distribution(text) for name, text in texts.items()}


def labelled(distribution: BaseDistribution) -> BaseDistribution:
    """Return a distribution with labels in place of any choices that Optuna cannot store."""
    if isinstance(distribution, CategoricalDistribution):
        return CategoricalDistribution(labels_of(distribution.choices))
    return distribution


def labels_of(choices: Iterable[Any]) -> list[Any]:
    """Return a label for each choice.

    Objects that would share a label, such as two lambdas, are told apart by their place among the choices.
    """
    labels: list[Any] = []
    for place, choice in enumerate(choices, start=1):
        label = label_of(choice)
        if label in labels and not _is_plain(choice):
            label = f"{label} #{place}"
        labels.append(label)
    return labels


def label_of(choice: Any) -> Any:
    """The plain value that stands for a choice: the choice itself, its name, or its JSON."""
    if isinstance(choice, np.generic):
        return choice.item()
    if _is_plain(choice):
        return choice
    name = getattr(choice, "__name__", None)
    if name:
        return name
    return json.dumps(choice, skipkeys=True, default=lambda inner: type(inner).__name__)


def _is_plain(choice: Any) -> bool:
    return choice is None or type(choice) in (bool, int, float, str) or isinstance(choice, np.generic)
