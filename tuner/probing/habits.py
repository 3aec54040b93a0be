"""Working out an environment's habits from experiments, and how runs should handle them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any, Literal

from tuner.envs.remote import RemoteError, in_new_process, open_remote
from tuner.envs.seeding import OWN
from tuner.envs.true_task import for_scoring
from tuner.errors import InputError
from tuner.probing.experiments import Impression, Play, Probe
from tuner.probing.tracing import first_difference
from tuner.records.handling import Handling, Trace


@dataclass(frozen=True)
class Habits:
    """How an environment behaves, as far as the experiments have shown."""

    impression: Impression
    # Whether a seed gives the same episode again.
    repeats: Literal["always", "on one instance", "never"] = "always"
    # Whether two seeds give different episodes.
    varies: bool = True
    # Whether its constructor draws something that matters.
    drawn_when_built: bool = False
    # Whether it carries anything from one episode to the next that shapes episodes.
    remembers: bool = False
    # The names of the values that it carries, if only its state showed them.
    counters: tuple[str, ...] = ()
    # Whether what it carries changes how a seed's episode starts, as with levels or days of data.
    moves_on: bool = False
    # What goes wrong with two instances in one process.
    crowding: str | None = None
    # Whether a later instance differs from a process's first.
    spoils_process: bool = False
    # Whether two instances go wrong in separate processes too.
    alone: bool = False
    # The error that a masked action leads to.
    masks_enforced: str | None = None

    def handling(self, instances: str) -> Handling:
        """Decide how runs treat the environment. `instances` is the study file's `env.instances`."""
        repeats = self.repeats == "always"
        if self.impression.slots:
            return Handling(repeats=repeats)
        generators = tuple(self.impression.global_generators)
        if self.impression.own_generators:
            generators += (OWN,)
        return Handling(
            generators=generators,
            instances=self._instances_in_a_process(instances),
            remembers=self.remembers and instances != "fresh",
            moves_on=self.moves_on and instances != "fresh",
            repeats=repeats,
            alone=self.alone,
            cast_observations=not self.impression.as_declared,
        )

    def _instances_in_a_process(self, given: str) -> Literal["many", "one", "isolated"]:
        if self.spoils_process:
            return "isolated"
        if given == "one" or self.crowding:
            return "one"
        if self.repeats != "always" and given != "many":  # nothing shows that they leave each other alone
            return "one"
        return "many"


def find_habits(
    probe: Probe, crashed: bool = False, ignores_masks: bool = False, review: Callable[[Impression], None] | None = None
) -> Habits:
    """Find an environment's habits.

    `crashed` says that an earlier attempt killed its process, so each experiment now gets one of its own.
    `review` gets the first impression, and may raise to spare the other experiments.
    """
    inquiry = _Inquiry(probe, crashed)
    if review:
        review(inquiry.impression)
    return inquiry.habits(ignores_masks)


