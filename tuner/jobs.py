"""What the coordinator asks of workers, and what they answer. It is plain data, so neither imports the other."""

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from tuner.algorithms import Algorithm, definition_of, extras_among
from tuner.errors import BadKey, InputError
from tuner.executors import Errand
from tuner.records.handling import Handling, Mended, Trace
from tuner.records.notices import Notice, findings_among, warnings_among
from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial
from tuner.records.seeds import run_seeds
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import Engine, EvaluationSection, Study, Traits
from tuner.tools.files import ModelFiles
from tuner.tools.values import Params
from tuner.usercode.data_files import files_read
from tuner.usercode.run_folder import in_folder
from tuner.usercode.workplace import Workplace

EPISODES_PER_JOB = 50  # where a saved model is scored, so that workers can share many


@dataclass(frozen=True)
class Job:
    """One run. Its outcome is a function of these fields alone."""

    algorithm: str
    family: str
    params: Params
    env: EnvSpec | None  # that it trains on
    timesteps: int
    engine: Engine
    evaluation: EvaluationSection
    seed: int
    episode_seeds: list[int]
    handling: Handling = field(default_factory=Handling)
    thresholds: dict[str, float] = field(default_factory=dict)
    scoring_env: EnvSpec | None = None  # by default `env`
    variants: dict[str, EnvSpec] = field(default_factory=dict)
    forms: list[EnvSpec] = field(default_factory=list)  # the study's own, then other settings', to try its actions on
    real_env: bool = False  # score there, even if the dynamics are compiled
    keep_model: bool = False
    least_merit: float = -math.inf  # of a run whose model is kept
    pretrained: ModelFiles = field(default_factory=dict, repr=False)  # the model that it starts from
    choosing_env: EnvSpec | None = None  # on which the best checkpoint is chosen
    folder: Path | None = None  # for `{run_dir}`
    is_vector: bool = False  # whether `env` makes a VecEnv
    label: str = "run"  # the arm and the trial, for the name of its log
    old_study: dict[str, Any] = field(default_factory=dict)  # the Optuna study that is rechecked, as plain values

    def extra(self, name: str) -> Any:
        """A param such as `callback`, unless the algorithm's class has an argument of that name."""
        return extras_among(self.params, self.algorithm).get(name)

    def in_own_folder(self) -> Self:
        """The job for training alone, with its folder in place of `{run_dir}`."""
        return replace(self, params=in_folder(self.params, self.folder), env=self.env and self.writing_to(self.env))

    def writing_to(self, spec: EnvSpec, *inside: str) -> EnvSpec:
        """An environment whose `{run_dir}` is the run's folder, or one inside that."""
        folder = self.folder and self.folder.joinpath(*inside)
        return spec.model_copy(update=in_folder({"kwargs": spec.kwargs, "wrappers": spec.wrappers}, folder))

    @property
    def definition(self) -> Algorithm:
        return definition_of(self.algorithm, self.family)

    @property
    def may_be_fast(self) -> bool:
        """As far as can be told without building its model."""
        return _may_be_fast(self.definition, self.engine, self.params, self.is_vector)


def _may_be_fast(algorithm: Algorithm, engine: Engine, params: Params, is_vector: bool) -> bool:
    if not algorithm.fast_learner or engine == "sb3":
        return False
    if is_vector:  # which has no other seeding than native
        return not algorithm.plays_candidates
    return params["seeding"] != "native"


@dataclass(frozen=True)
class Rescore:
    """A job that trains nothing. It scores the model that such a job once saved."""

    job: Job
    files: ModelFiles


@dataclass(frozen=True)
class Outcome:
    run: Run
    files: ModelFiles = field(default_factory=dict)  # the model, if it was asked for
    data: list[str] = field(default_factory=files_read)  # the paths of the files that its process has read


@dataclass(frozen=True)
class Check:
    """A request to build the environment and each arm's models before anything trains."""

    study: Study
    timed: int = 0  # how many settings of each arm to train for a moment, to estimate the study's time
    times_functions: bool = False  # which takes a whole run of each
    recording: dict[str, list[Trace]] = field(default_factory=dict)  # of the stored study that goes on
    workers: int = 1  # that share a machine's memory
    is_new: bool = True  # whether the study can still take the defaults that suit its environment
    narrow_engine: bool = False  # as in the handling of the stored study that goes on
    crashed: bool = False  # whether earlier attempts killed their process

    @property
    def names_modules(self) -> bool:
        """Importing one may give another environment each time, which only a second process can show."""
        return bool(self.study.modules())


@dataclass(frozen=True)
class CheckReport:
    handling: Handling
    engines: dict[str, str]  # by arm: which engine will run, and why
    notices: list[Notice] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # by arm: the estimated time of a search run
    test_seconds: dict[str, float] = field(default_factory=dict)  # and of a test run at the same settings
    implied: Params = field(default_factory=dict)  # the values that the baseline gets without naming them
    recording: dict[str, list[Trace]] = field(default_factory=dict)  # by the JSON of each EnvSpec
    mended: list[Mended] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return warnings_among(self.notices)

    @property
    def findings(self) -> list[str]:
        return findings_among(self.notices)


Reports = dict[str, CheckReport]  # by task


class PaysItself(InputError):
    """A run has found that a searched argument changes the score of the very same episode."""


class OtherTraits(InputError):
    """The check has found that the study needs other defaults. It is loaded again with those, and checked again."""

    def __init__(self, traits: Traits) -> None:
        super().__init__(traits)
        self.traits = traits


@dataclass(frozen=True)
class Replay:
    """A request to play the first of the recorded episodes again."""

    study_seed: int
    handling: Handling
    recording: dict[str, list[Trace]]
    episodes: int


