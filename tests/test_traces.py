"""The proposals, races, summaries, weights and returns that tests/stored/traces.json has.

Those of training are from the first release, and those of searches from the present version of the method.

benchmarks/unchanged.py compares more of them, bit for bit, with any commit.
"""

import json

import pytest
import traces
from helpers import TESTS, assert_alike

pytestmark = pytest.mark.slow

PINNED = json.loads((TESTS / "stored/traces.json").read_text())


@pytest.mark.parametrize("name", traces.PORTABLE)
def test_a_study_goes_as_it_did(name):
    case = traces.PORTABLE[name]
    trains_agents = "env" in case[0]  # in float32, whose rounding differs between processors
    assert_alike(traces.trace(*case), PINNED[name], rel=2e-3 if trains_agents else 1e-9)
