"""A trained agent to take home: the model of a run, with all that it needs to act on raw observations."""

import pickle
import zipfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecNormalize

from tuner.analysis import Analysis
from tuner.envs.generators import GLOBALS
from tuner.envs.instances import open_instances
from tuner.envs.one_slot import vector_of
from tuner.envs.seeding import RandomState, SeededGenerators
from tuner.envs.true_task import NEW_LIFE, for_scoring
from tuner.errors import InputError, suggest
from tuner.jobs import Job, job_of
from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial
from tuner.study_file.stored import start_folders, stored_workplace
from tuner.training.episodes import statistics_of
from tuner.training.preprocessing import WHOLE, Preprocessing, keep_preprocessing, normalizers_of
from tuner.training.raw_policy import RawPolicy
from tuner.usercode import modules
from tuner.usercode.workplace import Workplace


class Agent(RawPolicy):
    """A trained model that acts on raw observations.

    `model` is the SB3 model, which expects observations that are normalised and stacked as in training.
    """

    def __init__(self, model: BaseAlgorithm, preprocessing: Preprocessing, make_env: Callable[..., Any]) -> None:
        super().__init__(model, preprocessing)
        self._make_env = make_env
        self._state: Any = None  # kept for a caller who passes none

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        **options: Any,
    ) -> tuple[Any, Any]:
        """As SB3's `predict`, but for raw observations, single or in a batch.

        The state holds the stacked frames and a recurrent policy's memory. Pass it back as in SB3, or leave it to the
        agent. The agent forgets it at `episode_start`, and when an environment from `make_env` is reset.
        """
        earlier = self._state if state is None else state
        action, new_state = super().predict(observation, earlier, episode_start, deterministic, **options)
        self._state = new_state if state is None else None
        return action, new_state

    def make_env(self, **kwargs: Any) -> Any:
        """The test environment, with `kwargs` over its own. A stored episode's seed plays that episode.

        If the study's function makes a VecEnv, so does this.
        """
        env = self._make_env(kwargs)
        return vector_of(env) or _OnReset(env, self._forget)

    def _forget(self) -> None:
        self._state = None


def load_agent(analysis: Analysis, arm: str | None, seed: int | None) -> Agent:
    trial, run = choose_run(analysis, arm, seed)
    return agent_of(analysis, trial, run)


def choose_run(analysis: Analysis, arm: str | None, seed: int | None) -> tuple[Trial, Run]:
    """Finds the run whose model is wanted: by default the chosen agent, and for an arm its best test run."""
    agent = analysis.agent
    if agent and ((arm is None and seed is None) or (seed == agent.run.seed and arm in (None, agent.trial.arm))):
        return agent.trial, agent.run
    name = _arm_with_models(analysis, arm)
    best = _best_run(analysis, name)
    by_seed = {}
    for trial in analysis.history.test_trials(name):
        for run in trial.runs.values():
            by_seed[run.seed] = (trial, run)
    if seed is not None and seed not in by_seed:
        raise InputError(
            f"{name} has no test run with the seed {seed!r}. `results.runs` lists them, such as {best.seed}"
        )
    trial, run = by_seed[best.seed if seed is None else seed]
    if run.score is None:
        raise InputError(f"the run of {name} with the seed {seed} {run.state}, so it left no model")
    return trial, run


def _arm_with_models(analysis: Analysis, arm: str | None) -> str:
    """Checks that the arm keeps models, and gives its name. By default it is the recommended one."""
    arms = analysis.study.arms
    name = arm or analysis.recommended
    if name is None:
        why = "" if analysis.header.finished else ", because it has not finished"
        raise InputError(f"the study recommends nothing{why}. To load a test run all the same, name its arm")
    if name not in arms:
        raise InputError(f"the study has no arm '{name}'. {suggest(name, arms)}")
    if arms[name].definition.is_function:
        raise InputError(f"{name} was trained by a function, so the study has no models of it")
    return name


def _best_run(analysis: Analysis, arm: str) -> Run:
    """Finds the best test run of the setting that an arm hands over."""
    scores = analysis.scores[arm]
    if scores.by_search:
        scores = scores.of_repeat(analysis.repeat_of(arm) or 0)
    scored = [run for run in scores.all_runs if run.score is not None]
    if not scored:
        raise InputError(f"{arm} has no test run with a model")
    return max(scored, key=lambda run: scores.scoring.merit(run.score))


