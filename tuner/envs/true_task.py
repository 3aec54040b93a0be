"""Scoring the task itself, without the wrappers that only help training.

Those *aids* are reward normalisers, Atari's reward clipping, and its episodes of one life. An environment's own Monitor
gives the episodes and the returns, as in SB3's `evaluate_policy`. Each function here that takes an environment is added
to its wrappers, so it works wherever the instance lives. It changes nothing if there is nothing to do.
"""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from tuner.envs.chain import Chain, is_kind, is_stock_wrapper
from tuner.envs.one_slot import OneSlot
from tuner.envs.statistics import (
    Statistics,
    freeze,
    has_normalizer,
    normalizers_in,
    remove_normalizer,
    running_statistics,
)
from tuner.errors import BadKey
from tuner.study_file.envs import EnvSpec

NEW_LIFE = "tuner.new_life"  # in the info of a step after which SB3 would start its frames and memory anew
_REWARD_AIDS = ("NormalizeReward", "ClipRewardEnv")
# Our own wrappers, which leave the rewards alone.
_PLUMBING = ("WithoutOptions", "SeededGenerators", "AsDeclared", "AsFloats", "Reduced", "TrueReturns", "WithStatistics")
_LIVES = "EpisodicLifeEnv"


def for_scoring(spec: EnvSpec, statistics: Statistics | None = None, raw_observations: bool = False) -> EnvSpec:
    """Return the form of an environment that agents are scored on."""
    fields = statistics._asdict() if statistics else None
    return spec.with_wrapper(f"{__name__}:scored", statistics=fields, raw_observations=raw_observations)


def for_training(spec: EnvSpec, whole_episodes: bool) -> EnvSpec:
    """Return the form of an environment that agents train on."""
    return spec.with_wrapper(f"{__name__}:measured", whole_episodes=whole_episodes)


def going_on_from(spec: EnvSpec, statistics: Statistics, count: int) -> EnvSpec:
    """Return an environment whose NormalizeObservation starts from a model's statistics, of `count` observations."""
    return spec.with_wrapper(f"{__name__}:resumed", statistics=statistics._asdict(), count=count)


def resumed(env: gym.Env, statistics: dict[str, Any], count: int) -> gym.Env:
    running = RunningMeanStd(epsilon=max(count, 1))
    running.mean = np.array(statistics["mean"])
    running.var = np.array(statistics["var"])
    if isinstance(env, OneSlot) and env.vector.slot_statistics():
        for slot in range(env.vector.num_envs):
            env.vector.env_method("set_wrapper_attr", "obs_rms", copy.deepcopy(running), indices=slot)
    elif has_normalizer(env):
        normalizers_in(Chain(env))[0].obs_rms = running
    else:
        raise BadKey(("pretrained",), "it was trained behind a NormalizeObservation, which this environment lacks")
    return env


def aids_of(env: gym.Env) -> list[str]:
    """Name the wrappers that scoring allows for. A Monitor is one if others may hide its rewards."""
    chain = Chain(env)
    names = []
    for name in _REWARD_AIDS:
        if any(is_kind(aid, name) for aid in _reward_aids(chain)):
            names.append(name)
    if chain.of_kind(_LIVES):
        names.append(_LIVES)
    if has_normalizer(env):
        names.append("NormalizeObservation")
    for layer in chain.of_kind("AtariPreprocessing"):
        if layer.terminal_on_life_loss:
            names.append("AtariPreprocessing")
    monitor = _own_monitor(chain, beneath=[])
    if monitor and not _is_outermost(chain, monitor):
        names.append("Monitor")
    return names


def scored(env: gym.Env, statistics: dict[str, Any] | None = None, raw_observations: bool = False) -> gym.Env:
    """Turn an instance into the true task. With `raw_observations`, the agent normalises them itself."""
    frozen = Statistics(**statistics) if statistics else None
    if isinstance(env, OneSlot):
        env.vector.prepare_for_scoring(frozen)
        return env
    chain = Chain(env)
    if raw_observations:
        remove_normalizer(chain)
    make_true(chain, frozen)
    return chain.env


def make_true(chain: Chain, statistics: Statistics | None) -> None:
    """Make a chain play whole games for their true rewards, with its normaliser frozen."""
    remove_reward_aids(chain)
    for layer in chain.of_kind("AtariPreprocessing"):
        chain.set(layer, "terminal_on_life_loss", False)
    for layer in chain.of_kind("Monitor"):
        if hasattr(layer, "allow_early_resets"):
            chain.set(layer, "allow_early_resets", True)
    lives = chain.of_kind(_LIVES)
    if monitor := _own_monitor(chain, beneath=lives):
        chain.env = as_monitored(chain.env, monitor)
    elif lives and not chain.of_kind("WholeEpisodes"):  # an agent's own environment is true already
        chain.env = WholeEpisodes(chain.env, _meter_beneath(chain, lives[-1]), pays_monitor=False)
    freeze(chain, statistics)


def _reward_aids(chain: Chain) -> list[Any]:
    """The wrappers that normalise or clip rewards for training.

    A class that is only called NormalizeReward, and keeps no running statistics, is the user's own reward.
    """
    aids = chain.of_kind(*_REWARD_AIDS)
    return [aid for aid in aids if is_kind(aid, "ClipRewardEnv") or "return_rms" in vars(aid)]


def remove_reward_aids(chain: Chain) -> None:
    """Take the reward aids out of a chain. A wrapper that clips normalised rewards goes with them."""
    for aid in _reward_aids(chain):
        for outer in chain.outside(aid):
            if is_kind(aid, "NormalizeReward") and _only_clips(outer):
                chain.remove(outer)
        chain.remove(aid)


