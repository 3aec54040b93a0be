"""This is SeededARS's algorithm on the fast engine, with the same initial weights and directions.

An iteration of short episodes takes less time than a call from Python. So the kernel does a block of
iterations at a time where it can, and pauses wherever the curve or the log has to see the policy.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tuner.engine import bridge
from tuner.engine.kernels import ars, bound
from tuner.engine.kernels.ars import Block, Search
from tuner.engine.kernels.board import LENGTHS, RETURNS
from tuner.engine.kernels.player import Player
from tuner.engine.lanes import Lanes
from tuner.engine.tensorboard import Log
from tuner.jobs import Job
from tuner.records.curve import Curve
from tuner.records.seeds import ars_resets

# A block's limits keep its deltas in the cache, and a call of the kernel too short to hold up a report of progress.
MOST_ITERATIONS = 64
MOST_DELTAS = 2**16


def learn(model: Any, job: Job, lanes: Lanes, curve: Curve) -> None:
    """Train an ARS model for the job's timesteps, and add its training returns to `curve`."""
    search = _new_search(model)
    network, weights, scaler, candidates, *_ = search
    shape = len(candidates), model.n_eval_episodes  # of an iteration's episodes
    episodes = math.prod(shape)
    reset_seeds = ars_resets(model.seeding, job.seed, model.n_delta, model.n_eval_episodes)
    player = lanes.player(network, len(weights), episodes)
    returns, lengths, sums = _results_on_board(player, shape)

    length = _block_length(job, search, player)
    block = Block(
        deltas=np.empty((length, model.n_delta, len(weights)), np.float32),
        seeds=np.empty((length, episodes), np.int64),
        totals=np.empty((length, 2)),
    )
    torch_deltas = torch.from_numpy(block.deltas).unbind()  # the same memory
    seeds = block.seeds.reshape(length, *shape)  # likewise
    iterate = bound(ars.iterate, search, block, player, returns, lengths, sums, 0.0, 0.0, 0, 0, 0, False)

    log = Log(model, job.timesteps)
    curve.copy_policy = lambda: (weights.copy(), scaler.copy())
    steps = 0
    first = 0  # of the block's iterations that are yet to be done
    try:
        while steps < job.timesteps:
            if first == 0:
                for iteration, deltas in enumerate(torch_deltas):
                    deltas.normal_()  # as in SeededARS. One call for the whole block would give other numbers
                    seeds[iteration] = next(reset_seeds)
            left = 1 - steps / job.timesteps  # the share of the training, which schedules take
            rates = model.delta_std_schedule(left), model.lr_schedule(left)
            pause = min(curve.next_due(), log.next_due())

            last, before = iterate(search, block, player, returns, lengths, sums, *rates, first, steps, pause, False)
            if not player.start:
                returns, lengths, sums, _ = lanes.play(network, candidates, scaler, seeds[last])
            if curve.keeps_snapshots:
                curve.policy_holds_until(before + int(lengths.sum()))
            iterate(search, block, player, returns, lengths, sums, *rates, last, before, pause, True)

            model._n_updates += last + 1 - first
            for return_sum, new_steps in block.totals[first : last + 1].tolist():
                steps += int(new_steps)
                curve.add(steps, return_sum, episodes)
            if log.is_due(steps):
                log.write(steps, _logged_values(model, returns, lengths, left))
            first = (last + 1) % length
    finally:  # a pruned run is scored too
        bridge.write_back(model, weights, steps, scaler)
        model.weights = torch.from_numpy(weights)


def _new_search(model: Any) -> Search:
    weights = bridge.flat_weights(model.policy)
    return Search(
        network=bridge.actor_network(model.policy),
        weights=weights,
        scaler=bridge.observation_scaler(model),
        candidates=np.empty((2 * model.n_delta, len(weights)), np.float32),
        top=np.empty((model.n_top, ars.TOP_COLUMNS)),
        alive_bonus=float(model.alive_bonus_offset),
    )


def _results_on_board(player: Player, shape: tuple[int, int]) -> tuple[NDArray, NDArray, NDArray]:
    """Give views of where a player leaves the returns, the lengths and the sums."""
    facts = player.board.facts
    if not player.start:
        return facts, facts, player.sums  # which are empty, but have the types of results
    episodes = math.prod(shape)
    returns = facts[RETURNS, :episodes].reshape(shape)
    lengths = facts[LENGTHS, :episodes].reshape(shape)
    return returns, lengths, player.sums  # the sums are 0 in the lanes that are left over


def _block_length(job: Job, search: Search, player: Player) -> int:
    """Give the number of iterations that can follow each other without Python."""
    rates = [job.params[name] for name in ("delta_std", "learning_rate") if name in job.params]
    has_schedule = not all(isinstance(rate, int | float) for rate in rates)
    if has_schedule or not player.start:
        return 1
    deltas = search.candidates.size // 2  # of an iteration
    return int(np.clip(MOST_DELTAS // deltas, 1, MOST_ITERATIONS))


def _logged_values(model: Any, returns: NDArray, lengths: NDArray, left: float) -> dict[str, float]:
    return {
        "rollout/ep_rew_mean": returns.mean(),
        "rollout/ep_len_mean": lengths.mean(),
        "rollout/return_std": returns.sum(axis=1).std(ddof=1),
        "train/delta_std": model.delta_std_schedule(left),
        "train/learning_rate": model.lr_schedule(left),
    }
