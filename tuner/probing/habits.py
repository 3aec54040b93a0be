"""Working out an environment's habits from the experiments of `probing`, and how runs should handle them."""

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
    impression: Impression
    repeats: Literal["always", "on one instance", "never"] = "always"  # whether a seed gives the same episode again
    varies: bool = True  # whether two seeds give different episodes
    drawn_when_built: bool = False  # whether its constructor draws something that matters
    remembers: bool = False  # whether it carries anything from one episode to the next that shapes episodes
    counters: tuple[str, ...] = ()  # the names of such values, if only its state showed them
    moves_on: bool = False  # whether that changes how a seed's episode starts, as with levels or days of data
    crowding: str | None = None  # what goes wrong with two instances in one process
    spoils_process: bool = False  # whether a later instance differs from a process's first
    alone: bool = False  # whether two instances go wrong in separate processes too
    masks_enforced: str | None = None  # the error for a masked action

    def handling(self, instances: str) -> Handling:
        """`instances` is the study file's `env.instances`."""
        if self.impression.slots:
            return Handling(repeats=self.repeats == "always")
        one = instances == "one" or bool(self.crowding) or (self.repeats != "always" and instances != "many")
        return Handling(
            generators=(*self.impression.global_generators, *([OWN] if self.impression.own_generators else [])),
            instances="isolated" if self.spoils_process else "one" if one else "many",
            remembers=self.remembers and instances != "fresh",
            repeats=self.repeats == "always",
            alone=self.alone,
            cast_observations=not self.impression.as_declared,
        )


def find_habits(
    probe: Probe, crashed: bool = False, ignores_masks: bool = False, review: Callable[[Impression], None] | None = None
) -> Habits:
    """`crashed` says that an earlier attempt killed its process, so each experiment now gets one of its own.

    `review` gets the first impression, and may raise to spare the other experiments.
    """
    inquiry = _Inquiry(probe, crashed)
    if review:
        review(inquiry.impression)
    return inquiry.habits(ignores_masks)


class _Inquiry:
    def __init__(self, probe: Probe, is_spoiled: bool) -> None:
        self._is_spoiled = is_spoiled  # whether this process is, so that each experiment needs a new one
        first = probe.first_impression
        self.impression: Impression = in_new_process(first, probe.generators) if is_spoiled else first()
        self._probe = replace(probe, steps=self.impression.steps)
        self._plays, self._given = self._probe.plays, probe.spec.instances

    def habits(self, ignores_masks: bool) -> Habits:
        found = Habits(self.impression)
        if self.impression.slots:  # it has made its own instances, so only its seeding is left to find out
            if self._traces(self._plays) != found.impression.traces:
                return replace(found, repeats="never")
            return replace(found, varies=self._seeds_differ())
        if not self._new_instances_repeat():
            same_instance = self.impression.much_later == self.impression.traces[0]
            found = replace(found, repeats="on one instance" if same_instance else "never")
            references = None
        else:
            in_reverse = partial(self._probe.traces, self._plays[::-1])
            backwards = self._with_control(in_reverse, self.impression.traces[::-1])
            references = [self.impression.traces[0], backwards[0]]  # each was its instance's first episode
            unchanged = backwards[::-1] == self.impression.traces and self.impression.much_later == references[0]
            found = replace(
                found,
                remembers=not unchanged,
                moves_on=not unchanged
                and self._run(replace(self._probe, spec=for_scoring(self._probe.spec)).starts_differ),
                varies=not unchanged or self._seeds_differ(),
                drawn_when_built=self._constructor_draws(),
            )
            if unchanged and (carried := self._run(self._probe.carried)):
                found = replace(found, remembers=True, counters=tuple(carried.names))
                self._is_spoiled |= carried.is_shared  # a run would begin where the last one of its worker ended
            self._settle_entropy()
        if self.impression.has_masks and ignores_masks:
            found = replace(found, masks_enforced=self._attempt(self._probe.takes_any_action)[1])
        if self._given not in ("many", "one") and (crowding := self._crowding(references, apart=False)):
            if not self._works_as_at_first(references):  # the experiment may have broken a library for good
                self._is_spoiled = True
            found = replace(found, crowding=crowding, alone=bool(self._crowding(references, apart=True)))
        return replace(found, spoils_process=self._is_spoiled, impression=self.impression)

    def _run(self, experiment: Callable[[], Any]) -> Any:
        return self._elsewhere(experiment) if self._is_spoiled else experiment()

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
        """If they do so only in new processes, the experiments go on there."""
        again, error = self._attempt(partial(self._probe.traces, self._plays))
        if again == self.impression.traces and not self._process_counts():
            return True
        if self._given == "many" and not error:
            return False
        elsewhere = partial(self._elsewhere, partial(self._probe.traces, self._plays))
        traces = elsewhere()
        repeats = traces == self.impression.traces or traces == elsewhere()
        if repeats or error:
            self._is_spoiled = True
        if repeats and traces != self.impression.traces:  # this process had been used before
            self.impression = replace(
                self._elsewhere(self._probe.first_impression), steps=self.impression.steps, traces=traces
            )
        return repeats

    def _seeds_differ(self) -> bool:
        (first_seed, _), (second_seed, _) = self._plays[:2]
        return self._traces([(second_seed, first_seed)]) != self.impression.traces[:1]

    def _process_counts(self) -> bool:
        """Whether the process counts episodes. After a whole cycle of levels, a new instance looks like the first."""
        if self.impression.much_later == self.impression.traces[0]:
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

    def _works_as_at_first(self, references: list[Trace] | None) -> bool:
        again, error = self._attempt(partial(self._probe.traces, self._plays[:1]))
        return not error and (references is None or again == references[:1])

    def _crowding(self, references: list[Trace] | None, apart: bool) -> str | None:
        """With `apart`, the second instance is in another process."""
        opening = partial(open_remote, generators=self.impression.global_generators) if apart else call
        together, error = self._attempt(partial(self._probe.in_company, [self._plays[0], self._plays[-1]], opening))
        if error:
            return f"a second instance leads to {error}"
        if references and any(first_difference(*pair) for pair in zip(together, references, strict=True)):
            return "two instances change each other's episodes"
        return None

    def _attempt(self, experiment: Callable[[], Any]) -> tuple[Any, str | None]:
        """Its result, or its error in words. A simulator may fail now and then, so only a second error counts."""
        with suppress(Exception, SystemExit):
            return self._run(experiment), None
        try:
            return self._run(experiment), None
        except (Exception, SystemExit) as error:
            kind = "" if isinstance(error, InputError | RemoteError) else f"{type(error).__name__}: "
            return None, '"' + f"{kind}{error}".strip().splitlines()[0] + '"'
