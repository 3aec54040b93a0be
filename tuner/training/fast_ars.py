"""ARS on the fast engine: SeededARS's algorithm, with the same initial weights and the same directions."""

from contextlib import closing
from typing import Any

import numpy as np
import torch

from tuner.jobs import Job
from tuner.seeds import ars_resets
from tuner.training import bridge
from tuner.training.curve import Curve
from tuner.training.envs import MakeEnv
from tuner.training.kernels import ars, bound
from tuner.training.kernels.scaler import merge_sums
from tuner.training.players import Player


def learn(model: Any, job: Job, make_env: MakeEnv, curve: Curve) -> None:
    weights, scaler, steps = bridge.flat_weights(model.policy), bridge.observation_scaler(model), 0
    resets = ars_resets(model.seeding, job.seed, model.n_delta, model.n_eval_episodes)
    directions = torch.empty(model.n_delta, len(weights))
    deltas, bonus = directions.numpy(), float(model.alive_bonus_offset)
    merge = bound(merge_sums, scaler, np.empty((2, 1, 1)), 0)
    try:
        with closing(Player(model, make_env)) as player:
            while steps < job.timesteps:
                left = 1 - steps / job.timesteps
                directions.normal_()
                candidates = ars.perturb(weights, deltas, model.delta_std_schedule(left))
                returns, lengths, sums, _ = player.play(candidates, scaler, next(resets))
                taken = int(lengths.sum())
                steps += taken
                curve.add(steps, float(returns.sum()), returns.size)
                if scaler.enabled:
                    merge(scaler, sums, taken)
                ars.update(weights, deltas, returns, lengths, bonus, model.n_top, model.lr_schedule(left))
                model._n_updates += 1
    finally:  # a pruned run is scored too
        bridge.write_back(model, weights, steps, obs_rms=scaler)
        model.weights = torch.from_numpy(weights)
