"""sb3-contrib's ARS with a chosen seed for every episode of every candidate."""

import copy
import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self

import cloudpickle
import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from sb3_contrib import ARS
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.utils import get_latest_run_id
from stable_baselines3.common.vec_env import VecNormalize

from tuner.envs.seeding import EVERY_GENERATOR, RandomState
from tuner.envs.true_task import as_monitored
from tuner.errors import suggest
from tuner.executors import Errand
from tuner.executors.processes import Processes
from tuner.executors.wire import Failure
from tuner.records.seeds import SCHEMES, ars_resets
from tuner.training.episodes import View, first_env, play

Statistics = dict[str | None, RunningMeanStd]  # by key of a Dict observation, or under None


class SeededARS(ARS):
    """ARS whose candidates are compared on equal terms.

    :param seeding: which candidates share their episodes' reset seeds. `common`: all of an iteration.
        `paired`: the + and - of a direction. `independent`: none. `fixed`: all, in all iterations.
        A seed also reaches the global generators, and those that the environment made for itself.
        `native` is unmodified ARS. Under the others, VecNormalize is frozen during an iteration and updated
        after it, since moving statistics would give identical candidates different returns.
    :param n_processes: how many processes play the candidates. The weights do not depend on it.

    The other arguments are those of ARS. A callback that returns False ends the training, without an update
    from the iteration that it interrupts. A saved model also loads with `ARS.load`.
    """

    weights: Any
    _generators: Collection[str] = EVERY_GENERATOR  # a study knows which its instances have seeded already

    def __init__(self, *args: Any, seeding: str = "common", n_processes: int = 1, **kwargs: Any) -> None:
        if seeding not in SCHEMES:
            raise ValueError(f"unknown seeding '{seeding}'. {suggest(seeding, SCHEMES)}")
        if n_processes < 1 or (n_processes > 1 and seeding == "native"):
            raise ValueError("n_processes must be 1 or more, and 1 under native seeding")
        self.seeding = seeding
        self.n_processes = n_processes
        self._processes: Processes | None = None
        self._random_state: RandomState | None = None
        super().__init__(*args, **kwargs)

    def learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Self:
        if self.seeding != "native" and self.n_envs > 1:
            warnings.warn("SeededARS plays on the first environment; n_processes spreads its work", stacklevel=2)
        with ExitStack() as cleanup:
            cleanup.callback(setattr, self, "_random_state", None)
            if self.n_processes > 1:
                self._processes = cleanup.enter_context(Processes(self.n_processes))
                cleanup.callback(setattr, self, "_processes", None)
            try:
                super().learn(total_timesteps, *args, **kwargs)
            except _Stopped as stop:
                stop.callback.on_training_end()
        return self

    def evaluate_candidates(
        self, candidate_weights: torch.Tensor, callback: BaseCallback, async_eval: Any
    ) -> torch.Tensor:
        if self.seeding == "native":
            return super().evaluate_candidates(candidate_weights, callback, async_eval)
        if async_eval is not None:
            raise ValueError("AsyncEval cannot share seeds between candidates; use n_processes")
        root = torch.initial_seed() if self.seed is None else self.seed
        seeds = next(ars_resets(self.seeding, root, self.n_delta, self.n_eval_episodes, self._n_updates))
        self.ep_info_buffer = []  # type: ignore[assignment]
        callback.on_rollout_start()
        played = []
        for candidate in self._play(candidate_weights.cpu().numpy(), seeds):
            played.append(candidate)
            self._mimic_monitor_wrapper(candidate.returns, candidate.lengths)
            for _ in range(candidate.lengths.sum()):
                self.num_timesteps += 1
                if not callback.on_step():
                    raise _Stopped(callback)
        normalizer = self.get_vec_normalize_env()
        for candidate in played:  # in order, so that the sums round alike for any number of processes
            for key, running in _statistics(normalizer).items():
                running.combine(candidate.statistics[key])
        callback.on_rollout_end()
        fitness = [own.returns.sum() + self.alive_bonus_offset * own.lengths.sum() for own in played]
        return torch.tensor(fitness, dtype=torch.float32, device=self.device)

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        # ARS leaves `weights` as they were, and would go on learning from those.
        self.weights = torch.nn.utils.parameters_to_vector(self.policy.parameters()).detach()

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        """SB3 would reset the environment here, with a seed outside the scheme that the normaliser would see."""
        if self.seeding == "native":
            return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        if reset_num_timesteps:
            self.num_timesteps = self._episode_num = 0
            if log := self.tensorboard_log:  # SB3 goes on in the latest folder, so start a new one
                Path(log, f"{tb_log_name}_{get_latest_run_id(log, tb_log_name) + 1}").mkdir(parents=True)
        self._last_obs = np.empty(0)
        return super()._setup_learn(total_timesteps, callback, False, tb_log_name, progress_bar)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_processes", "_random_state", "_generators"]

    def _play(self, weights: NDArray, seeds: NDArray) -> Iterator["_Played"]:
        assert self.env is not None
        policy = copy.deepcopy(self.policy)
        view = View(self.env)
        env = as_monitored(first_env(self.env))
        if self._processes is None:
            self._random_state = self._random_state or RandomState(self._generators, env)
            yield from _play_candidates(policy, view, env, self._random_state, weights, seeds)
            return
        shares = [share for share in np.array_split(np.arange(len(weights)), self.n_processes) if len(share)]
        pickled = cloudpickle.dumps(env), cloudpickle.dumps((policy, view))
        for index, share in enumerate(shares):
            errand = Errand(f"{__name__}:_play_share", _Share(*pickled, weights[share], seeds[share]))
            self._processes.submit(index, errand)
        for _, result in sorted(self._processes.wait() for _ in shares):
            if isinstance(result, Failure):
                raise RuntimeError(f"a process that played candidates failed: {result}")
            yield from result