def changed_environment(change: str) -> BadKey:
    return BadKey(
        ("env",),
        f"the environment has changed since the study began: with the same seed and actions, {change}. "
        "Its code or its data is another, so new runs would not be comparable "
        "with the stored ones. Undo the change, or start a new study with another --out",
    )


def make_job(
    study: Study,
    handling: Handling,
    arm: str,
    params: Params,
    phase: Phase,
    replicate: int,
    repeat: int = 0,
    setting: int | None = None,
) -> Job:
    """The job for one replicate of a setting. Test replicates are numbered across all repeats."""
    given = study.arms[arm]
    rules = phase.rules
    seed, episode_seeds = run_seeds(
        study.seed, phase, replicate, study.evaluation.episodes, repeat if rules.tunes else 0
    )
    envs = study.envs(arm, params) if study.env and not given.definition.is_function else None
    if envs and "tensorboard_log" in params | given.params:  # it may have changed since the trial was made
        params = params | {"tensorboard_log": given.params.get("tensorboard_log")}
    return Job(
        algorithm=given.algorithm,
        family=given.family,
        params=params,
        env=envs and envs.training,
        timesteps=given.timesteps or 0,
        engine="sb3" if rules.on_test_env and study.test.engine == "sb3" else given.engine,
        evaluation=study.evaluation,
        seed=seed,
        episode_seeds=episode_seeds,
        handling=handling,
        scoring_env=envs and (envs.test if rules.on_test_env else envs.evaluation),
        variants=envs.variants if envs and rules.on_test_env else {},
        forms=_forms(study, handling) if envs and _tries_forms(replicate) else [],
        real_env=rules.on_test_env,
        keep_model=rules.keeps_models,
        pretrained=study.pretrained_files.get(params.get("pretrained") or "", {}) if envs else {},
        choosing_env=envs and envs.evaluation,
        is_vector=bool(study.defaults.traits.slots),
        label=arm if setting is None else f"{arm}_trial{setting}",
        old_study=study.recheck.old if study.recheck else {},
    )


def job_of(study: Study, handlings: dict[str, Handling], trial: Trial, replicate: int) -> Job:
    """The job for one run of a stored trial. `handlings` are by task."""
    handling = handlings[trial.task]
    own = study.for_task(trial.task)
    job = make_job(own, handling, trial.arm, trial.params, trial.phase, replicate, trial.repeat, trial.setting)
    if trial.phase == Phase.ABLATION:
        return replace(job, variants={}, label=f"{trial.arm}_ablation{trial.number}")
    if not trial.origin:
        return replace(job, thresholds=trial.thresholds)
    per_job = episodes_per_job(handling, trial.episodes)
    _, seeds = run_seeds(own.seed, trial.phase, replicate, per_job)
    left = trial.episodes - trial.replicates.index(replicate) * per_job
    return replace(job, episode_seeds=seeds[:left], variants={}, forms=[], pretrained={})


def episodes_per_job(handling: Handling, episodes: int) -> int:
    """How a saved model's episodes are shared out. If the environment moves on, a second job would repeat the first."""
    return episodes if handling.moves_on else EPISODES_PER_JOB


def _tries_forms(replicate: int) -> bool:
    """The first runs, to find a fault early, and then some, since later agents reach other rewards."""
    return replicate < 8 or replicate % 4 == 0


def _forms(study: Study, handling: Handling) -> list[EnvSpec]:
    if study.env is None or study.evaluation.env is not None or not handling.forms:
        return []
    return [study.env, *(EnvSpec(**json.loads(text)) for text in handling.forms)]


# Workers are told their entry points by name. A study of training functions then never imports torch.
_FUNCTIONS, _AGENTS = "tuner.training.function", "tuner.training.run"


def _compiling(algorithm: Algorithm) -> tuple[str, str]:
    """The call that loads an algorithm's kernels. All but ARS have PPO's."""
    return f"{_AGENTS}:train_briefly", "ars" if algorithm.plays_candidates else "ppo"


def job_errand(work: Job | Rescore, workplace: Workplace) -> Errand:
    job = work.job if isinstance(work, Rescore) else work
    if job.definition.is_function:
        return Errand(f"{_FUNCTIONS}:run_{job.family}", job, workplace, preload=((_FUNCTIONS,),))
    entry = "rescore_agent" if isinstance(work, Rescore) else "run_agent"
    compiling = [_compiling(job.definition)] if job.may_be_fast else []
    return Errand(f"{_AGENTS}:{entry}", work, workplace, preload=((_AGENTS,), *compiling))


def check_errand(check: Check, workplace: Workplace) -> Errand:
    arms = check.study.arms.values()
    if all(arm.definition.is_function for arm in arms):
        return Errand("tuner.check.functions:check_functions", check, workplace, preload=((_FUNCTIONS,),))
    # A process that lacks a kernel would be replaced for the first run, and the check's time limit would count it.
    is_vector = bool(check.study.defaults.traits.slots)
    fast = [arm for arm in arms if _may_be_fast(arm.definition, arm.engine, arm.params, is_vector)]
    compiling = [_compiling(arm.definition) for arm in fast]
    preload = ((_AGENTS,), ("tuner.check.agents",), *dict.fromkeys(compiling))
    return Errand("tuner.check.agents:check_agents", check, workplace, preload, is_last=check.names_modules)


def replay_errand(replay: Replay, workplace: Workplace) -> Errand:
    """It gives the first difference in each recorded environment that has one, by the environment's name."""
    return Errand("tuner.check.recording:changes_here", replay, workplace, ((_AGENTS,),))
