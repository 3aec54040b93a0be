from contextlib import closing

import pytest
from clusters import Dask
from helpers import TESTS, free_port, python

pytestmark = pytest.mark.slow


def test_a_program_that_uses_all_of_the_released_surface_still_works(tmp_path_factory):
    with closing(Dask(tmp_path_factory.mktemp("dask"))) as dask:
        dask.add_worker()
        done = python(TESTS / "released_program.py", dask.address, free_port(), timeout=900)
    assert done.stdout.endswith("All of it still works.\n")
