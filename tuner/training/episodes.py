"""Seeded episodes of any SB3 model.

Episodes are played one at a time. A batched forward pass rounds differently for each batch size, and a
chaotic environment turns that into different returns.
"""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    StackedObservations,
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from tuner.envs import old_gym
from tuner.envs.building import EndlessEpisode, MakeEnv, episode_cap
from tuner.envs.chain import Chain, is_kind
from tuner.envs.generators import GLOBALS
from tuner.envs.instances import close_quietly, open_instances
from tuner.envs.metric import RECORDED, metric_of
from tuner.envs.one_slot import vector_of
from tuner.envs.seeding import EVERY_GENERATOR, RandomState, SeededGenerators
from tuner.envs.statistics import ATTRIBUTE, Statistics, has_normalizer, pooled, running_statistics
from tuner.envs.true_task import NEW_LIFE, make_true
from tuner.envs.vector import Slots
from tuner.errors import BadKey, InputError
from tuner.records.handling import Handling
from tuner.study_file.envs import EnvSpec
from tuner.training.preprocessing import (
    NEEDS_VEC_NORMALIZE,
    PREPROCESSING,
    has_trained_since,
    kept_preprocessing,
    parts_of,
)
from tuner.training.raw_policy import RawPolicy, model_behind

_OWN_SLOTS = "a VecEnv resets its own slots, so its episodes take no seeds; use SB3's evaluate_policy"
_PASS_THE_NORMALIZER = 'Pass VecNormalize.load("vecnormalize.pkl", DummyVecEnv([make_env])) as the environment'


@dataclass(frozen=True)
class Episodes:
    """One entry for each seed, in the order of the seeds."""

    seeds: list[int]
    returns: NDArray[np.float64]  # raw rewards, before any normalisation
    lengths: NDArray[np.int64]
    infos: list[dict[str, Any]]  # of each episode's last step


class View:
    """Shows one environment's observations as a stack of VecEnv wrappers would, and updates no statistics."""

    def __init__(self, stack: VecEnv | None) -> None:
        self._layers: list[Any] = []  # innermost first
        self.seen: list[Any] | None = None  # if a list, it collects what reaches the normaliser
        while isinstance(stack, VecEnvWrapper):
            if isinstance(stack, VecNormalize | VecTransposeImage):
                self._layers.insert(0, stack)
            elif isinstance(stack, VecFrameStack):
                self._layers.insert(0, _one_stack(stack))
            elif not isinstance(stack, VecMonitor | VecCheckNan):
                raise ValueError(f"cannot seed episodes behind {type(stack).__name__}; use a gymnasium.Wrapper")
            stack = stack.venv

    def __call__(self, observation: Any, first: bool) -> Any:
        """The observation as the policy gets it, in a batch of one."""
        batch = _batch(observation)
        for layer in self._layers:
            if isinstance(layer, VecNormalize):
                if self.seen is not None:
                    self.seen.append(batch)
                batch = layer.normalize_obs(batch)
            elif isinstance(layer, VecTransposeImage):
                batch = layer.transpose_observations(batch)
            else:
                batch = layer.reset(batch) if first else layer.update(batch, np.array([False]), [{}])[0]
        return batch


def play(policy: Any, view: View, env: gym.Env, seed: int, deterministic: bool = True) -> tuple[float, int, dict]:
    """One episode's return, length and last info."""
    observation, info = env.reset(seed=seed)
    masked = takes_masks(type(model_behind(policy)).predict)
    total, state, is_first = 0.0, None, True
    for step in range(episode_cap(env)):
        masks = {"action_masks": env.get_wrapper_attr("action_masks")()} if masked else {}
        action, state = policy.predict(view(observation, is_first), state, np.array([is_first]), deterministic, **masks)
        observation, reward, terminated, truncated, info = env.step(action[0])
        total += float(reward)
        is_first = NEW_LIFE in info
        if terminated or truncated:
            return total, step + 1, info
    raise EndlessEpisode


def evaluate(
    model: BaseAlgorithm | RawPolicy,
    env: str | gym.Env | VecEnv | MakeEnv,
    seeds: Iterable[int],
    deterministic: bool = True,
) -> Episodes:
    """Play one episode from each seed, with frozen normaliser statistics and the task's own rewards.

    `model` is an SB3 model, or an agent from `load_agent`. `env` is an id, an environment or a function that makes
    one; it is seen through the VecNormalize and VecFrameStack that the model trained behind. Or it is a DummyVecEnv
    inside such wrappers, which are then used instead. Each seed also reaches the generators that the environment
    draws from. Stochastic actions repeat exactly, and the global random state is left as it was.
    """
    if isinstance(env, Slots):
        raise ValueError(_OWN_SLOTS)
    if isinstance(seeds, int | np.integer):  # evaluate_policy takes a count in this place
        raise TypeError(f"seeds takes one seed for each episode, as in seeds=range({seeds})")
    policy, view = _as_trained(model, env if isinstance(env, VecEnv) else None)
    with _opened(env) as opened:
        if is_kind(opened, "VecEnv") or vector_of(opened):
            raise ValueError(_OWN_SLOTS)
        chain = Chain(opened)
        with chain.undo:
            make_true(chain, statistics_of(model_behind(model)))
            seeded = SeededGenerators(chain.env, EVERY_GENERATOR)
            return play_episodes(policy, view, seeded, [int(seed) for seed in seeds], deterministic)


