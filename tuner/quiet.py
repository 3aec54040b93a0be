"""Optuna without its log."""

from collections.abc import Iterator
from contextlib import contextmanager

import optuna


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Optuna logs each study that it creates, and those are no news to the user."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def study_in_memory(storage: optuna.storages.InMemoryStorage | None = None) -> optuna.Study:
    with quiet_optuna():
        return optuna.create_study(storage=storage, direction="maximize")
