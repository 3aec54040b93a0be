"""From a job to an ordinary SB3 model, and from a model to files that plain SB3 loads."""

import inspect
import io
import json
import pickle
import sys
import warnings
import zipfile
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

from tuner.envs.generators import GLOBALS
from tuner.envs.instances import Instances, open_instances
from tuner.envs.one_slot import vector_of
from tuner.envs.seeding import SeededGenerators, SeededResets
from tuner.envs.spaces import AsFloats, as_floats
from tuner.envs.statistics import ATTRIBUTE, Statistics, pooled
from tuner.envs.true_task import for_training, going_on_from
from tuner.errors import BadKey, suggest
from tuner.jobs import Job
from tuner.study_file.pretrained import saved_data
from tuner.tools.files import MODEL, NORMALIZER, ModelFiles, file_name
from tuner.tools.values import Params
from tuner.training.arguments import constructor_arguments
from tuner.training.preprocessing import keep_preprocessing, preprocessing_in_training
from tuner.training.pretrained import start_from, take_attributes
from tuner.training.seeded_ars import SeededARS
from tuner.usercode import modules
from tuner.usercode.references import build


def open_for_training(job: Job) -> Instances:
    assert job.env is not None
    is_native = job.params["seeding"] == "native"
    spec = for_training(job.env, whole_episodes=job.definition.plays_candidates and not is_native)
    if job.pretrained and (statistics := saved_statistics(job.pretrained[MODEL])):
        spec = going_on_from(spec, statistics, saved_data(job.pretrained)["num_timesteps"])
    return open_instances(spec, job.handling, "native training" if is_native else "training", job.seed)


def statistics_in(instances: Instances) -> Statistics | None:
    """Those of the environment's NormalizeObservation, over all instances."""
    vector = vector_of(instances.first())
    parts = vector.slot_statistics() if vector else instances.ask("running_statistics")
    return pooled(parts) if parts else None


def build_model(job: Job, instances: Instances, device: str = "cpu") -> BaseAlgorithm:
    cls = algorithm_class(job)
    policy = job.params["policy"]
    if policy not in cls.policy_aliases:
        if not modules.split(policy)[0]:
            raise BadKey(("policy",), f"unknown policy '{policy}'. {suggest(policy, cls.policy_aliases)}")
        policy = modules.load(policy)
    stack = _build_stack(job, instances, cls)
    kwargs = build(constructor_arguments(job, stack.action_space.shape or ())) | {"device": device}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")  # a short last one is fine
        model = cls(policy, stack, seed=job.seed, **kwargs)
    if isinstance(model, SeededARS):
        model.seeding = job.params["seeding"]
        model._generators = job.handling.unwatched(GLOBALS)
    if job.pretrained:
        start_from(model, job.pretrained)
        if not job.timesteps:
            take_attributes(model, job.pretrained)
        keep_statistics(model, saved_statistics(job.pretrained[MODEL]))
    elif job.extra("pretrained") and job.timesteps:
        raise BadKey(("pretrained",), "the study's copy of this model is gone. Run the study again to restore it")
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
    stack: VecEnv
    if vector := vector_of(instances.first()):
        if vector.normalizer and job.params["normalize"] is not False:
            raise BadKey(("normalize",), "the environment's VecEnv has a VecNormalize already; set this to false")
        stack = vector.monitored()
    else:
        envs = instances.take(job.params.get("n_envs", 1))
        stack = _Instances([partial(_wrapped, job, env, index) for index, env in enumerate(envs)])
    if (kwargs := normalize_kwargs(job.params, stack.observation_space, cls)) is not None:
        stack = VecNormalize(stack, **kwargs)
    frames = job.params.get("frame_stack") or 1
    return VecFrameStack(stack, frames) if frames > 1 else stack


def _wrapped(job: Job, env: gym.Env, index: int) -> gym.Env:
    scheme = job.params["seeding"]
    if (kwargs := floats_kwargs(job.params, env)) is not None:
        env = AsFloats(env, **kwargs)
    if not job.definition.plays_candidates and scheme != "native":
        env = SeededGenerators(env, job.handling.unwatched(["np.random", "random"]))
        env = SeededResets(env, scheme, job.seed, job.params.get("n_envs", 1), index)
    return env if env.has_wrapper_attr("get_episode_rewards") else Monitor(env)


def floats_kwargs(params: Params, env: gym.Env) -> Params | None:
    """The arguments of AsFloats, if SB3's buffers would cut something to whole numbers without it."""
    given = params.get("normalize", False)
    normalizes = given is True or (isinstance(given, dict) and given.get("norm_obs", True))
    observations = bool(normalizes) and as_floats(env.observation_space) != env.observation_space
    if params["seeding"] == "native" or not (observations or as_floats(env.action_space) != env.action_space):
        return None
    return {"observations": observations}


class _Instances(DummyVecEnv):
    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """SB3 sets it on the outermost wrapper, which here is not the user's."""
        for env in self._get_target_envs(indices):
            env.set_wrapper_attr(attr_name, value)

    def _obs_from_buf(self) -> Any:
        """The same copy as SB3's, whose `deepcopy` takes as long as a cheap environment's step."""
        if None in self.buf_obs:
            return self.buf_obs[None].copy()
        return super()._obs_from_buf()


def normalize_kwargs(params: Params, space: gym.Space, cls: type) -> Params | None:
    """VecNormalize's arguments. Discrete observations stay as they are, and so do a CNN's images."""
    given = params.get("normalize", False)
    if given is False:
        return None
    kwargs = {} if given is True else {name: value for name, value in given.items() if value is not None}
    default_gamma = getattr(inspect.signature(cls).parameters.get("gamma"), "default", 0.99)
    kwargs.setdefault("gamma", params.get("gamma", default_gamma))
    if isinstance(space, gym.spaces.Dict) and kwargs.get("norm_obs", True):
        boxes = [key for key, part in space.items() if isinstance(part, gym.spaces.Box)]
        kwargs.setdefault("norm_obs_keys", [key for key in boxes if not is_image_space(space[key])])
    elif not isinstance(space, gym.spaces.Box) or (is_image_space(space) and "Cnn" in params["policy"]):
        kwargs["norm_obs"] = False
    return kwargs


def keep_statistics(model: BaseAlgorithm, statistics: Statistics | None) -> None:
    if statistics:
        setattr(model, ATTRIBUTE, statistics._asdict())


def saved_statistics(model_zip: bytes) -> Statistics | None:
    with zipfile.ZipFile(io.BytesIO(model_zip)) as archive:
        saved = json.loads(archive.read("data")).get(ATTRIBUTE)
    return Statistics(**saved) if saved else None


def model_files(model: BaseAlgorithm) -> ModelFiles:
    keep_preprocessing(model, preprocessing_in_training(model))  # for whoever loads model.zip alone
    archive = io.BytesIO()
    model.save(archive)
    files = {MODEL: archive.getvalue()}
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False  # whoever loads it to act must not move the statistics
        files[NORMALIZER] = pickle.dumps(normalizer)
    return files
