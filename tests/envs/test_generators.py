"""An exchanged state gives the very draws that a generator of its own would."""

import random

import habits
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tuner.envs.generators import GLOBALS, exchanges, seed_in_place
from tuner.envs.own_generators import own_generators
from tuner.envs.seeding import RandomState

KINDS = {
    "Random": (random.Random, lambda g: g.gauss(0, 1)),
    "RandomState": (np.random.RandomState, lambda g: g.normal()),
    "torch": (lambda seed: torch.Generator().manual_seed(seed), lambda g: torch.randn((), generator=g).item()),
} | {
    bits.__name__: (
        lambda seed, bits=bits: np.random.Generator(bits(seed)),
        lambda g: g.integers(9**9, dtype=np.uint32),
    )
    for bits in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
}


@pytest.mark.parametrize("kind", KINDS)
@given(turns=st.lists(st.integers(0, 2), max_size=30), seed=st.integers(0, 2**31))
def test_states_that_take_turns_draw_as_separate_generators(kind, turns, seed):
    make, draw = KINDS[kind]
    shared, separate = make(0), [make(0), make(seed), make(seed + 1)]
    held = [[], exchanges(shared), exchanges(shared)]

    def holding(turn, work):
        [exchange() for exchange in held[turn]]
        result = work()
        [exchange() for exchange in held[turn]]
        return result

    holding(1, lambda: seed_in_place(shared, seed))
    holding(2, lambda: seed_in_place(shared, seed + 1))
    assert [holding(turn, lambda: draw(shared)) for turn in turns] == [draw(separate[turn]) for turn in turns]


def test_the_global_generators_are_seeded_as_by_their_own_calls_and_left_as_they_were():
    def draws():
        return np.random.normal(), random.gauss(0, 1), torch.rand(()).item()

    def seed_plainly(seed):
        np.random.seed(seed), random.seed(seed), torch.manual_seed(seed)

    seed_plainly(5)
    inside = draws()
    seed_plainly(1)
    outside = [draws(), draws()]
    seed_plainly(1)
    before = draws()
    with RandomState(GLOBALS) as state:
        state.seed(5)
        assert draws() == inside
    assert [before, draws()] == outside


def test_generators_are_found_however_deep_they_sit_and_named_by_the_way_there():
    names = set(own_generators(habits.DeepBoat())) - {"action_space", "observation_space"}
    assert names == {"spray", "sea.waves.rng", "sea.parts[wind][0].draw.legacy"}
    assert "normal.MODULE_RNG" in own_generators(habits.ModuleBoat())
