import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tuner.records.phases import Phase
from tuner.records.seeds import STREAM_LENGTH, ars_resets, checkpoint_seeds, derive, env_resets, run_seeds

roots = st.integers(0, 2**80)


@given(roots, st.integers(0, STREAM_LENGTH - 20_000))
def test_a_stream_never_repeats_and_fits_31_bits(root, start):
    seeds = derive(root, "test", start + np.arange(20_000))
    assert len(set(seeds.tolist())) == 20_000
    assert 0 <= seeds.min() <= seeds.max() < 2**31


@given(roots)
def test_phases_and_roles_share_no_seed(root):
    seeds = []
    for phase in set(Phase) - {Phase.EARLY}:  # those runs are the test's
        for replicate in range(5):
            seed, episodes = run_seeds(root, phase, replicate, 20)
            assert type(seed) is int
            seeds += [seed, *episodes]
    seeds += checkpoint_seeds(root, 20)
    resets = next(ars_resets("independent", seeds[0], 50, 4)).ravel().tolist()
    assert len({*seeds, *resets}) == len(seeds) + len(resets)


@given(st.sampled_from(["independent", "paired", "common", "fixed"]), st.integers(0, 200))
def test_an_iteration_is_found_by_its_address(scheme, iteration):
    in_order = ars_resets(scheme, 1, 3, 2)
    for _ in range(iteration):
        next(in_order)
    assert (next(in_order) == next(ars_resets(scheme, 1, 3, 2, start=iteration))).all()


def test_seeds_are_those_that_stored_studies_were_made_with():
    assert run_seeds(0, Phase.TEST, 3, 2) == (396564842, [921528322, 929359263])


def test_neighbouring_training_seeds_share_no_environment_stream():
    assert len({*env_resets("independent", 0, 4, range(4), 0), *env_resets("independent", 1, 4, range(4), 0)}) == 8


def test_the_seeder_gives_any_shape_and_never_repeats():
    seeder = tuner.Seeder(3)
    one, table = seeder.seeds(), seeder.seeds(2, 3)
    assert type(one) is int
    assert np.shape(table) == (2, 3)
    assert len({one, *np.ravel(table)}) == 7
    assert tuner.Seeder(3).seeds() == one != tuner.Seeder(4).seeds()


def test_each_factory_has_its_own_resets_and_actions():
    def draws():
        envs = [make() for make in tuner.Seeder(0).env_factories("Pendulum-v1", 3)]
        return [(env.reset()[0][0], env.reset()[0][0], env.action_space.sample()[0]) for env in envs]

    assert draws() == draws()
    assert len(set(np.ravel(draws()))) == 9