class _Inquiry:
    """The experiments on one environment, each chosen by what the earlier ones have shown."""

    def __init__(self, probe: Probe, is_spoiled: bool) -> None:
        # Whether this process is spoiled, so that each experiment needs a new one.
        self._is_spoiled = is_spoiled
        self.impression: Impression
        if is_spoiled:
            self.impression = in_new_process(probe.first_impression, probe.generators)
        else:
            self.impression = probe.first_impression()
        self._probe = replace(probe, steps=self.impression.steps)
        self._plays = self._probe.plays
        self._given_instances = probe.spec.instances
        # The traces of the first and the last play, each as an instance's first episode.
        # An environment that does not repeat has none.
        self._references: list[Trace] | None = None

    def habits(self, ignores_masks: bool) -> Habits:
        if self.impression.slots:
            return self._habits_of_vector()
        if self._new_instances_repeat():
            habits = self._habits_of_repeating()
        elif self._first_instance_repeats():
            habits = Habits(self.impression, repeats="on one instance")
        else:
            habits = Habits(self.impression, repeats="never")
        if self.impression.has_masks and ignores_masks:
            _, error = self._attempt(self._probe.takes_any_action)
            habits = replace(habits, masks_enforced=error)
        if self._given_instances not in ("many", "one"):
            habits = self._with_crowding(habits)
        return replace(habits, spoils_process=self._is_spoiled)

    def _habits_of_vector(self) -> Habits:
        """A VecEnv has made its own instances, so only its seeding is left to find out."""
        if self._traces(self._plays) != self.impression.traces:
            return Habits(self.impression, repeats="never")
        return Habits(self.impression, varies=self._seeds_differ())

    def _habits_of_repeating(self) -> Habits:
        """Find what shapes the episodes of an environment whose new instances all give the same ones."""
        expected = self.impression.traces[::-1]
        backwards = self._with_control(partial(self._probe.traces, self._plays[::-1]), expected)
        self._references = [self.impression.traces[0], backwards[0]]

        if backwards == expected and self._first_instance_repeats():
            habits = Habits(self.impression, varies=self._seeds_differ())
        else:
            as_scored = replace(self._probe, spec=for_scoring(self._probe.spec))
            habits = Habits(self.impression, remembers=True, moves_on=self._run(as_scored.starts_differ))
        habits = replace(habits, drawn_when_built=self._constructor_draws())

        if not habits.remembers and (carried := self._run(self._probe.carried)):
            habits = replace(habits, remembers=True, counters=tuple(carried.names))
            if carried.is_shared:  # a run would begin where the last one of its worker ended
                self._is_spoiled = True
        self._settle_entropy()
        return habits

    def _with_crowding(self, habits: Habits) -> Habits:
        """Add what goes wrong when two instances are open at once."""
        crowding = self._crowding(apart=False)
        if not crowding:
            return habits
        if not self._works_as_at_first():  # the experiment may have broken a library for good
            self._is_spoiled = True
        return replace(habits, crowding=crowding, alone=bool(self._crowding(apart=True)))

    def _run(self, experiment: Callable[[], Any]) -> Any:
        if self._is_spoiled:
            return self._elsewhere(experiment)
        return experiment()

    def _elsewhere(self, experiment: Callable[[], Any]) -> Any:
        return in_new_process(experiment, self.impression.global_generators)

    def _traces(self, plays: list[Play]) -> list[Trace]:
        return self._run(partial(self._probe.traces, plays))

    def _with_control(self, experiment: Callable[[], list[Trace]], expected: list[Trace]) -> list[Trace]:
        """Run an experiment that changes one thing, and make sure that a difference is due to that thing.

        The control changes nothing. If it differs too, then the process itself has changed, as when a class
        counts its steps. The experiment is then repeated in a new process, where all later ones run too.
        """
        traces = self._run(experiment)
        if traces == expected or self._is_spoiled:
            return traces
        control, _ = self._attempt(partial(self._probe.traces, self._plays))
        if control == self.impression.traces:
            return traces
        self._is_spoiled = True
        return self._run(experiment)

    def _constructor_draws(self) -> bool:
        """Whether an instance that is built from another seed gives another episode."""
        expected = self.impression.traces[:1]
        built_otherwise = partial(self._probe.traces, self._plays[:1], variety=1)
        return self._with_control(built_otherwise, expected) != expected

    def _new_instances_repeat(self) -> bool:
        """Whether new instances give the same episodes.

        If they do so only in new processes, the experiments go on there.
        """
        replay = partial(self._probe.traces, self._plays)
        again, error = self._attempt(replay)
        if again == self.impression.traces and not self._process_counts():
            return True
        if self._given_instances == "many" and not error:
            return False
        traces = self._elsewhere(replay)
        repeats = traces == self.impression.traces or traces == self._elsewhere(replay)
        if repeats or error:
            self._is_spoiled = True
        if repeats and traces != self.impression.traces:  # this process had been used before
            impression = self._elsewhere(self._probe.first_impression)
            self.impression = replace(impression, steps=self.impression.steps, traces=traces)
        return repeats

    def _first_instance_repeats(self) -> bool:
        """Whether the first instance gave its first episode again, after many others."""
        return self.impression.much_later == self.impression.traces[0]

    def _seeds_differ(self) -> bool:
        """Whether another seed gives another episode for the same actions."""
        (first_seed, _), (second_seed, _) = self._plays[:2]
        return self._traces([(second_seed, first_seed)]) != self.impression.traces[:1]

    def _process_counts(self) -> bool:
        """Whether the process counts episodes.

        One replay may miss that: after a whole cycle of levels, a new instance looks like the first.
        """
        if self._first_instance_repeats():
            return False
        return self._traces(self._plays[:1]) != self._traces(self._plays[:1])

    def _settle_entropy(self) -> None:
        """Count the system's entropy among the generators only if episodes change when it is not seeded.

        Watching it is not enough. RandomState(seed) asks for entropy and does not use it, and an
        environment may ask only once, in its first reset.
        """
        others = tuple(name for name in self._probe.generators if name != "entropy")
        without_entropy = partial(replace(self._probe, generators=others).traces, self._plays)
        matters = self._with_control(without_entropy, self.impression.traces) != self.impression.traces
        generators = self.impression.global_generators
        if matters and "entropy" not in generators:
            generators.append("entropy")
        if not matters and "entropy" in generators:
            generators.remove("entropy")

    def _works_as_at_first(self) -> bool:
        again, error = self._attempt(partial(self._probe.traces, self._plays[:1]))
        if error:
            return False
        return self._references is None or again == self._references[:1]

    def _crowding(self, apart: bool) -> str | None:
        """Say what goes wrong with two instances at once. With `apart`, the second is in another process."""
        open_second: Callable[..., Any] = call
        if apart:
            open_second = partial(open_remote, generators=self.impression.global_generators)
        plays = [self._plays[0], self._plays[-1]]
        traces, error = self._attempt(partial(self._probe.in_company, plays, open_second))
        if error:
            return f"a second instance leads to {error}"
        if self._references is None:
            return None
        for trace, reference in zip(traces, self._references, strict=True):
            if first_difference(trace, reference):
                return "two instances change each other's episodes"
        return None

    def _attempt(self, experiment: Callable[[], Any]) -> tuple[Any, str | None]:
        """Run an experiment, and return its result or its error in words.

        A simulator may fail now and then, so only a second error counts.
        """
        with suppress(Exception, SystemExit):
            return self._run(experiment), None
        try:
            return self._run(experiment), None
        except (Exception, SystemExit) as error:
            return None, _quoted(error)


def _quoted(error: BaseException) -> str:
    """The first line of an error, in quotes."""
    text = str(error)
    if not isinstance(error, InputError | RemoteError):
        text = f"{type(error).__name__}: {text}"
    first_line = text.strip().splitlines()[0]
    return f'"{first_line}"'
