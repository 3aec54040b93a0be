"""Replaying the episodes that a check recorded, to see whether an environment is still the same."""

import json
from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any

from tuner.envs.remote import in_new_process
from tuner.jobs import Replay, changed_environment
from tuner.probing.experiments import STEPS, Probe
from tuner.probing.tracing import first_difference
from tuner.records.handling import Handling, Trace
from tuner.records.seeds import derive
from tuner.study_file.envs import EnvSpec

ROUNDING = 1e-5  # another processor or library version may change a step by this much


def name_of(probe: Probe) -> str:
    """Name an environment's recording, with all that is needed to replay it."""
    return f"{probe.spec.model_dump_json()}\n{probe.metric}"


def replay(name: str, recorded: list[Trace], study_seed: int, handling: Handling, episodes: int) -> list[Trace]:
    """Play the first `episodes` of a recording again."""
    spec, metric = name.split("\n", 1)
    seeds = derive(study_seed, "check", range(episodes)).tolist()
    is_slow = len(recorded) <= 3  # a slow environment has 3 short episodes
    steps = max(map(len, recorded)) - 1 if is_slow else STEPS
    probe = Probe(EnvSpec(**json.loads(spec)), metric, seeds, steps)
    run = where_it_runs(handling)
    return run(partial(probe.traces, probe.plays))


def where_it_runs(handling: Handling) -> Callable[[Callable[[], Any]], Any]:
    """Return the function that runs an experiment on an environment with this handling."""
    if handling.instances == "isolated":
        return partial(in_new_process, generators=handling.generators)
    return call


def refuse_if_changed(recorded: list[Trace], replayed: list[Trace]) -> None:
    if change := _first_change(recorded, replayed):
        raise changed_environment(change)


def changes_here(request: Replay) -> dict[str, str]:
    """Replay recordings in this process, and say for each one that differs where it does."""
    changes = {}
    for name, recorded in request.recording.items():
        episodes = min(request.episodes, len(recorded))
        replayed = replay(name, recorded, request.study_seed, request.handling, episodes)
        if change := _first_change(recorded, replayed):
            changes[name] = change
    return changes


def _first_change(recorded: list[Trace], replayed: list[Trace]) -> str | None:
    for episode, traces in enumerate(zip(recorded, replayed, strict=False), start=1):
        difference = first_difference(*traces)
        if difference and difference.size > ROUNDING:
            when = f"at step {difference.step}" if difference.step else "from the start"
            return f"recorded episode {episode} differs {when}"
    return None
