"""The keys of a study file, and the study that they resolve to."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from tuner.algorithms import Algorithm, definition_of, extras_among
from tuner.errors import Key
from tuner.records.runs import ALL_TASKS, ONLY_TASK, SearchKey
from tuner.records.scoring import Scoring
from tuner.records.seeds import task_seed
from tuner.study_file.duration import Duration
from tuner.study_file.envs import EnvSpec, Overlay
from tuner.study_file.merging import merge
from tuner.study_file.space import searched
from tuner.tools.files import ModelFiles
from tuner.tools.values import Count, Integer, Params, Positive, Real, Section, Text, lowercase
from tuner.usercode.workplace import Definitions, Workplace

MAIN = "main"  # the name of a lone arm
BASELINE = "baseline"  # what tuning has to beat
MAX_RUNS = 100_000
MAX_EPISODES = 10_000
MAX_EPISODES_PER_PHASE = 100_000_000  # each has its own seed, from a stream of 2**27

Engine = Annotated[Literal["auto", "fast", "sb3"], lowercase]
Name = Annotated[Text, Field(min_length=1, max_length=100)]
Runs = Annotated[Count, Field(le=MAX_RUNS)]
Timesteps = Annotated[Integer, Field(ge=0, le=10**12)]  # 0 only with a pretrained model
Across = Annotated[Literal["shared", "each"], lowercase]
Reduce = Annotated[Literal["last", "sum", "mean", "min", "max"], lowercase]
_reads_auto = BeforeValidator(lambda value: None if str(value).lower() == "auto" else value)
_american = BeforeValidator(lambda value: value.replace("mise", "mize") if isinstance(value, str) else value)
_writes_auto = PlainSerializer(lambda value: "auto" if value is None else value)


def _by_key(record: Any) -> Any:
    """A file lists the keys to record, each alone or as {key: reduce}."""
    if record is None or isinstance(record, str):
        record = [record] if record else []
    if not isinstance(record, list):
        return record
    by_key: dict[Any, Any] = {}
    for entry in record:
        if isinstance(entry, list):
            raise ValueError("expected keys of info, each alone or as {key: sum}")
        for key, reduce in entry.items() if isinstance(entry, dict) else [(entry, "last")]:
            if key in by_key:
                raise ValueError(f"'{key}' is there twice; a key can be recorded in one way")
            by_key[key] = reduce
    return by_key


class SearchSection(Section):
    across: Across = "shared"  # whether all tasks get one setting, or each its own
    runs: Runs = 100  # per search, confirmation included
    seeds_per_trial: Annotated[Count | None, _reads_auto, _writes_auto] = None
    finalists: Annotated[Annotated[Integer, Field(ge=0)] | None, _reads_auto, _writes_auto] = None
    sampler: Annotated[Literal["auto", "tpe", "gp", "random"], lowercase] = "auto"
    repeats: Annotated[Count, Field(le=100)] = 1
    window: Annotated[Annotated[Count, Field(le=1000)] | None, _reads_auto, _writes_auto] = None  # trials in flight
    prune: bool = False
    start_from: str | None = None  # the folder of an earlier study, whose best settings go first

    @property
    def runs_per_trial(self) -> int:
        return self.seeds_per_trial or 1


class EvaluationSection(Section):
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 50
    env: Overlay | None = None
    metric: str = "return"  # or a key of the steps' info
    reduce: Reduce = "last"
    record: Annotated[dict[Name, Reduce], BeforeValidator(_by_key), Field(max_length=50)] = Field(default_factory=dict)
    at: Annotated[Literal["last", "best", "mean"], lowercase] = "last"  # which policy of a run is scored
    direction: Annotated[Literal["maximize", "minimize"], _american, lowercase] = "maximize"
    deterministic: bool = True
    failure_reward: Real | None = None
    checkpoints: Annotated[Count, Field(le=100)] = 10

    @property
    def reads_infos(self) -> bool:
        """Compiled dynamics have none."""
        return self.metric != "return" or bool(self.record)

    @property
    def prunes_high_returns(self) -> bool:
        """Pruning looks at the training return, so it follows the direction only if that is the metric."""
        return self.metric == "return" and self.direction == "minimize"


class TestSection(Section):
    seeds: Runs = 30
    env: Overlay | None = None
    engine: Annotated[Literal["same", "sb3"], lowercase] = "same"
    variants: dict[Name, dict[str, Any]] = Field(default_factory=dict)  # other kwargs for the environment


class AgentSection(Section):
    episodes: Annotated[Annotated[Count, Field(le=MAX_EPISODES)] | None, _reads_auto, _writes_auto] = None


class LimitsSection(Section):
    time: Duration = None
    seconds_per_run: Positive | None = None
    retries: Annotated[Integer, Field(ge=0, le=10)] = 2


class TaskEnv(Section):
    env: Overlay | None = None


class Task(Section):
    """One of a study's tasks. What it leaves out comes from the top level."""

    env: EnvSpec | None = None
    timesteps: Timesteps | None = None
    params: Params | None = None
    evaluation: TaskEnv = TaskEnv()
    test: TaskEnv = TaskEnv()
    score_range: Annotated[list[Real], Field(min_length=2, max_length=2)] | None = None  # what counts as 0 and 1
    held_out: bool = False


