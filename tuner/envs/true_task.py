"""Scoring the task itself, without the wrappers that only help training.

Those *aids* are reward normalisers, Atari's reward clipping, and its episodes of one life. An environment's own Monitor
gives the episodes and the returns, as in SB3's `evaluate_policy`. Each function here that takes an environment is added
to its wrappers, so it works wherever the instance lives. It changes nothing if there is nothing to do.
"""

from typing import Any

import gymnasium as gym

from tuner.envs.chain import Chain, is_kind, is_stock_wrapper
from tuner.envs.one_slot import OneSlot
from tuner.envs.statistics import Statistics, freeze, has_normalizer, remove_normalizer, running_statistics
from tuner.study_file.envs import EnvSpec

NEW_LIFE = "tuner.new_life"  # in the info of a step after which SB3 would start its frames and memory anew
_REWARD_AIDS = ("NormalizeReward", "ClipRewardEnv")
# Our own wrappers, which leave the rewards alone.
_PLUMBING = ("WithoutOptions", "SeededGenerators", "AsDeclared", "AsFloats", "Reduced", "TrueReturns", "WithStatistics")
_LIVES = "EpisodicLifeEnv"


def for_scoring(spec: EnvSpec, statistics: Statistics | None = None, raw_observations: bool = False) -> EnvSpec:
    given = statistics and statistics._asdict()
    return spec.with_wrapper(f"{__name__}:scored", statistics=given, raw_observations=raw_observations)


def for_training(spec: EnvSpec, whole_episodes: bool) -> EnvSpec:
    return spec.with_wrapper(f"{__name__}:measured", whole_episodes=whole_episodes)


def aids_of(env: gym.Env) -> list[str]:
    """The names of the wrappers that scoring allows for. A Monitor is one if other wrappers may hide its rewards."""
    chain = Chain(env)
    names = [name for name in _REWARD_AIDS if any(is_kind(aid, name) for aid in _reward_aids(chain))]
    if chain.of_kind(_LIVES):
        names.append(_LIVES)
    if has_normalizer(env):
        names.append("NormalizeObservation")
    names += ["AtariPreprocessing" for each in chain.of_kind("AtariPreprocessing") if each.terminal_on_life_loss]
    monitor = _own_monitor(chain, beneath=[])
    if monitor and not _is_outermost(chain, monitor):
        names.append("Monitor")
    return names


def scored(env: gym.Env, statistics: dict[str, Any] | None = None, raw_observations: bool = False) -> gym.Env:
    """With `raw_observations`, the agent normalises them itself."""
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
    remove_reward_aids(chain)
    for layer in chain.of_kind("AtariPreprocessing"):
        chain.set(layer, "terminal_on_life_loss", False)
    for layer in chain.of_kind("Monitor"):
        if hasattr(layer, "allow_early_resets"):
            chain.set(layer, "allow_early_resets", True)
    lives = chain.of_kind(_LIVES)
    if monitor := _own_monitor(chain, beneath=lives):
        chain.env = as_monitored(chain.env, monitor)
    elif lives:
        chain.env = WholeEpisodes(chain.env, _meter_beneath(chain, lives[-1]), pays_monitor=False)
    freeze(chain, statistics)


def _reward_aids(chain: Chain) -> list[Any]:
    """A class that is only called NormalizeReward, and keeps no running statistics, is the user's own reward."""
    aids = chain.of_kind(*_REWARD_AIDS)
    return [aid for aid in aids if is_kind(aid, "ClipRewardEnv") or "return_rms" in vars(aid)]


def remove_reward_aids(chain: Chain) -> None:
    """A wrapper that clips normalised rewards goes with the normaliser."""
    for aid in _reward_aids(chain):
        for outer in chain.outside(aid):
            if is_kind(aid, "NormalizeReward") and _only_clips(outer):
                chain.remove(outer)
        chain.remove(aid)


def measured(env: gym.Env, whole_episodes: bool) -> gym.Env:
    """It trains as it is. With `whole_episodes`, as for ARS, its episodes are those of `evaluate_policy`."""
    chain = Chain(env)
    aids = [layer for layer in chain.wrappers if layer in _reward_aids(chain) or is_kind(layer, _LIVES)]
    meter = _own_monitor(chain, beneath=aids)
    if aids and not meter:
        meter = _meter_beneath(chain, aids[-1])
    if meter and _is_outermost(chain, meter):
        meter = None
    if whole_episodes:
        env = as_monitored(env)
    if meter:
        env = TrueReturns(env, meter)
    return WithStatistics(env) if has_normalizer(env) else env


def as_monitored(env: gym.Env, monitor: Any = None) -> gym.Env:
    """With the episodes and the rewards of that Monitor, which by default is the outermost one."""
    chain = Chain(env)
    monitor = monitor or _own_monitor(chain, beneath=[])
    if monitor is None or _is_outermost(chain, monitor) or chain.of_kind("WholeEpisodes"):
        return env
    return WholeEpisodes(env, monitor, pays_monitor=True)


class WholeEpisodes(gym.Wrapper):
    """Goes on until the monitor's episode is over. A wrapper may end one earlier, as Atari's does with each life."""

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
        """Those of the episodes that have ended since the last call."""
        new = self._monitor.episode_returns[self._taken :]
        self._taken += len(new)
        return new


class WithStatistics(gym.Wrapper):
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
        stepped = self.env.step(action)
        self.rewards.append(float(stepped[1]))
        if stepped[2] or stepped[3]:
            self.needs_reset = True
            self.episode_returns.append(sum(self.rewards))
        return stepped


def _own_monitor(chain: Chain, beneath: list[Any]) -> Any:
    """The outermost Monitor inside all of those layers."""
    wrappers = chain.wrappers
    inside = wrappers[wrappers.index(beneath[-1]) + 1 :] if beneath else wrappers
    return next((each for each in inside if is_kind(each, "Monitor") and hasattr(each, "episode_returns")), None)


def _meter_beneath(chain: Chain, layer: Any) -> Any:
    if not isinstance(layer.env, gym.Env):  # of the old gym, whose steps have another form
        return None
    chain.set(layer, "env", _Meter(layer.env))
    return layer.env


def _is_outermost(chain: Chain, layer: Any) -> bool:
    """Whether no wrapper of the user's lies around it."""
    return all(is_stock_wrapper(each) or is_kind(each, *_PLUMBING) for each in chain.outside(layer))


def _only_clips(layer: Any) -> bool:
    if not is_kind(layer, "TransformReward"):
        return False
    keeps_small = all(layer.reward(value) == value for value in (-0.01, 0.01))
    return keeps_small and layer.reward(-1e9) > -1e9 and layer.reward(1e9) < 1e9
