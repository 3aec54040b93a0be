"""Lanes: episodes that are played side by side, so that one forward pass serves them all."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from numpy.typing import ArrayLike, NDArray

from tuner.engine.kernels.distributions import Policy
from tuner.engine.kernels.population import Network
from tuner.engine.kernels.ppo_rollout import Normalizer, Rollout
from tuner.engine.kernels.scaler import Scaler

ResetSeeds = Callable[[ArrayLike, ArrayLike], NDArray]  # of a lane and the number of its episode; they broadcast


class Played(NamedTuple):
    returns: NDArray  # [policy, episode]
    lengths: NDArray
    sums: NDArray  # of the observations that were acted on, for the normaliser
    infos: list[dict[str, Any]]  # of each episode's last step; compiled dynamics have none


class Collector(NamedTuple):
    """What acts during a rollout, and where the steps go."""

    policy: Policy
    rollout: Rollout
    normalizer: Normalizer
    noise_steps: int  # for which one draw of noise lasts
    gamma: float


class Lanes(Protocol):
    """A kind of environment. An instance serves either `play`, or `start` and `collect`."""

    def play(self, network: Network, policies: NDArray, scaler: Scaler, seeds: NDArray) -> Played:
        """One whole episode for each of seeds[policy, episode]. `policies` are flat weight vectors."""

    def start(self, count: int, reset_seeds: ResetSeeds) -> NDArray:
        """Begin an episode in each of `count` lanes, and give the observations [feature, lane]."""

    def collect(self, collector: Collector, noise: NDArray) -> tuple[float, int]:
        """Fill the rollout, and reset each lane whose episode ends. Gives the sum and number of those returns."""