def measured(env: gym.Env, whole_episodes: bool) -> gym.Env:
    """Let an instance report its true returns and its statistics, while it trains as it is.

    With `whole_episodes`, as for ARS, its episodes are those of `evaluate_policy`.
    """
    monitor = _monitor_of_true_returns(Chain(env))
    if whole_episodes:
        env = as_monitored(env)
    if monitor:
        env = TrueReturns(env, monitor)
    if has_normalizer(env):
        env = WithStatistics(env)
    return env


def _monitor_of_true_returns(chain: Chain) -> Any:
    """Find or insert a monitor beneath the aids. It is None if the learner gets the true rewards anyway."""
    reward_aids = _reward_aids(chain)
    aids = [layer for layer in chain.wrappers if layer in reward_aids or is_kind(layer, _LIVES)]
    monitor = _own_monitor(chain, beneath=aids)
    if aids and not monitor:
        monitor = _meter_beneath(chain, aids[-1])
    if monitor and _is_outermost(chain, monitor):
        return None
    return monitor


def as_monitored(env: gym.Env, monitor: Any = None) -> gym.Env:
    """Give an environment the episodes and the rewards of a Monitor, by default its outermost one."""
    chain = Chain(env)
    monitor = monitor or _own_monitor(chain, beneath=[])
    if monitor is None or _is_outermost(chain, monitor) or chain.of_kind("WholeEpisodes"):
        return env
    return WholeEpisodes(env, monitor, pays_monitor=True)


class WholeEpisodes(gym.Wrapper):
    """Goes on until the monitor's episode is over.

    A wrapper may end an episode earlier, as Atari's does with each life.
    """

    def __init__(self, env: gym.Env, monitor: Any, pays_monitor: bool) -> None:
        super().__init__(env)
        self._monitor = monitor
        self._pays_monitor = pays_monitor  # or else the rewards that the wrappers around it give

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        for layer in Chain(self.env).outside(self._monitor):
            if is_kind(layer, _LIVES):
                layer.was_real_done = True  # or it would go on with a game that was left
        started = self.env.reset(seed=seed, options=options)
        self._rewards = self._monitor.rewards  # it begins a new list with each episode
        self._counted = 0
        self._unpaid = self._uncounted()
        return started

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        monitored = self._uncounted()
        reward = self._unpaid + (monitored if self._pays_monitor else float(reward))
        self._unpaid = 0.0
        if terminated and not truncated and not self._monitor.needs_reset:
            following, _ = self.env.reset()
            reward += self._uncounted()
            if self._monitor.rewards is self._rewards:
                return following, reward, False, False, {**info, NEW_LIFE: True}
        return observation, reward, terminated, truncated, info

    def _uncounted(self) -> float:
        """Sum the rewards that the monitor has seen since the last call."""
        new = self._rewards[self._counted :]
        self._counted = len(self._rewards)
        return float(sum(new))


class TrueReturns(gym.Wrapper):
    """Lets a learning curve show the task's returns, where the learner gets other rewards."""

    def __init__(self, env: gym.Env, monitor: Any) -> None:
        super().__init__(env)
        self._monitor = monitor
        self._taken = 0

    def take_true_returns(self) -> list[float]:
        """Give the returns of the episodes that have ended since the last call."""
        new = self._monitor.episode_returns[self._taken :]
        self._taken += len(new)
        return new


class WithStatistics(gym.Wrapper):
    """Offers the normaliser's statistics as a method, which can be called from another process too."""

    def running_statistics(self) -> tuple[Statistics, float]:
        return running_statistics(self.env)


class _Meter(gym.Wrapper):
    """The part of SB3's Monitor that is read here. It leaves each info as it is."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.rewards: list[float] = []
        self.episode_returns: list[float] = []
        self.needs_reset = True

    def reset(self, **options: Any) -> Any:
        self.rewards = []
        self.needs_reset = False
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.rewards.append(float(reward))
        if terminated or truncated:
            self.needs_reset = True
            self.episode_returns.append(sum(self.rewards))
        return observation, reward, terminated, truncated, info


def _own_monitor(chain: Chain, beneath: list[Any]) -> Any:
    """Return the outermost Monitor that lies inside all the layers of `beneath`, or None."""
    wrappers = chain.wrappers
    if beneath:
        wrappers = wrappers[wrappers.index(beneath[-1]) + 1 :]
    for wrapper in wrappers:
        if is_kind(wrapper, "Monitor") and hasattr(wrapper, "episode_returns"):
            return wrapper
    return None


def _meter_beneath(chain: Chain, layer: Any) -> Any:
    """Insert a meter right inside a layer, and return it."""
    if not isinstance(layer.env, gym.Env):  # of the old gym, whose steps have another form
        return None
    chain.set(layer, "env", _Meter(layer.env))
    return layer.env


def _is_outermost(chain: Chain, layer: Any) -> bool:
    """Whether no wrapper of the user's lies around a layer."""
    return all(is_stock_wrapper(outer) or is_kind(outer, *_PLUMBING) for outer in chain.outside(layer))


def _only_clips(layer: Any) -> bool:
    if not is_kind(layer, "TransformReward"):
        return False
    keeps_small = all(layer.reward(value) == value for value in (-0.01, 0.01))
    return keeps_small and layer.reward(-1e9) > -1e9 and layer.reward(1e9) < 1e9
