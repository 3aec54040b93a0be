"""What the check found out about an environment, and what runs do about it, in words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from tuner.probing.experiments import Impression
from tuner.probing.habits import Habits
from tuner.records.handling import Handling, Mended
from tuner.records.notices import Notice
from tuner.tools.text import counted, joined

_GLOBALS = {
    "np.random": "the global np.random",
    "random": "Python's global random",
    "torch": "torch's generator",
    "entropy": "NumPy generators that it makes without a seed",
}
_AIDS = {
    "NormalizeReward": "It trains on the rewards of NormalizeReward, and is scored on those beneath it.",
    "ClipRewardEnv": "It trains on clipped rewards, and is scored on the whole ones.",
    "EpisodicLifeEnv": "It trains on episodes of one life, and is scored on whole games.",
    "AtariPreprocessing": "It trains on episodes of one life, and is scored on whole games.",
    "NormalizeObservation": "The statistics of its NormalizeObservation are saved with each agent, and then frozen.",
    "Monitor": "Its own Monitor gives the episodes and the returns, as in SB3's evaluate_policy.",
}


class Finding(NamedTuple):
    """One thing that the check tells the user about an environment."""

    text: str
    warns: bool = False
    mended: Mended | None = None
    subject: str = ""  # the key of the study file, unless that is `env`

    def as_notice(self) -> Notice:
        return Notice("environment", self.text, self.warns, is_finding=True, subject=self.subject)


def findings(habits: Habits, handling: Handling, instances: str, has_test_env: bool) -> list[Finding]:
    """Put an environment's habits into words. `instances` is the study file's `env.instances`."""
    if habits.impression.slots:
        return [*_vector(habits), *_closing(habits)]
    return [
        *_randomness(habits),
        *_remembering(habits, instances, has_test_env),
        *_company(habits, handling, instances),
        *_aids(habits),
        *_interface(habits),
        *_closing(habits),
    ]


def _randomness(habits: Habits) -> Iterator[Finding]:
    impression = habits.impression
    generators = [*impression.global_generators, *impression.own_generators]
    drawn_from = [name for name in generators if name not in impression.only_held]
    only_held = [name for name in generators if name in impression.only_held]
    sources = _in_words(drawn_from, impression)
    if sources:
        yield Finding(
            f"It draws from {sources}. Each episode gets its own state of these, set from the episode's seed.",
            mended=Mended(2, f"its seeds never reached {sources}"),
        )
    if held := _in_words(only_held, impression):
        yield Finding(f"It seeds or holds {held}, with no draw in the check. Each episode seeds that all the same.")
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
            mended=Mended(2, "each instance drew another task when it was built"),
        )


def _in_words(generators: list[str], impression: Impression) -> str:
    sources = [_GLOBALS[name] for name in generators if name in impression.global_generators]
    own = [name for name in generators if name in impression.own_generators]
    if own:
        noun = "generators" if len(own) > 1 else "generator"
        sources.append(f"its own {noun} {_some_of(own)}")
    return joined(sources) if sources else ""


def _some_of(names: Sequence[str]) -> str:
    if len(names) <= 4:
        return joined(names)
    return joined([*names[:3], f"{len(names) - 3} more"])


def _remembering(habits: Habits, instances: str, has_test_env: bool) -> Iterator[Finding]:
    if instances == "fresh":
        yield Finding("Each episode gets a new instance, as env.instances asks.")
        if habits.moves_on:
            yield Finding(
                "One seed's episodes start in other ways as an instance goes on. "
                "With env.instances: fresh, only the first of those is ever met.",
                warns=True,
            )
        return
    if not habits.remembers:
        return
    seen = "An episode depends on the earlier ones of its instance."
    if habits.counters:
        seen = f"It keeps a count that changes its episodes in the long run: {_some_of(habits.counters)}."
    handled = (
        "Training keeps its instance, as in SB3. So ARS plays its candidates in turn, and shared seeds need not give "
        "them the same episode. Each run is scored in order on a new instance."
    )
    mended = Mended(2, "each episode got a new instance, so it carried nothing on")
    if not habits.moves_on:
        yield Finding(f"{seen} {handled}", mended=mended)
        return
    seen = "One seed's episodes start in other ways as an instance goes on, as with levels or days of data."
    coverage = "What it walks through is then not fresh for each seed, and the episodes may not cover all of it."
    flattered = "A best checkpoint and the agent are scored on the data that chose them."
    remedy = "" if has_test_env else f" {flattered} To test on other data, set test.env."
    yield Finding(f"{seen} {handled} {coverage}{remedy}", warns=True, mended=mended)


def _company(habits: Habits, handling: Handling, instances: str) -> Iterator[Finding]:
    mended = Mended(2, "several instances shared a process, which can give wrong scores")
    in_turn = "Episodes are played one after another, and each of n_envs gets its own process."
    if handling.instances == "isolated":
        text = "Only a process's first instance behaves like the first, so every instance gets a new process."
        yield Finding(text, mended=mended)
    elif habits.crowding:
        yield Finding(f"A process can hold only one instance: {habits.crowding}. {in_turn}", mended=mended)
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
            mended=Mended(2, "runs on several workers shared one simulator"),
        )


def _vector(habits: Habits) -> Iterator[Finding]:
    yield Finding(
        f"It is a VecEnv with {counted(habits.impression.slots, 'slot')}, which reset themselves. It is seeded once "
        "for training and once for scoring, as in SB3, so no seeding scheme applies and single episodes cannot be "
        "replayed. Each slot plays a fixed share of a run's episodes."
    )
    if habits.repeats != "always":
        yield Finding(
            "The same seed and actions gave other episodes on a second VecEnv. Its `seed` does not reach all its "
            "randomness, such as np.random in other processes. Scores and intervals hold, but runs cannot be repeated.",
            warns=True,
        )
    elif not habits.varies:
        yield Finding("Two seeds gave the same episode, so its `seed` reaches no randomness that it may have.")


def _aids(habits: Habits) -> Iterator[Finding]:
    for name in habits.impression.aids:
        yield Finding(_AIDS[name], mended=Mended(3, f"its scores did not allow for its {name}"))


def _closing(habits: Habits) -> Iterator[Finding]:
    if error := habits.impression.closing_error:
        yield Finding(f'Its close() raises "{error}". Runs count all the same.')


def _interface(habits: Habits) -> Iterator[Finding]:
    impression = habits.impression
    if impression.is_old:
        yield Finding("It has the old gym API, and runs through shimmy.")
    if not impression.as_declared:
        yield Finding(
            "Its observations do not have the shape or type of their space, and are converted to it as in SB3.",
            mended=Mended(2, "its observations were not always converted to the type of their space"),
        )
    actions = impression.action_space
    if isinstance(actions, spaces.Box) and np.issubdtype(actions.dtype, np.integer):
        yield Finding(
            "Its actions are a Box of integers. As in SB3, it gets them unrounded.",
            mended=Mended(2, "the fast engine cut its actions to whole numbers"),
        )