class OnTask(Section):
    """What one task changes for one arm."""

    timesteps: Timesteps | None = None
    params: Params = Field(default_factory=dict)


class OwnSearch(Section):
    across: Across | None = None


class Override(Section):
    """An arm or the baseline, as written."""

    algorithm: str | None = None
    timesteps: Timesteps | None = None
    engine: Engine | None = None
    params: Params | None = None
    suggest: str | None = None
    search: OwnSearch = OwnSearch()
    tasks: dict[Name, OnTask] = Field(default_factory=dict)


class Shared(Section):
    """What all arms have in common."""

    name: Name = "study"
    description: Text = ""
    env: EnvSpec | None = None
    tasks: Annotated[dict[Name, Task], Field(max_length=100)] = Field(default_factory=dict)
    seed: Annotated[Integer, Field(ge=0)] = 0
    module_paths: list[str] = Field(default_factory=list)  # where `module` is looked for first
    search: SearchSection = SearchSection()
    evaluation: EvaluationSection = EvaluationSection()
    test: TestSection = TestSection()
    agent: AgentSection = AgentSection()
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
    suggest: str | None = None
    baseline: Override | None = None
    compare: Annotated[dict[Name, Override | None], Field(max_length=100)] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _with_whole_tasks(cls, value: Any) -> Any:
        if not (isinstance(value, dict) and isinstance(value.get("tasks"), dict)):
            return value
        return value | {"tasks": {name: _whole_task(task, value.get("env")) for name, task in value["tasks"].items()}}


def _whole_task(task: Any, top_env: Any) -> Any:
    """A task may be written as just its id. An `env` that has no id changes that of the top level."""
    if task is None or isinstance(task, str):
        return {"env": task}
    own_env = task.get("env") if isinstance(task, dict) else None
    if not (isinstance(own_env, dict) and "id" not in own_env and top_env):
        return task
    top_env = top_env if isinstance(top_env, dict) else {"id": top_env}
    return task | {"env": merge(top_env, own_env, in_params=False)}


class Traits(Section):
    """What some defaults depend on, and only the check can find out."""

    images: bool = False  # whether the observations are for a CNN
    slots: int = 0  # of the VecEnv that `env` makes, if it makes one


class Defaults(Section):
    """What the keys that a file leaves out stand for. A study keeps those that it began with."""

    keys: dict[str, Any] = Field(default_factory=dict)  # in the shape of a study file
    params: dict[str, Params] = Field(default_factory=dict)  # by algorithm
    ranges: dict[str, Params] = Field(default_factory=dict)  # by algorithm and timesteps, as in "ars 100000"
    arms: list[str] = Field(default_factory=list)  # the first ones. A later arm's params do not turn `ranges` off
    traits: Traits = Traits()  # with tasks, those that all of them have
    task_traits: dict[str, Traits] = Field(default_factory=dict)
    format_1: bool = False  # its baseline keeps the fixed part of any mapping that is partly searched
    inherits_by_name: bool = False  # as in formats 1 and 2, where a subclass takes no params from its parent


class Arm(Section):
    """An arm or the baseline, with what it inherits and all defaults filled in."""

    algorithm: str
    family: str  # follows from the algorithm, and is kept so that reading a study need not import that
    timesteps: int | None
    engine: Engine
    params: Params  # may hold ranges and choices
    suggest: str | None = None  # module:function
    across: Across = "shared"
    tasks: dict[str, OnTask] = Field(default_factory=dict)  # for every task, if the study has any

    @property
    def definition(self) -> Algorithm:
        return definition_of(self.algorithm, self.family)

    @property
    def is_tuned(self) -> bool:
        return bool(self.suggest or next(searched(self.params), None))

    def on_task(self, task: str) -> "Arm":
        if task not in self.tasks:
            return self
        own = self.tasks[task]
        return self.model_copy(
            update={"timesteps": own.timesteps, "params": merge(self.params, own.params), "tasks": {}}
        )


class Envs(NamedTuple):
    """The environments of one setting."""

    training: EnvSpec
    evaluation: EnvSpec
    test: EnvSpec
    variants: dict[str, EnvSpec]


class Entrant(Section):
    """A trial of the Optuna study that is rechecked."""

    number: int
    value: float
    point: Params
    params: Params
    distributions: dict[str, str]  # Optuna's JSON


class Recheck(Section):
    source: str  # the old study's name
    entrants: list[Entrant]  # by their old values, best first
    old: dict[str, Any] = Field(default_factory=dict)  # all of that study, for an objective that reads `trial.study`


