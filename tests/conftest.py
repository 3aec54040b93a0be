import os
import signal
import sys

os.environ["OMP_NUM_THREADS"] = "1"

import pytest
from hypothesis import settings

from tuner.cli import main

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The longest test goes first, or the other processes would wait for it at the end."""
    items.sort(key=lambda item: item.path.name != "test_notebooks.py")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])  # each study adds its folder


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