def _as_trained(policy: BaseAlgorithm | RawPolicy, given: VecEnv | None) -> tuple[BaseAlgorithm | RawPolicy, View]:
    """Chooses what shows a model its observations: the given wrappers, its own, or what a study saved with it."""
    model = model_behind(policy)  # an agent's model knows its preprocessing, so the two cannot score differently
    own = model.get_env()
    for stack in (given, own):
        if _has_statistics(stack):
            return model, View(stack)

    kept = kept_preprocessing(model)
    if kept and not has_trained_since(model):
        return RawPolicy(model, kept), View(None)
    if kept and kept.normalizers:
        cause = "the model has trained further since its study saved it, so the statistics inside it are out of date"
        raise InputError(
            f"{cause}. {_PASS_THE_NORMALIZER}. If it went on without one, first `del model.{PREPROCESSING}`"
        )
    if isinstance(policy, RawPolicy) and any(callable(each) for each in policy.preprocessing.normalizers):
        return policy, View(None)  # only the agent has that code
    if _has_lost_its_vec_normalize(model) and not (given and unwrap_vec_normalize(given)):
        cause = "the model trained behind a VecNormalize that it no longer has, so it gets raw observations"
        warnings.warn(f"{cause}. {_PASS_THE_NORMALIZER}, unless that only scaled rewards", stacklevel=3)
    return model, View(given or own)


def _has_statistics(stack: VecEnv | None) -> bool:
    """Whether a stack normalises observations by statistics that it has learnt or loaded, which a new one has not."""
    normalizer = unwrap_vec_normalize(stack) if stack else None
    if normalizer is None or not normalizer.norm_obs:
        return False
    running = parts_of(normalizer.obs_rms).values()
    return any(each.count >= 1 or np.any(each.mean) or np.any(each.var != 1) for each in running)


def _has_lost_its_vec_normalize(model: BaseAlgorithm) -> bool:
    """Whether a model bears the trace of a VecNormalize that is gone."""
    if model.get_vec_normalize_env():
        return False
    if hasattr(model, NEEDS_VEC_NORMALIZE):
        return getattr(model, NEEDS_VEC_NORMALIZE)
    # SB3 keeps a raw observation only behind a VecNormalize, except that an off-policy algorithm always does.
    return not isinstance(model, OffPolicyAlgorithm) and model._last_original_obs is not None


def statistics_of(model: BaseAlgorithm) -> Statistics | None:
    """Those of the NormalizeObservation that it trained with: as a study saved them, or from its environment."""
    if saved := getattr(model, ATTRIBUTE, None):
        return Statistics(**saved)
    stack = model.get_env()
    while isinstance(stack, VecEnvWrapper):
        stack = stack.venv
    envs = stack.envs if isinstance(stack, DummyVecEnv) else []
    parts = [running_statistics(env) for env in envs if has_normalizer(env)]
    return pooled(parts) if parts else None


def play_episodes(
    model: BaseAlgorithm | RawPolicy, view: View, env: gym.Env, seeds: list[int], deterministic: bool
) -> Episodes:
    played = []
    with RandomState(GLOBALS):
        for seed in seeds:
            seed_actions(model_behind(model), seed, deterministic)
            played.append(play(model, view, env, seed, deterministic))
    returns, lengths, infos = zip(*played, strict=True) if played else ((), (), ())
    return Episodes(seeds, np.array(returns, float), np.array(lengths, int), list(infos))


def episode_scores(episodes: Episodes, metric: str) -> list[float]:
    if metric == "return":
        return episodes.returns.tolist()
    return [metric_of(info, metric) for info in episodes.infos]


def episode_metrics(episodes: Episodes) -> dict[str, list[float]]:
    """The numbers that are kept for each episode beside its score, by name."""
    metrics = {}
    if episodes.infos:
        with suppress(BadKey):  # an episode may lack it, or it may be no number
            metrics["is_success"] = [metric_of(info, "is_success") for info in episodes.infos]
        for name in episodes.infos[0].get(RECORDED, ()):
            metrics[name] = [info[RECORDED][name] for info in episodes.infos]
    return metrics


def first_env(stack: VecEnv) -> gym.Env:
    inner = stack.unwrapped
    if not isinstance(inner, DummyVecEnv):
        raise ValueError(f"cannot seed each episode inside a {type(inner).__name__}; use a DummyVecEnv")
    return inner.envs[0]


@cache
def takes_masks(predict: Callable[..., Any]) -> bool:
    return "action_masks" in inspect.signature(predict).parameters


@contextmanager
def _opened(env: str | gym.Env | VecEnv | Callable[[], gym.Env]) -> Iterator[gym.Env]:
    """The environment to play on. One that is made here is closed here."""
    if isinstance(env, VecEnv):
        yield first_env(env)
    elif isinstance(env, str):
        with open_instances(EnvSpec(id=env), Handling()) as instances:
            yield instances.first()
    elif callable(env):
        with chdir("."), ExitStack() as closing:
            made = old_gym.converted(env())
            closing.callback(close_quietly, made)
            yield made
    else:
        yield old_gym.converted(env)


def seed_actions(model: Any, seed: int, deterministic: bool) -> None:
    if deterministic:
        return
    torch.manual_seed(seed)
    np.random.seed(seed)  # DQN explores with this
    model.action_space.seed(seed)
    if model.use_sde:
        getattr(model, "actor", model.policy).reset_noise()


def _batch(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _batch(value) for key, value in observation.items()}
    return np.array(observation)[None]


def _one_stack(wrapper: VecFrameStack) -> StackedObservations:
    """A frame stack like the wrapper's, for one environment."""

    def order(stack: StackedObservations) -> str:
        return "first" if stack.channels_first else "last"

    given, space = wrapper.stacked_obs, wrapper.venv.observation_space
    inner = getattr(given, "sub_stacked_observations", None)
    orders: Any = {key: order(each) for key, each in inner.items()} if inner else order(given)
    return StackedObservations(1, given.n_stack, space, orders)  # type: ignore[arg-type]
