"""Episodes on a VecEnv that the user's function has made, counted as SB3's `evaluate_policy` counts them."""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from tuner.envs.building import EPISODE_CAP, EndlessEpisode
from tuner.envs.generators import GLOBALS
from tuner.envs.metric import Reducer, reducer_arguments
from tuner.envs.seeding import RandomState
from tuner.envs.vector import Slots
from tuner.study_file.model import EvaluationSection
from tuner.training.episodes import Episodes, seed_actions, takes_masks


def play_slots(model: BaseAlgorithm, slots: Slots, seeds: list[int], evaluation: EvaluationSection) -> Episodes:
    """As many episodes as there are seeds, slot by slot. Only the first seed is used, since slots reset themselves.

    Each slot plays a fixed number, or those with short episodes would supply more than their share.
    """
    stack = _as_in_training(slots, model)
    tallies = [_Tally((len(seeds) + slot) // slots.num_envs, slots, evaluation) for slot in range(slots.num_envs)]
    with RandomState(GLOBALS) as generators:
        generators.seed(seeds[0])
        seed_actions(model, seeds[0], evaluation.deterministic)
        stack.seed(seeds[0])
        observations: Any = stack.reset()
        state = None
        starts = np.ones(slots.num_envs, bool)
        while any(tally.wants_more for tally in tallies):
            masks = {}
            if takes_masks(type(getattr(model, "model", model)).predict):
                masks["action_masks"] = np.stack(stack.env_method("action_masks"))
            actions, state = model.predict(observations, state, starts, evaluation.deterministic, **masks)
            observations, rewards, starts, infos = stack.step(actions)
            for tally, reward, done, info in zip(tallies, rewards, starts, infos, strict=True):
                tally.add(float(reward), bool(done), info)
    returns, lengths, last_infos = zip(*(episode for tally in tallies for episode in tally.episodes), strict=True)
    return Episodes(seeds, np.array(returns, float), np.array(lengths, int), list(last_infos))


class _Tally:
    """The episodes of one slot."""

    def __init__(self, wanted: int, slots: Slots, evaluation: EvaluationSection) -> None:
        self.episodes: list[tuple[float, int, dict[str, Any]]] = []
        self._wanted = wanted
        self._is_monitored = slots.is_monitored
        self._evaluation = evaluation
        self._begin()

    @property
    def wants_more(self) -> bool:
        return len(self.episodes) < self._wanted

    def add(self, reward: float, done: bool, info: dict[str, Any]) -> None:
        if not self.wants_more:
            return
        self._total += reward
        self._steps += 1
        is_last = done and (not self._is_monitored or "episode" in info)
        info = self._reducer.add(info, is_last)
        if is_last:
            self._end(info)
        elif self._steps >= EPISODE_CAP:
            raise EndlessEpisode

    def _begin(self) -> None:
        self._reducer = Reducer(**reducer_arguments(self._evaluation))
        self._total = 0.0
        self._steps = 0

    def _end(self, info: dict[str, Any]) -> None:
        total = float(info["episode"]["r"]) if self._is_monitored else self._total
        self.episodes.append((total, self._steps, info))
        self._begin()


def _as_in_training(slots: Slots, model: BaseAlgorithm) -> VecEnv:
    """With the statistics and the frame stack that the model trained with."""
    trained = model.get_vec_normalize_env()
    stack: VecEnv = slots
    if trained and trained.norm_obs and slots.normalizer:
        slots.normalizer.obs_rms = copy.deepcopy(trained.obs_rms)
    elif trained and trained.norm_obs:
        frozen: VecNormalize = copy.deepcopy(trained)  # a copy leaves its environment behind
        frozen.set_venv(slots)
        frozen.training = False
        frozen.norm_reward = False
        stack = frozen
    layer = model.get_env()
    while isinstance(layer, VecEnvWrapper) and not isinstance(layer, Slots):
        if isinstance(layer, VecFrameStack):
            stack = VecFrameStack(stack, layer.stacked_obs.n_stack)
        layer = layer.venv
    return stack
