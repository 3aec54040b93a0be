"""What the coordinator asks of workers, and what they answer. Neither side imports the other's libraries."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from tuner import modules
from tuner.records import Params, Phase, Run
from tuner.seeds import run_seeds
from tuner.spec.model import Engine, Env, Evaluation, Family, Study


class Task(Protocol):
    @property
    def module_paths(self) -> list[str]: ...

    def prepare(self) -> None:
        """Import and compile. The time limit does not count this."""

    def run(self) -> Any: ...


@dataclass(frozen=True)
class Facts:
    """What the check found out about the environment."""

    policy: str = "MlpPolicy"  # the default for its observations
    fresh_instances: bool = False  # an instance remembers earlier episodes, so each episode needs a new one
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    run: Run
    files: dict[str, bytes] = field(default_factory=dict)  # the model, if it was asked for


@dataclass(frozen=True)
class Job:
    """One run. Its outcome is a function of these fields alone."""

    algorithm: str
    family: Family
    params: Params
    env: Env | None
    timesteps: int
    engine: Engine
    evaluation: Evaluation
    seed: int
    episode_seeds: list[int]
    module_paths: list[str] = field(default_factory=list)
    fresh_instances: bool = False
    thresholds: dict[str, float] = field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    real_env: bool = False  # score there, even if the dynamics are compiled
    keep_model: bool = False

    def prepare(self) -> None:
        modules.add_paths(self.module_paths)
        if self.family != "function":
            from tuner.training.engines import warm_up

            warm_up(self)

    def run(self) -> Outcome:
        if self.family == "function":
            from tuner.training.function import run_function

            return run_function(self)
        from tuner.training.agent import run_agent

        return run_agent(self)


@dataclass(frozen=True)
class Check:
    """Build the environment and each arm's models before anything trains."""

    study: Study
    module_paths: list[str]
    timed: bool = False  # also train for a moment, to estimate the study's time

    def prepare(self) -> None:
        modules.add_paths(self.module_paths)
        if any(arm.family != "function" for arm in self.study.arms.values()):
            import tuner.training.check  # noqa: F401

    def run(self) -> "Findings":
        if all(arm.family == "function" for arm in self.study.arms.values()):
            for arm in self.study.arms.values():
                modules.load(arm.algorithm)
            unused = self.study.env or any(arm.timesteps for arm in self.study.arms.values())
            engine = "the training function" + ", which gets neither env nor timesteps" * bool(unused)
            return Findings(Facts(), dict.fromkeys(self.study.arms, engine))
        from tuner.training.check import try_study

        return try_study(self.study, self.timed)


@dataclass(frozen=True)
class Findings:
    facts: Facts
    engines: dict[str, str]  # by arm: which engine will run, and why
    seconds: dict[str, float] = field(default_factory=dict)  # by arm: the estimated time of a run


def make_job(
    study: Study, facts: Facts, arm: str, params: Params, phase: Phase | str, replicate: int, repeat: int = 0
) -> Job:
    """The job for one replicate of a setting. Test replicates are numbered across all repeats."""
    final, given = phase not in ("search", "confirm"), study.arms[arm]
    seeds = run_seeds(study.seed, phase, replicate, study.evaluation.episodes, 0 if final else repeat)
    return Job(
        given.algorithm,
        given.family,
        params,
        study.env,
        given.timesteps or 0,
        "sb3" if final and study.test.engine == "sb3" else given.engine,
        study.evaluation,
        *seeds,
        study.module_paths,
        facts.fresh_instances,
        variants=study.test.variants if final else {},
        real_env=final,
        keep_model=final,
    )
