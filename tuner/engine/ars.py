"""ARS on the fast engine: SeededARS's algorithm, with the same initial weights and the same directions."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tuner.engine import bridge
from tuner.engine.kernels import ars, bound
from tuner.engine.kernels.scaler import COUNT
from tuner.engine.lanes import Lanes
from tuner.engine.tensorboard import Log
from tuner.jobs import Job
from tuner.records.curve import Curve
from tuner.records.seeds import ars_resets


def learn(model: Any, job: Job, lanes: Lanes, curve: Curve) -> None:
    network, weights = bridge.actor_network(model.policy), bridge.flat_weights(model.policy)
    scaler = bridge.observation_scaler(model)
    resets = ars_resets(model.seeding, job.seed, model.n_delta, model.n_eval_episodes)
    directions = torch.empty(model.n_delta, len(weights))
    deltas = directions.numpy()  # the same memory
    candidates, top = np.empty((2 * model.n_delta, len(weights)), np.float32), np.empty((model.n_top, 3))
    bonus, is_scaled = float(model.alive_bonus_offset), scaler[COUNT].any()
    perturb = bound(ars.perturb, weights, deltas, 0.0, candidates)
    update, merge = bound(ars.update, weights, deltas, top, top, 0.0, 0.0, top), bound(ars.merge_sums, scaler, top, 0)
    steps, log = 0, Log(model, job.timesteps)
    curve.snapshot = lambda: (weights.copy(), scaler.copy())
    try:
        while steps < job.timesteps:
            left = 1 - steps / job.timesteps
            directions.normal_()
            perturb(weights, deltas, model.delta_std_schedule(left), candidates)
            returns, lengths, sums, _ = lanes.play(network, candidates, scaler, next(resets))
            total, taken = update(weights, deltas, returns, lengths, bonus, model.lr_schedule(left), top)
            if is_scaled:
                merge(scaler, sums, taken)
            steps += taken
            model._n_updates += 1
            curve.add(steps, total, returns.size)
            if log.is_due(steps):
                log.write(steps, _logged(model, returns, lengths, left))
    finally:  # a pruned run is scored too
        bridge.write_back(model, weights, steps, scaler)
        model.weights = torch.from_numpy(weights)


def _logged(model: Any, returns: NDArray, lengths: NDArray, left: float) -> dict[str, float]:
    return {
        "rollout/ep_rew_mean": returns.mean(),
        "rollout/ep_len_mean": lengths.mean(),
        "rollout/return_std": returns.sum(axis=1).std(ddof=1),
        "train/delta_std": model.delta_std_schedule(left),
        "train/learning_rate": model.lr_schedule(left),
    }
