"""Many deterministic policies of one shape, each playing its own episode in its own lane.

The number of lanes is a multiple of the vector width. Those that are left over do not play.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import dynamics, kernel, loop, loop_kernel, section
from tuner.engine.kernels.dynamics import STATE_ROWS, Dynamics
from tuner.engine.kernels.functions import clip, tanh
from tuner.engine.kernels.scaler import Scaler, add_to_sums, scale
from tuner.engine.kernels.vectors import WIDTH, load, multiply_add, repeat, store

CLIP, SQUASH, ARGMAX = range(3)
LANES = 32  # played at once, so that a small network's weights stay in the first-level cache


class Network(NamedTuple):
    """An MLP's place in a flat vector that is in torch's order: each layer's matrix, then its bias."""

    layers: NDArray  # int64 [layer, 3]: offset, inputs, outputs
    width: int  # of the widest layer, the input included
    bias: bool
    relu: bool  # or else tanh
    output: int  # how the last layer becomes an action
    bounds: NDArray  # float32 [2, action]: low and high


@loop
def _layer(weights: NDArray, offset: int, inputs: int, outputs: int, bias: bool, x: NDArray, y: NDArray) -> None:
    for j in range(outputs):
        for lane in range(0, x.shape[1], WIDTH):
            total = load(weights, offset + inputs * outputs + j, lane) if bias else repeat(0)
            for i in range(inputs):
                total = multiply_add(load(weights, offset + j * inputs + i, lane), load(x, i, lane), total)
            store(y, j, lane, total)


@loop
def activate(relu: bool, table: NDArray, rows: int) -> None:
    values = table.flat
    if relu:
        for i in range(rows * table.shape[1]):
            values[i] = float32(0) if values[i] < 0 else values[i]
    else:
        for i in range(rows * table.shape[1]):
            values[i] = tanh(values[i])


@loop
def to_actions(network: Network, head: NDArray, actions: NDArray) -> None:
    """From the last layer's values to what the environment gets."""
    if network.output == ARGMAX:
        for lane in range(head.shape[1]):
            best = 0
            for j in range(1, network.layers[-1, 2]):
                best = j if head[j, lane] > head[best, lane] else best
            actions[0, lane] = best
        return
    for j in range(len(actions)):
        low, high = network.bounds[0, j], network.bounds[1, j]
        if network.output == SQUASH:
            for lane in range(head.shape[1]):
                actions[j, lane] = low + float32(0.5) * (tanh(head[j, lane]) + float32(1)) * (high - low)
        else:
            for lane in range(head.shape[1]):
                actions[j, lane] = clip(head[j, lane], low, high)


@loop_kernel
def act(
    network: Network,
    weights: NDArray,
    scaler: Scaler,
    raw: NDArray,
    playing: NDArray,
    sums: NDArray,
    x: NDArray,
    y: NDArray,
    actions: NDArray,
) -> None:
    """Fill `actions`, and add the observations to `sums`. x and y are scratch, float32 [width, lane]."""
    add_to_sums(scaler, raw, playing, sums)
    scale(scaler, raw, x)
    for index in range(len(network.layers)):
        offset, inputs, outputs = network.layers[index, 0], network.layers[index, 1], network.layers[index, 2]
        _layer(weights, offset, inputs, outputs, network.bias, x, y)
        if index < len(network.layers) - 1:
            activate(network.relu, y, outputs)
        x, y = y, x
    to_actions(network, x, actions)


@kernel
def play(
    env: Dynamics, network: Network, policies: NDArray, scaler: Scaler, seeds: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Returns and lengths [policy, episode], and the observations' sums, for seeds[policy, episode]."""
    episodes, total, size = seeds.shape[1], seeds.size, network.layers[0, 1]
    returns, lengths, all_sums = np.zeros(total), np.zeros(total, np.int64), np.zeros((2, size, total))
    for first in range(0, total, LANES):
        lanes = min(LANES, total - first)
        padded = lanes + -lanes % WIDTH
        weights, state = np.zeros((policies.shape[1], padded), float32), np.zeros((STATE_ROWS, padded))
        for lane in range(lanes):
            policy, episode = divmod(first + lane, episodes)
            dynamics.reset(env, seeds[policy, episode], state, lane)
            for i in range(len(weights)):
                weights[i, lane] = policies[policy, i]
        sums = _play_lanes(env, network, weights, scaler, state, returns[first : first + lanes], lengths[first:])
        for power, i, lane in np.ndindex(2, size, lanes):
            all_sums[power, i, first + lane] = sums[power, i, lane]
    return returns.reshape(seeds.shape), lengths.reshape(seeds.shape), all_sums


@section
def _play_lanes(
    env: Dynamics,
    network: Network,
    weights: NDArray,
    scaler: Scaler,
    state: NDArray,
    returns: NDArray,
    lengths: NDArray,
) -> NDArray:
    size, lanes = network.layers[0, 1], state.shape[1]
    raw, sums, reward = np.empty((size, lanes)), np.zeros((2, size, lanes)), np.empty(lanes)
    x, y = np.empty((network.width, lanes), float32), np.empty((network.width, lanes), float32)
    actions, playing, ended = np.empty((1, lanes), float32), np.zeros(lanes, np.bool_), np.zeros(lanes, np.bool_)
    playing[: len(returns)], action = True, actions[0]
    for _ in range(env.time_limit):
        dynamics.observe(env, state, raw)
        act(network, weights, scaler, raw, playing, sums, x, y, actions)
        dynamics.step(env, state, action, reward, ended)
        left = 0
        for lane in range(len(returns)):
            returns[lane] += reward[lane] if playing[lane] else 0.0
            lengths[lane] += playing[lane]
            playing[lane] &= not ended[lane]
            left += playing[lane]
        if left == 0:
            break
    return sums