class Study(Shared):
    arms: dict[str, Arm]  # the baseline too, last
    recheck: Recheck | None = None  # if set, the arm `main` races these trials, and proposes none
    defaults: Defaults = Defaults()
    pretrained: dict[str, str] = Field(default_factory=dict)  # a hash of each such model, by its path as written
    pretrained_files: dict[str, ModelFiles] = Field(default_factory=dict, exclude=True, repr=False)  # by that too
    clock_sets_seeds: bool = False  # whether the file gives a time limit, and leaves test.seeds out

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.evaluation.failure_reward, self.evaluation.direction)

    @property
    def score_name(self) -> str:
        """What a run's score is called in a sentence."""
        return "score" if any(arm.family == "objective" for arm in self.arms.values()) else self.evaluation.metric

    def tuned_arms(self) -> list[str]:
        """The arms that have something to search."""
        if self.recheck:
            return [MAIN]
        return [name for name, arm in self.arms.items() if arm.is_tuned]

    def untuned_arms(self) -> list[str]:
        """The arms that have one setting, such as the baseline."""
        tuned = self.tuned_arms()
        return [name for name in self.arms if name not in tuned]

    def task_names(self) -> list[str]:
        """A study that has `env` has one task, with an empty name."""
        return list(self.tasks) or [ONLY_TASK]

    def searched_tasks(self) -> list[str]:
        return [name for name, task in self.tasks.items() if not task.held_out] or [ONLY_TASK]

    def searches(self) -> list[SearchKey]:
        keys = []
        for arm in self.tuned_arms():
            tasks = self.searched_tasks() if self.arms[arm].across == "each" else [ALL_TASKS]
            keys += [SearchKey(arm, repeat, task) for repeat in range(self.search.repeats) for task in tasks]
        return keys

    def tasks_of(self, key: SearchKey) -> list[str]:
        """The tasks that a search trains on."""
        return [key.task] if key.task else self.searched_tasks()

    def for_task(self, name: str) -> "Study":
        """The study as one of its tasks sees it. Jobs, the check and exports know only such a study of one task."""
        if not self.tasks:
            return self
        task = self.tasks[name]
        traits = self.defaults.task_traits.get(name, Traits())
        changes = {
            "tasks": {},
            "env": task.env or self.env,
            "seed": task_seed(self.seed, name),
            "evaluation": self.evaluation.model_copy(update={"env": task.evaluation.env or self.evaluation.env}),
            "test": self.test.model_copy(update={"env": task.test.env or self.test.env}),
            "arms": {arm_name: arm.on_task(name) for arm_name, arm in self.arms.items()},
            "defaults": self.defaults.model_copy(update={"traits": traits}),
        }
        return self.model_copy(update=changes)

    def envs(self, arm: str, params: Params) -> Envs:
        assert self.env is not None
        training = self.env.with_params(extras_among(params, self.arms[arm].algorithm))
        evaluation = training.under(self.evaluation.env, training)
        test = evaluation.under(self.test.env, training)
        variants = {name: test.with_kwargs(kwargs) for name, kwargs in self.test.variants.items()}
        return Envs(training, evaluation, test, variants)

    def names(self) -> set[str]:
        """Every text that may name code."""
        return set(_texts(self.model_dump(include={"env", "tasks", "arms", "evaluation", "test"})))

    def modules(self) -> set[str]:
        """The modules that the study may name: the first part of any text like `module:name` or `module.name`."""
        matches = (re.fullmatch(r"([A-Za-z_]\w*)[.:]\S+", text) for text in self.names())
        return {match[1] for match in matches if match}

    def workplace(self) -> Workplace:
        return Workplace(self.module_paths, definitions=Definitions.of(self.names()))

    def with_paths(self, paths: list[str], start_from: str | None) -> Self:
        search = self.search.model_copy(update={"start_from": start_from})
        return self.model_copy(update={"module_paths": paths, "search": search})

    def with_test_seeds(self, seeds: int) -> Self:
        """The clock's number becomes the study's default, so that its file still resolves to it."""
        test = self.test.model_copy(update={"seeds": seeds})
        keys = self.defaults.keys | {"test": self.defaults.keys.get("test", {}) | {"seeds": seeds}}
        return self.model_copy(update={"test": test, "defaults": self.defaults.model_copy(update={"keys": keys})})

    def as_file(self) -> dict[str, Any]:
        """The contents of a study file that resolves to this study again."""
        shared = self.model_dump(exclude={"arms", "recheck", "defaults", "pretrained", "clock_sets_seeds"})
        if self.clock_sets_seeds:
            del shared["test"]["seeds"]
        arms = {name: arm.model_dump(exclude={"family", "across", "tasks"}) for name, arm in self.arms.items()}
        if self.tasks:
            for name, arm in self.arms.items():
                arms[name] |= arm.model_dump(include={"tasks"}) | {"search": {"across": arm.across}}
        baseline = arms.pop(BASELINE, None)
        algorithm = next(iter(arms.values()))["algorithm"]
        return shared | {"algorithm": algorithm, "params": {}, "compare": arms, BASELINE: baseline}


def key_of(arm: str) -> Key:
    """Where an arm is in a study file. What it inherits is then looked for at the top level."""
    return (BASELINE,) if arm == BASELINE else ("compare", arm)


def _texts(value: Any) -> Iterator[str]:
    """Every string in `value`, keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([*value, *value.values()])
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner)
