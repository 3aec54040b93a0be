"""A VecEnv that the user's function has made. Its slots reset themselves, so it is seeded once, as in SB3."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformReward
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor, VecNormalize

from tuner.envs.chain import Chain, is_kind
from tuner.envs.seeding import OWN, RandomState
from tuner.envs.statistics import Frozen, Statistics
from tuner.envs.true_task import remove_reward_aids
from tuner.errors import BadKey

_LEFT_OUT = (AttributeError, NotImplementedError, TypeError)  # what a simulator raises for a method that it lacks


class Slots(VecEnvWrapper):
    """Wraps the user's VecEnv, and answers for the methods that it has left out.

    SuperSuit's VecEnv and many batched simulators leave some out.
    """

    def __init__(self, venv: VecEnv) -> None:
        self._seed: int | None = None
        # Those of a normaliser that the agent trained with, and that the slots lack.
        self._statistics: Statistics | None = None
        super().__init__(venv)

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._seed = seed
        return [seed] * self.num_envs

    def reset(self) -> Any:
        if self._seed is not None:
            self._seed_inside(self._seed)
            self._seed = None
        return self._normalized(self.venv.reset())

    def step_wait(self) -> Any:
        observations, *rest = self.venv.step_wait()
        return self._normalized(observations), *rest

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name == "render_mode":
            return [getattr(self.venv, "render_mode", None)] * self.num_envs
        return self.venv.get_attr(attr_name, indices)

    def has_attr(self, attr_name: str) -> bool:
        with suppress(*_LEFT_OUT):
            return self.venv.has_attr(attr_name) and self.venv.get_attr(attr_name)[0] is not None
        return False

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        with suppress(*_LEFT_OUT):
            return [bool(self.venv.env_is_wrapped(wrapper_class)[0])] * self.num_envs
        return [False] * self.num_envs

    @property
    def is_monitored(self) -> bool:
        return self._wraps(Monitor) or self._has_vec_monitor()

    @property
    def normalizer(self) -> VecNormalize | None:
        """The VecNormalize that the user's function has added, if any."""
        return next((layer for layer in self._layers() if isinstance(layer, VecNormalize)), None)

    def monitored(self) -> VecEnv:
        """Return the VecEnv with the task's returns in its infos, for the learning curve."""
        normalizer = self.normalizer
        if normalizer:
            # A loaded agent can stand in for an outermost normaliser, and take raw observations.
            outside = takewhile(lambda layer: layer is not normalizer, self._layers())
            vars(normalizer)["is_outermost"] = all(isinstance(layer, VecMonitor) for layer in outside)
        if self.is_monitored:
            return self
        if normalizer:
            normalizer.venv = VecMonitor(normalizer.venv)
            return self
        return VecMonitor(self)

    def slot_statistics(self) -> list[tuple[Statistics, float]]:
        """The statistics of each slot's NormalizeObservation, with the number of its observations."""
        if not self._wraps(NormalizeObservation):
            return []
        parts = []
        for running in self.venv.get_attr("obs_rms"):
            statistics = Statistics(running.mean.tolist(), running.var.tolist())
            parts.append((statistics, running.count))
        return parts

    def prepare_for_scoring(self, statistics: Statistics | None) -> None:
        """Make the slots play whole games for their true rewards, with every normaliser frozen."""
        if self.has_attr("terminal_on_life_loss"):  # of AtariPreprocessing, or of a copy of it
            self.env_method("set_wrapper_attr", "terminal_on_life_loss", False)
        if normalizer := self.normalizer:
            normalizer.training = False
            normalizer.norm_reward = False
        if statistics and self._wraps(NormalizeObservation):
            self.env_method("set_wrapper_attr", "obs_rms", Frozen(statistics.mean, statistics.var))
        else:
            self._statistics = statistics
        self._remove_reward_aids()

    def _remove_reward_aids(self) -> None:
        *_, innermost = self._layers()
        if isinstance(innermost, DummyVecEnv):
            chains = [Chain(env) for env in innermost.envs]
            for chain in chains:
                remove_reward_aids(chain)
            innermost.envs = [chain.env for chain in chains]
        elif self._wraps(NormalizeReward):
            # In other processes it cannot be taken out, but it can divide by 1.
            self.env_method("set_wrapper_attr", "return_rms", Frozen(0.0, np.float64(1 - 1e-8)))

    def require_true_scores(self) -> None:
        """Refuse slots whose training aids can neither be taken out nor be seen through by a Monitor inside them."""
        *_, innermost = self._layers()
        remedy = "Put SB3's Monitor inside that, and none outside it, as make_atari_env does"
        if self._wraps(EpisodicLifeEnv) and not self._is_monitored_inside("EpisodicLifeEnv"):
            raise BadKey(("env",), f"its slots end an episode with each life. {remedy}")
        if isinstance(innermost, DummyVecEnv):
            return
        if self._wraps(ClipRewardEnv) and not self._is_monitored_inside("ClipRewardEnv"):
            raise BadKey(("env",), f"its slots clip their rewards for training. {remedy}")
        may_clip = self._wraps(NormalizeReward) and self._wraps(TransformReward)
        if may_clip and not self._is_monitored_inside("NormalizeReward"):
            raise BadKey(("env",), f"its slots normalise and then may clip their rewards for training. {remedy}")

    def _is_monitored_inside(self, wrapper: str) -> bool:
        """Whether the Monitor that has the last word lies inside that wrapper of the slots."""
        described = self.env_method("__str__", indices=0)[0]  # such as <EpisodicLifeEnv<Monitor<AtariEnv>>>
        outside, _, inside = described.partition(f"<{wrapper}")
        return "<Monitor" in inside and "<Monitor" not in outside and not self._has_vec_monitor()

    def _has_vec_monitor(self) -> bool:
        return any(isinstance(layer, VecMonitor) for layer in self._layers())

    def _normalized(self, observations: Any) -> Any:
        return self._statistics.normalize(observations) if self._statistics else observations

    def _wraps(self, wrapper_class: type) -> bool:
        return self.env_is_wrapped(wrapper_class)[0]

    def _layers(self) -> Iterator[Any]:
        """Yield the user's VecEnv wrappers from the outermost, and then the VecEnv itself."""
        layer: Any = self.venv
        yield layer
        while isinstance(layer, VecEnvWrapper):
            layer = layer.venv
            yield layer

    def _seed_inside(self, seed: int) -> None:
        RandomState([OWN], self).seed(seed)  # type: ignore[arg-type]
        for layer in self._layers():
            if is_kind(layer, "SB3VecEnvWrapper"):  # SuperSuit's takes a seed only in Gymnasium's way
                layer.venv.reset(seed=seed)
                return
        with suppress(*_LEFT_OUT):
            self.venv.seed(seed)