class _Stopped(Exception):
    def __init__(self, callback: BaseCallback) -> None:
        self.callback = callback


class _Played(NamedTuple):
    returns: NDArray
    lengths: NDArray
    statistics: Statistics  # of the observations that the candidate acted on


class _Share(NamedTuple):
    """The work of one process in one iteration."""

    env: bytes
    player: bytes  # the policy and its view
    weights: NDArray
    seeds: NDArray


def _play_share(share: _Share) -> list[_Played]:
    torch.set_num_threads(1)
    policy, view = cloudpickle.loads(share.player)
    with cloudpickle.loads(share.env) as env:
        return list(_play_candidates(policy, view, env, RandomState(EVERY_GENERATOR, env), share.weights, share.seeds))


def _play_candidates(
    policy: Any, view: View, env: gym.Env, state: RandomState, weights: NDArray, seeds: NDArray
) -> Iterator[_Played]:
    for vector, episode_seeds in zip(weights, seeds.tolist(), strict=True):
        policy.load_from_vector(torch.tensor(vector))  # a copy, because rounding depends on the alignment in memory
        seen: list[Any] = []
        view.seen = seen
        played = []
        with state:  # the policy draws nothing, so the environment can keep the generators for whole episodes
            for seed in episode_seeds:
                state.seed(seed)
                played.append(play(policy, view, env, seed))
        returns, lengths, _ = zip(*played, strict=True)
        yield _Played(np.array(returns), np.array(lengths), _statistics_of(seen))


def _statistics_of(observations: list[Any]) -> Statistics:
    if not observations:  # there is no normaliser
        return {}
    if isinstance(observations[0], dict):
        return {key: _moments([observation[key] for observation in observations]) for key in observations[0]}
    return {None: _moments(observations)}


def _moments(batches: list[NDArray]) -> RunningMeanStd:
    values = np.concatenate(batches, dtype=np.float64)
    moments = RunningMeanStd()
    moments.mean = values.mean(axis=0)
    moments.var = values.var(axis=0)
    moments.count = len(values)
    return moments


def _statistics(normalizer: VecNormalize | None) -> Statistics:
    """The running statistics that training should update."""
    if normalizer is None or not (normalizer.training and normalizer.norm_obs):
        return {}
    return dict(normalizer.obs_rms.items()) if isinstance(normalizer.obs_rms, dict) else {None: normalizer.obs_rms}