def agent_of(analysis: Analysis, trial: Trial, run: Run) -> Agent:
    """Loads the model of a run, with its normalisers."""
    study = analysis.study
    header = analysis.header
    folder = header.model_folder(analysis.folder, trial, run.seed).resolve()
    workplace = stored_workplace(study, analysis.folder)
    is_normalized = trial.params.get("normalize", False) is not False
    needed = ["model.zip", "vecnormalize.pkl"] if is_normalized else ["model.zip"]
    for name in needed:
        if not (folder / name).is_file():
            raise InputError(f"{folder / name} is missing. `tuner retrain --replay {run.seed} --to DIR` makes it again")
    with workplace.visited(), RandomState(GLOBALS):  # SB3 seeds the global generators when it loads a model
        job = job_of(study, header.handlings, replace(trial, phase=Phase.TEST), 0)
        model = _load_model(modules.load(job.definition.code), folder / "model.zip")
        saved = folder / "vecnormalize.pkl"
        normalizer = pickle.loads(saved.read_bytes()) if saved.is_file() else None
    frames = trial.params.get("frame_stack") or 1
    keep_preprocessing(model, Preprocessing(normalizers_of(normalizer), frames))  # earlier releases saved none
    normalizers = normalizers_of(normalizer) if normalizer and (is_normalized or _is_outermost(normalizer)) else []
    assert job.scoring_env
    statistics = statistics_of(model)
    if statistics and statistics.is_last:
        normalizers.insert(0, {WHOLE: statistics})
        spec = for_scoring(job.scoring_env, raw_observations=True)
    else:
        spec = for_scoring(job.scoring_env, statistics)
    folders = start_folders(study, analysis.folder)
    make_env = partial(_test_env, replace(job, scoring_env=spec), normalizer, workplace, folders)
    return Agent(model, Preprocessing(normalizers, frames), make_env)


def _load_model(algorithm: type[BaseAlgorithm], path: Path) -> BaseAlgorithm:
    """Loads a model without an environment. HER's replay buffer needs one, so such a model gets no buffer."""
    with zipfile.ZipFile(path) as archive:
        buffer_class = json_to_data(archive.read("data").decode()).get("replay_buffer_class")
    if not (buffer_class and issubclass(buffer_class, HerReplayBuffer)):
        return algorithm.load(path, device="cpu")
    model = algorithm.load(path, device="cpu", replay_buffer=object())  # SB3 builds one only in place of None
    vars(model)["replay_buffer"] = None
    return model


def _is_outermost(normalizer: VecNormalize) -> bool:
    """Whether nothing but a monitor lay around the VecNormalize that the user's function made."""
    return vars(normalizer).get("is_outermost", False)


def _test_env(
    job: Job, normalizer: VecNormalize | None, workplace: Workplace, folders: list[str], kwargs: dict[str, Any]
) -> gym.Env:
    """Makes the test environment, from the first of the folders in which it finds its files."""
    assert job.scoring_env
    try:
        with workplace.visited(), chdir(folders[0]):
            spec = job.scoring_env.with_kwargs(kwargs)
            env = open_instances(spec, job.handling, "testing").first()
            slots = vector_of(env)
            if slots and slots.normalizer and normalizer and normalizer.norm_obs:  # the function made it
                slots.normalizer.obs_rms = normalizer.obs_rms
                slots.normalizer.norm_obs = not _is_outermost(normalizer)
            return _InItsFolder(SeededGenerators(env, job.handling.unwatched(GLOBALS)))
    except FileNotFoundError:
        if len(folders) == 1:
            raise
    return _test_env(job, normalizer, workplace, folders[1:], kwargs)


class _OnReset(gym.Wrapper):
    """Calls a function whenever an episode begins, or a new life within one."""

    def __init__(self, env: gym.Env, call: Callable[[], None]) -> None:
        super().__init__(env)
        self._call = call

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._call()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        stepped = self.env.step(action)
        if NEW_LIFE in stepped[-1]:
            self._call()
        return stepped


class _InItsFolder(gym.Wrapper):
    """Runs an environment in the study's folder, for its relative paths. The user's process stays in its own."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._folder = Path.cwd()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._there(partial(self.env.reset, seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._there(partial(self.env.step, action))

    def render(self) -> Any:
        return self._there(self.env.render)

    def _there(self, call: Callable[[], Any]) -> Any:
        with chdir(self._folder):
            result = call()
            self._folder = Path.cwd()
        return result
