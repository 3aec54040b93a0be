"""From a job to an ordinary SB3 model, and from a model to files that plain SB3 loads."""

import inspect
import io
import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from sb3_contrib import ARS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import HumanOutputFormat, Logger, TensorBoardOutputFormat
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from tuner import modules
from tuner.envs.generators import GLOBALS
from tuner.envs.instances import Instances
from tuner.envs.seeding import SeededGenerators, SeededResets
from tuner.errors import BadKey, suggest
from tuner.files import file_name
from tuner.jobs import Job
from tuner.references import build
from tuner.training.arguments import constructor_arguments
from tuner.training.seeded_ars import SeededARS
from tuner.values import Params


def build_model(job: Job, instances: Instances) -> BaseAlgorithm:
    cls, policy = algorithm_class(job), job.params["policy"]
    if policy not in cls.policy_aliases:
        if not modules.split(policy)[0]:
            raise BadKey(("policy",), f"unknown policy '{policy}'. {suggest(policy, cls.policy_aliases)}")
        policy = modules.load(policy)
    stack = _build_stack(job, instances, cls)
    kwargs = build(constructor_arguments(job, stack.action_space.shape or ()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")  # a short last one is fine
        model = cls(policy, stack, seed=job.seed, **kwargs)
    if isinstance(model, SeededARS):
        model.seeding, model._generators = job.params["seeding"], job.handling.unwatched(GLOBALS)
    if not model.verbose:
        model.set_logger(Logger(None, []))  # the default one leaves a temporary folder behind
    return model


@contextmanager
def logging_to_tensorboard(job: Job, model: BaseAlgorithm) -> Iterator[None]:
    if not (root := job.extra("tensorboard_log")):
        yield
        return
    folder = str(Path(root).expanduser() / file_name(f"{job.label}_seed{job.seed}"))
    with closing(TensorBoardOutputFormat(folder)) as log:
        model.set_logger(Logger(folder, [log, *([HumanOutputFormat(sys.stdout)] if model.verbose else [])]))
        yield


def algorithm_class(job: Job) -> Any:
    """The class that trains. ARS and its subclasses get the seeding of SeededARS."""
    cls = modules.load(job.definition.code)
    if not job.definition.plays_candidates or issubclass(cls, SeededARS) or job.params["seeding"] == "native":
        return cls
    return SeededARS if cls is ARS else type(cls.__name__, (cls, SeededARS), {})


def _build_stack(job: Job, instances: Instances, cls: type) -> VecEnv:
    """From the inside: the user's environment, seeding, Monitor, VecNormalize and the frame stack."""
    n_envs, scheme = job.params.get("n_envs", 1), job.params["seeding"]
    envs = instances.take(n_envs)

    def make(index: int) -> gym.Env:
        env = envs[index]
        if not job.definition.plays_candidates and scheme != "native":
            env = SeededGenerators(env, job.handling.unwatched(["np.random", "random"]))
            env = SeededResets(env, scheme, job.seed, n_envs, index)
        return Monitor(env)

    stack: VecEnv = _Instances([partial(make, index) for index in range(n_envs)])
    if (kwargs := normalize_kwargs(job.params, stack.observation_space, cls)) is not None:
        stack = VecNormalize(stack, **kwargs)
    frames = job.params.get("frame_stack") or 1
    return VecFrameStack(stack, frames) if frames > 1 else stack


class _Instances(DummyVecEnv):
    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """SB3 sets it on the outermost wrapper, which here is not the user's."""
        for env in self._get_target_envs(indices):
            env.set_wrapper_attr(attr_name, value)


def normalize_kwargs(params: Params, space: gym.Space, cls: type) -> Params | None:
    """VecNormalize's arguments. Observations that are discrete stay as they are."""
    given = params.get("normalize", False)
    if given is False:
        return None
    kwargs = {} if given is True else {name: value for name, value in given.items() if value is not None}
    default_gamma = getattr(inspect.signature(cls).parameters.get("gamma"), "default", 0.99)
    kwargs.setdefault("gamma", params.get("gamma", default_gamma))
    if isinstance(space, gym.spaces.Dict) and kwargs.get("norm_obs", True):
        boxes = [key for key, each in space.items() if isinstance(each, gym.spaces.Box)]
        kwargs.setdefault("norm_obs_keys", [key for key in boxes if not is_image_space(space[key])])
    elif not isinstance(space, gym.spaces.Box):
        kwargs["norm_obs"] = False
    return kwargs


def model_files(model: BaseAlgorithm) -> dict[str, bytes]:
    archive = io.BytesIO()
    model.save(archive)
    files = {"model.zip": archive.getvalue()}
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False  # whoever loads it to act must not move the statistics
        files["vecnormalize.pkl"] = pickle.dumps(normalizer)
    return files


def restore(model: BaseAlgorithm, files: dict[str, bytes]) -> None:
    """Give a new model the weights and the normaliser's statistics that `model_files` saved."""
    model.set_parameters(io.BytesIO(files["model.zip"]), device=model.device)  # type: ignore[arg-type]
    normalizer = model.get_vec_normalize_env()
    if normalizer and normalizer.norm_obs:
        normalizer.obs_rms = pickle.loads(files["vecnormalize.pkl"]).obs_rms
