"""What the check has decided about an environment."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

Trace = list[tuple[float, float]]  # of an episode of random actions; see tuner.probing.tracing
Recording = dict[str, list[Trace]]  # by the JSON of each environment
_BY_STRICTNESS = ("many", "one", "isolated")


@dataclass(frozen=True)
class Handling:
    """How every run treats the environment. The check decides it once, when the study begins."""

    # The default policy for the environment's observations.
    policy: str = "MlpPolicy"
    # The policies of the arms whose observations need another, by arm.
    policies: dict[str, str] = field(default_factory=dict)
    # The random generators of which each episode gets its own state; see tuner.envs.seeding.
    generators: tuple[str, ...] = ()
    # How many instances a process can hold. "isolated" means a new process for each.
    instances: Literal["many", "one", "isolated"] = "many"
    # Whether an instance carries state between episodes, so that they are played in order.
    remembers: bool = False
    # Whether it walks through levels or days of data, so that every new instance meets the same ones again.
    moves_on: bool = False
    # Whether a seed gives the same episode on every instance.
    repeats: bool = True
    # Whether only one instance can be open on a machine, so that one run goes at a time.
    alone: bool = False
    # Whether observations are cast to the shape and type that their space declares.
    cast_observations: bool = False
    # False if compiled dynamics did not match the real environment.
    compiled: bool = True
    # The JSON of some settings' environments, if those differ.
    forms: tuple[str, ...] = ()
    # Whether the dynamics that the environment itself offers have matched it.
    own_dynamics: bool = False
    # Whether an earlier version began the study. What that trained on SB3's engine stays there.
    narrow_engine: bool = False

    def policy_of(self, arm: str) -> str:
        return self.policies.get(arm, self.policy)

    def joined(self, other: "Handling") -> "Handling":
        """Return a handling that also suits the environment of `other`.

        It changes no number on this handling's own environment.
        """
        return replace(
            self,
            generators=tuple(dict.fromkeys(self.generators + other.generators)),
            instances=max(self.instances, other.instances, key=_BY_STRICTNESS.index),
            remembers=self.remembers or other.remembers,
            moves_on=self.moves_on or other.moves_on,
            repeats=self.repeats and other.repeats,
            alone=self.alone or other.alone,
            cast_observations=self.cast_observations or other.cast_observations,
            compiled=self.compiled and other.compiled,
            forms=other.forms,
            own_dynamics=other.own_dynamics,
        )

    def unwatched(self, generators: Iterable[str]) -> list[str]:
        """Pick out the generators from which the check saw no draw."""
        return [name for name in generators if name not in self.generators]


class Mended(NamedTuple):
    """Something about an environment that earlier versions handled in another way."""

    since: int  # the first stored format whose runs were made as they are today
    fault: str  # what the earlier versions did wrong
