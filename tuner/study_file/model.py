"""The keys of a study file, and the study that they resolve to."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, field_validator, model_validator

from tuner.algorithms import Algorithm, definition_of
from tuner.scoring import Scoring
from tuner.space import searched
from tuner.values import Count, Integer, Params, Positive, Real, Section, Text, lowercase
from tuner.workplace import Definitions, Workplace

BASELINE = "baseline"
MAX_RUNS = 100_000
MAX_EPISODES = 10_000
MAX_EPISODES_PER_PHASE = 100_000_000  # each has its own seed, from a stream of 2**27

Engine = Annotated[Literal["auto", "fast", "sb3"], lowercase]
Name = Annotated[Text, Field(min_length=1, max_length=100)]
Runs = Annotated[Count, Field(le=MAX_RUNS)]
Timesteps = Annotated[Count, Field(le=10**12)]
_reads_auto = BeforeValidator(lambda value: None if str(value).lower() == "auto" else value)
_writes_auto = PlainSerializer(lambda value: "auto" if value is None else value)


class EnvSpec(Section):
    id: str  # an id, module:id or module:Class
    kwargs: dict[str, Any] = Field(default_factory=dict)
    wrappers: list[dict[str, dict[str, Any]]] = Field(default_factory=list)  # the first is innermost
    max_episode_steps: Count | None = None
    instances: Annotated[Literal["auto", "many", "one", "fresh"], lowercase] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value

    @field_validator("wrappers", mode="before")
    @classmethod
    def _from_names(cls, value: Any) -> Any:
        wrappers = []
        for wrapper in value if isinstance(value, list) else [value]:
            named = {wrapper: {}} if isinstance(wrapper, str) else wrapper
            if not isinstance(named, dict) or len(named) != 1:
                raise ValueError("expected each wrapper to be a dotted name or {name: kwargs}")
            wrappers.append({name: kwargs or {} for name, kwargs in named.items()})
        return wrappers

    def with_kwargs(self, kwargs: dict[str, Any]) -> Self:
        return self.model_copy(update={"kwargs": self.kwargs | kwargs})


class SearchSection(Section):
    runs: Runs = 100  # per search, confirmation included
    seeds_per_trial: Annotated[Count | None, _reads_auto, _writes_auto] = None
    finalists: Annotated[Annotated[Integer, Field(ge=0)] | None, _reads_auto, _writes_auto] = None
    sampler: Annotated[Literal["auto", "tpe", "gp", "random"], lowercase] = "auto"
    repeats: Annotated[Count, Field(le=100)] = 1
    window: Annotated[Count, Field(le=1000)] = 4  # trials in flight per search
    prune: bool = False
    start_from: str | None = None  # the folder of an earlier study, whose best settings go first


class EvaluationSection(Section):
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 50
    metric: str = "return"  # or a key of the episode's last info
    deterministic: bool = True
    failure_reward: Real | None = None
    checkpoints: Annotated[Count, Field(le=100)] = 10


class TestSection(Section):
    seeds: Runs = 30
    engine: Annotated[Literal["same", "sb3"], lowercase] = "same"
    variants: dict[Name, dict[str, Any]] = Field(default_factory=dict)  # other kwargs for the environment


class LimitsSection(Section):
    seconds_per_run: Positive | None = None
    retries: Annotated[Integer, Field(ge=0, le=10)] = 2


class Override(Section):
    """An arm or the baseline, as written."""

    algorithm: str | None = None
    timesteps: Timesteps | None = None
    engine: Engine | None = None
    params: Params | None = None


class Shared(Section):
    """What all arms have in common."""

    name: Name = "study"
    description: Text = ""
    env: EnvSpec | None = None
    seed: Annotated[Integer, Field(ge=0)] = 0
    module_paths: list[str] = Field(default_factory=list)  # where `module` is looked for first
    search: SearchSection = SearchSection()
    evaluation: EvaluationSection = EvaluationSection()
    test: TestSection = TestSection()
    limits: LimitsSection = LimitsSection()

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, value: Any) -> Any:
        """A section whose keys are all commented out reads as null."""
        if not isinstance(value, dict):
            return value
        optional = cls.model_fields.keys() - {BASELINE}  # `baseline: null` has a meaning
        return {key: inner for key, inner in value.items() if not (inner is None and key in optional)}


class Written(Shared):
    """The top level of a study file."""

    algorithm: str
    timesteps: Timesteps | None = None
    engine: Engine = "auto"
    params: Params | None = None
    baseline: Override | None = None
    compare: Annotated[dict[Name, Override | None], Field(max_length=100)] = Field(default_factory=dict)


class Defaults(Section):
    """What the keys that a file leaves out stand for. A study keeps those that it began with."""

    keys: dict[str, Any] = Field(default_factory=dict)  # in the shape of a study file
    params: dict[str, Params] = Field(default_factory=dict)  # by algorithm
    ranges: dict[str, Params] = Field(default_factory=dict)  # by algorithm and timesteps, as in "ars 100000"


class Arm(Section):
    """An arm or the baseline, with what it inherits and all defaults filled in."""

    algorithm: str
    family: str  # follows from the algorithm, and is kept so that reading a study need not import that
    timesteps: int | None
    engine: Engine
    params: Params  # may hold ranges and choices

    @property
    def definition(self) -> Algorithm:
        return definition_of(self.algorithm, self.family)


class Study(Shared):
    arms: dict[str, Arm]  # the baseline too, last
    defaults: Defaults = Defaults()

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.evaluation.failure_reward)

    def tuned_arms(self) -> list[str]:
        """Those that have something to search."""
        return [name for name, arm in self.arms.items() if next(searched(arm.params), None)]

    def searches(self) -> list[tuple[str, int]]:
        """The arm and repeat of each search."""
        return [(name, repeat) for name in self.tuned_arms() for repeat in range(self.search.repeats)]

    def variant_envs(self) -> dict[str, EnvSpec]:
        return {name: self.env.with_kwargs(kwargs) for name, kwargs in self.test.variants.items() if self.env}

    def names(self) -> set[str]:
        """Every text that may name code."""
        return set(_texts(self.model_dump(include={"env", "arms"})))

    def modules(self) -> set[str]:
        """The modules that the study may name: the first part of any text like `module:name` or `module.name`."""
        matches = (re.fullmatch(r"([A-Za-z_]\w*)[.:]\S+", text) for text in self.names())
        return {match[1] for match in matches if match}

    def workplace(self) -> Workplace:
        return Workplace(self.module_paths, definitions=Definitions.of(self.names()))

    def with_paths(self, paths: list[str], start_from: str | None) -> Self:
        search = self.search.model_copy(update={"start_from": start_from})
        return self.model_copy(update={"module_paths": paths, "search": search})

    def as_file(self) -> dict[str, Any]:
        """The contents of a study file that resolves to this study again."""
        shared = self.model_dump(exclude={"arms", "defaults"})
        arms = {name: arm.model_dump(exclude={"family"}) for name, arm in self.arms.items()}
        baseline = arms.pop(BASELINE, None)
        algorithm = next(iter(arms.values()))["algorithm"]
        return shared | {"algorithm": algorithm, "params": {}, "compare": arms, BASELINE: baseline}


def _texts(value: Any) -> Iterator[str]:
    """Every string in `value`, keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(inner)
