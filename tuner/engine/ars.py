"""This is SeededARS's algorithm on the fast engine, with the same initial weights and directions."""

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
    """Train an ARS model for the job's timesteps, and add its training returns to `curve`."""
    network = bridge.actor_network(model.policy)
    weights = bridge.flat_weights(model.policy)
    scaler = bridge.observation_scaler(model)
    is_scaled = scaler[COUNT].any()
    alive_bonus = float(model.alive_bonus_offset)
    reset_seeds = ars_resets(model.seeding, job.seed, model.n_delta, model.n_eval_episodes)

    torch_deltas = torch.empty(model.n_delta, len(weights))  # torch draws them, as in SeededARS
    deltas = torch_deltas.numpy()  # the same memory
    candidates = np.empty((2 * model.n_delta, len(weights)), np.float32)
    top = np.empty((model.n_top, ars.TOP_COLUMNS))

    table = np.empty((1, 1))  # has the type of the returns, the lengths and the sums
    perturb = bound(ars.perturb, weights, deltas, 0.0, candidates)
    update = bound(ars.update, weights, deltas, table, table, 0.0, 0.0, top)
    merge_sums = bound(ars.merge_sums, scaler, table, 0)

    log = Log(model, job.timesteps)
    curve.snapshot = lambda: (weights.copy(), scaler.copy())
    steps = 0
    try:
        while steps < job.timesteps:
            left = 1 - steps / job.timesteps  # the share of the training, which schedules take
            torch_deltas.normal_()
            perturb(weights, deltas, model.delta_std_schedule(left), candidates)
            returns, lengths, sums, _ = lanes.play(network, candidates, scaler, next(reset_seeds))
            learning_rate = model.lr_schedule(left)
            return_sum, new_steps = update(weights, deltas, returns, lengths, alive_bonus, learning_rate, top)
            if is_scaled:
                merge_sums(scaler, sums, new_steps)
            steps += new_steps
            model._n_updates += 1
            curve.add(steps, return_sum, returns.size)
            if log.is_due(steps):
                log.write(steps, _logged_values(model, returns, lengths, left))
    finally:  # a pruned run is scored too
        bridge.write_back(model, weights, steps, scaler)
        model.weights = torch.from_numpy(weights)


def _logged_values(model: Any, returns: NDArray, lengths: NDArray, left: float) -> dict[str, float]:
    return {
        "rollout/ep_rew_mean": returns.mean(),
        "rollout/ep_len_mean": lengths.mean(),
        "rollout/return_std": returns.sum(axis=1).std(ddof=1),
        "train/delta_std": model.delta_std_schedule(left),
        "train/learning_rate": model.lr_schedule(left),
    }
