"""What the check found out about an environment, and what runs do about it, in words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from tuner.envs.habits import Habits
from tuner.records import Handling
from tuner.text import joined

_GLOBALS = {
    "np.random": "the global np.random",
    "random": "Python's global random",
    "torch": "torch's generator",
    "entropy": "NumPy generators that it makes without a seed",
}


class Finding(NamedTuple):
    text: str
    warns: bool = False
    in_format_1: str | None = None  # what a study of that format got wrong about it


def findings(habits: Habits, handling: Handling, instances: str, has_test_env: bool) -> list[Finding]:
    """`instances` is the study file's `env.instances`."""
    return [
        *_randomness(habits),
        *_memory(habits, handling, has_test_env),
        *_company(habits, handling, instances),
        *_interface(habits),
    ]


def _randomness(habits: Habits) -> Iterator[Finding]:
    look, own = habits.impression, habits.impression.own_generators
    sources = [_GLOBALS[name] for name in look.global_generators]
    if own:
        names = joined(own if len(own) <= 4 else [*own[:3], f"{len(own) - 3} more"])
        sources.append(f"its own generator{'s' if len(own) > 1 else ''} {names}")
    if sources:
        yield Finding(
            f"It draws from {joined(sources)}. Each episode gets its own state of these, set from the episode's seed.",
            in_format_1=f"its seeds never reached {joined(sources)}",
        )
    if habits.repeats == "never":
        yield Finding(
            "The environment cannot be seeded: the same seed and actions gave different episodes, also with every "
            "generator seeded that could be found. A remote simulator or the clock does that. "
            "Scores and intervals still hold, but seeding schemes do not reach that randomness, "
            "and runs cannot be repeated. If all instances talk to one simulator, use one worker and one environment.",
            warns=True,
        )
    elif habits.repeats == "on one instance":
        yield Finding(
            "Each new instance of the environment is different, probably because its constructor draws from a "
            "source that cannot be seeded. A run is scored on another instance than it trained on, and "
            "runs cannot be repeated. Draw from np.random instead.",
            warns=True,
        )
    elif not habits.varies:
        yield Finding("Two seeds gave the same episode, so more than one evaluation episode may add nothing.")
    elif not sources:
        yield Finding("Its episodes follow the seed of reset.")
    if habits.drawn_when_built:
        yield Finding(
            "The environment's constructor draws random numbers that shape its episodes. Every instance gets the same "
            "draw, so the scores hold for that one alone. To score on many, draw in reset.",
            warns=True,
            in_format_1="each instance drew another task when it was built",
        )


def _memory(habits: Habits, handling: Handling, has_test_env: bool) -> Iterator[Finding]:
    if handling.renew == "always":
        yield Finding("Each episode gets a new instance, as env.instances asks.")
        if habits.memory == "episodes":
            text = "The environment moves on from one episode to the next, so with env.instances: fresh it stays at"
            yield Finding(f"{text} its first level, map or day.", warns=True)
    elif habits.memory == "leftovers":
        found = "An episode leaves traces in the next, such as leftover physics, but the task stays the same."
        if handling.renew == "in training":
            yield Finding(
                f"{found} Each training episode gets a new instance, so ARS's shared seeds give its candidates the "
                "same episode. Scores come from one instance, in order."
            )
        else:
            yield Finding(f"{found} The instance is kept, so ARS's shared seeds give only nearly the same episode.")
    elif habits.memory == "episodes":
        coverage = (
            "Those episodes are not fresh, since training and the search start with them too, and they may not cover "
            "all the data. To test on other data, set test.env."
        )
        if has_test_env:
            coverage = "Those episodes are not fresh for each seed, and may not cover all the data of test.env."
        yield Finding(
            "The environment remembers earlier episodes, as one does that walks through levels or days of data. "
            "Training keeps its instance, so ARS's shared seeds cannot give its candidates the same episode. Each run "
            f"is scored in order on a new instance, so all meet the same episodes. {coverage}",
            warns=True,
            in_format_1="each episode got a new instance, so it trained and scored on the first level or day alone",
        )


def _company(habits: Habits, handling: Handling, instances: str) -> Iterator[Finding]:
    wrong = "several instances shared a process, which can give wrong scores"
    in_turn = "Episodes are played one after another, and each of n_envs gets its own process."
    if handling.instances == "isolated":
        text = "Only a process's first instance behaves like the first, so every instance gets a new process."
        yield Finding(text, in_format_1=wrong)
    elif habits.crowding:
        yield Finding(f"A process can hold only one instance: {habits.crowding}. {in_turn}", in_format_1=wrong)
    elif instances == "one":
        yield Finding(f"A process holds one instance, as env.instances asks. {in_turn}")
    elif handling.instances == "one":
        doubt = "Without seeds it cannot be shown that instances leave each other alone."
        yield Finding(f"{doubt} {in_turn} If they do, set env.instances to many, which is faster.")
    if habits.alone:
        yield Finding(
            "Two instances also clash when they are in separate processes, as with a fixed port, file or licence. "
            "So one run goes at a time, however many workers there are.",
            warns=True,
            in_format_1="runs on several workers shared one simulator",
        )


def _interface(habits: Habits) -> Iterator[Finding]:
    look = habits.impression
    if look.is_old:
        yield Finding("It has the old gym API, and runs through shimmy.")
    if not look.as_declared:
        yield Finding(
            "Its observations do not have the shape or type of their space, and are converted to it as in SB3.",
            in_format_1="its observations were not always converted to the type of their space",
        )
    if isinstance(look.action_space, spaces.Box) and np.issubdtype(look.action_space.dtype, np.integer):
        yield Finding(
            "Its actions are a Box of integers. As in SB3, it gets them unrounded.",
            in_format_1="the fast engine cut its actions to whole numbers",
        )
