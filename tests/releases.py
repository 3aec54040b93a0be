"""Holding a stored study to what its release showed."""

import traces
from helpers import assert_alike

# Today's rules work these out in another way.
OF_INTERVALS = {"interval", "level", "verdict", "more_seeds", "more_repeats", "recommended"}
# These also held a made-up score for each diverged run.
OF_MEANS = {"overstatement", "test_seeds", "n_seeds", "n_episodes", "difference", "probability_of_improvement"}
OF_MEANS |= {f"{name}_reward" for name in ("mean", "std", "seed_std", "median", "iqm", "search", "confirm", "test")}
OF_MEANS |= {"search_runs", "confirm_runs", "test_runs"}


def assert_as_released(results, expected, rel=1e-9):
    """The runs, their own scores and the winners are the same, and so is every mean that no lost run was in."""
    got = traces.of_results(results)
    moved = OF_INTERVALS | (OF_MEANS if {"diverged", "failed"} & set(expected["runs"]["state"]) else set())
    if "running" in expected["summary"]:  # since format 3, the rules are today's
        moved = set()
    summary = without(expected["summary"], moved)
    for arm in summary["arms"].values():
        if len(arm["winners"]) > 1:  # another of them may be handed over now
            arm.pop("params")
            arm.pop("search_reward", None)
    assert_alike(got["summary"], summary, rel)
    assert_alike(got["trials"], without(expected["trials"], moved), rel)
    assert_alike(measured(got["runs"]), measured(expected["runs"]), rel)


def without(value, keys):
    if isinstance(value, dict):
        return {key: without(inner, keys) for key, inner in value.items() if key not in keys}
    return [without(inner, keys) for inner in value] if isinstance(value, list) else value


def measured(runs):
    pairs = zip(runs["state"], runs["mean_reward"], strict=True)
    return runs | {"mean_reward": [None if state in ("diverged", "failed") else mean for state, mean in pairs]}
