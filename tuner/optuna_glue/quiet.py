"""Optuna without its log."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence all but Optuna's warnings. It logs each study that it creates, which is no news to the user."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def study_in_memory(direction: Any = "maximize") -> optuna.Study:
    """Create an empty Optuna study that is stored nowhere."""
    with quiet_optuna():
        return optuna.create_study(direction=direction)
