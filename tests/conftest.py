import contextlib
import gc
import os
import signal
import sqlite3
import sys

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest
import warm
from alembic.script import ScriptDirectory
from hypothesis import settings

from tuner.cli import main

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure():
    gc.set_threshold(200_000)  # as the command line does


def pytest_collection_modifyitems(items):
    """The longest test goes first, or the other processes would wait for it at the end."""
    items.sort(key=lambda item: item.path.name != "test_notebooks.py")


def pytest_collection_finish():
    """The collector then no longer walks through the libraries, which takes it a third of a second each time."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def without_waiting_for_the_disk():
    """That wait is a third of a small study's time, and only matters when the power fails. A kill is no such case."""
    connect = sqlite3.connect

    def connect_hastily(*arguments, **options):
        connection = connect(*arguments, **options)
        with contextlib.suppress(sqlite3.Error):  # a damaged or locked file is for the caller to find
            (patience,) = connection.execute("PRAGMA busy_timeout").fetchone()
            connection.execute("PRAGMA busy_timeout = 0")
            try:
                connection.execute("PRAGMA synchronous = OFF")
            finally:
                connection.execute(f"PRAGMA busy_timeout = {patience}")
        return connection

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_hastily)
        patch.setattr(sqlite3.dbapi2, "connect", connect_hastily)
        patch.setattr(os, "fsync", lambda handle: None)
        yield


@pytest.fixture(autouse=True, scope="session")
def reading_optunas_migrations_once():
    """Optuna loads them all whenever it opens a database, only to learn the latest one's name."""
    read, known = ScriptDirectory.from_config, {}

    def read_once(config):
        folder = config.get_main_option("script_location")
        if folder not in known:
            known[folder] = read(config)
        return known[folder]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScriptDirectory, "from_config", read_once)
        yield


@pytest.fixture(autouse=True)
def warm_workers(request, monkeypatch):
    if not request.node.get_closest_marker("cold"):
        warm.fork_workers(monkeypatch.setattr)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])  # each study adds its folder


@pytest.fixture(scope="session")
def gallery(tmp_path_factory):
    from gallery import Gallery

    return Gallery(tmp_path_factory.mktemp("gallery"))


@pytest.fixture
def cli(capfd):
    """The command line in this process. Gives what it printed, once its exit status is as expected."""

    def call(*arguments, status=0):
        before = signal.getsignal(signal.SIGTERM)
        capfd.readouterr()
        returned = main([*map(str, arguments)])
        signal.signal(signal.SIGTERM, before)
        printed = capfd.readouterr()
        assert returned == status, printed.out + printed.err
        return printed

    return call
