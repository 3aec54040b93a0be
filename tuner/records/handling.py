"""What the check has decided about an environment."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

Trace = list[tuple[float, float]]  # of an episode of random actions; see tuner.probing.tracing


@dataclass(frozen=True)
class Handling:
    """How every run treats the environment. The check decides it once, when the study begins."""

    policy: str = "MlpPolicy"  # the default for its observations
    policies: dict[str, str] = field(default_factory=dict)  # of the arms whose observations need another
    generators: tuple[str, ...] = ()  # those that each episode gets its own state of; see tuner.envs.seeding
    instances: Literal["many", "one", "isolated"] = "many"  # in a process; the last means a new process for each
    remembers: bool = False  # so episodes are played in order
    repeats: bool = True  # whether a seed gives the same episode on every instance
    alone: bool = False  # only one instance can be open on a machine, so one run goes at a time
    cast_observations: bool = False  # to the shape and type that their space declares
    compiled: bool = True  # False if compiled dynamics did not match the real environment
    forms: tuple[str, ...] = ()  # the JSON of some settings' environments, if those differ
    own_dynamics: bool = False  # whether those that the environment offers have matched it

    def policy_of(self, arm: str) -> str:
        return self.policies.get(arm, self.policy)

    def joined(self, other: "Handling") -> "Handling":
        """One that is also right for another environment. It changes no number on this one's."""
        return replace(
            self,
            generators=tuple(dict.fromkeys(self.generators + other.generators)),
            instances=max(self.instances, other.instances, key=["many", "one", "isolated"].index),
            remembers=self.remembers or other.remembers,
            repeats=self.repeats and other.repeats,
            alone=self.alone or other.alone,
            cast_observations=self.cast_observations or other.cast_observations,
            compiled=self.compiled and other.compiled,
            forms=other.forms,
            own_dynamics=other.own_dynamics,
        )

    def unwatched(self, generators: Iterable[str]) -> list[str]:
        """The generators, among these, that the check saw no draw from."""
        return [name for name in generators if name not in self.generators]


class Mended(NamedTuple):
    """Something about an environment that earlier versions handled in another way."""

    since: int  # the first stored format whose runs were made as they are today
    fault: str
