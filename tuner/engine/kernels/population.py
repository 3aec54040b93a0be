"""Many deterministic policies of one shape, each playing its own episode in its own lane."""

from typing import Any

from numpy.typing import NDArray

from tuner.engine.kernels import functions, kernel, part, section
from tuner.engine.kernels.board import LENGTHS, PLAYING, RETURNS, REWARDS, TERMINATED, TRUNCATED, Board
from tuner.engine.kernels.native import call
from tuner.engine.kernels.network import ARGMAX, SQUASH, THRESHOLD, Network
from tuner.engine.kernels.scaler import FACTOR, LIMIT, MEAN
from tuner.engine.kernels.vectors import LANES, SINGLE, Vector, load, repeat, store, total, vectorised, where


@kernel
def play(network: Network, weights: NDArray, scaler: NDArray, board: Board, sums: NDArray, scratch: NDArray) -> int:
    """Choose the actions. If the dynamics are compiled, also step them, until every episode has ended.

    weights[parameter, lane] is float32. The observations' distances from the mean, and their squares, are added to
    sums[2 × feature, lane]. `scratch` is float32 [2 × width, lane]. Gives the dynamics' error, or 0.
    """
    facts, lanes = board.facts, board.facts.shape[1]
    while True:
        for lane in range(0, lanes, LANES):
            for i in range(len(board.raw)):
                raw, playing = load(board.raw, i, lane), load(facts, PLAYING, lane)
                distances, squares = load(sums, 2 * i, lane), load(sums, 2 * i + 1, lane)
                mean, factor, limit = scaler[MEAN, i], scaler[FACTOR, i], scaler[LIMIT, i]
                x, distances, squares = _observed(raw, playing, distances, squares, mean, factor, limit, -limit)
                store(scratch, i, lane, x)
                store(sums, 2 * i, lane, distances)
                store(sums, 2 * i + 1, lane, squares)
        head = _forward(network, weights, scratch)
        _choose(network, scratch, head, board.actions)
        if not board.step:
            return 0
        error = call(board.step, board.context)
        if error:
            return error
        left = 0.0
        for lane in range(0, lanes, LANES):
            returns, lengths = load(facts, RETURNS, lane), load(facts, LENGTHS, lane)
            playing, reward = load(facts, PLAYING, lane), load(facts, REWARDS, lane)
            ended = _add(load(facts, TERMINATED, lane), load(facts, TRUNCATED, lane))
            returns, lengths, playing = _counted(returns, lengths, playing, reward, ended, board.time_limit)
            store(facts, RETURNS, lane, returns)
            store(facts, LENGTHS, lane, lengths)
            store(facts, PLAYING, lane, playing)
            left += total(playing)
        if not left:
            return 0


@vectorised
def _observed(raw: Any, playing: Any, sums: Any, squares: Any, mean: Any, factor: Any, high: Any, low: Any) -> Any:
    counted = where(playing > 0, raw - mean, 0)
    return functions.clip((raw - mean) * factor, low, high).to(SINGLE), sums + counted, squares + counted * counted


@vectorised
def _counted(returns: Any, lengths: Any, playing: Any, reward: Any, ended: Any, limit: Any) -> Any:
    lengths = lengths + playing
    goes_on = (playing > 0) & (ended < 1) & (lengths < limit)
    return returns + where(playing > 0, reward, 0), lengths, goes_on


@section
def _forward(network: Network, weights: NDArray, scratch: NDArray) -> int:
    """The two halves of `scratch` take turns as input and output. Gives the row at which the last layer starts."""
    lanes, x, y = scratch.shape[1], 0, len(scratch) // 2
    for index in range(len(network.layers)):
        offset, inputs, outputs = network.layers[index, 0], network.layers[index, 1], network.layers[index, 2]
        biases, last = offset + inputs * outputs, outputs - 1
        for lane in range(0, lanes, LANES):
            for j0 in range(0, outputs, 4):  # four sums do not wait for each other. Past the last, that is done again
                j1, j2, j3 = _at_most(j0 + 1, last), _at_most(j0 + 2, last), _at_most(j0 + 3, last)
                s0 = s1 = s2 = s3 = _zero(load(scratch, x, lane))
                if network.bias:
                    s0, s1 = load(weights, biases + j0, lane), load(weights, biases + j1, lane)
                    s2, s3 = load(weights, biases + j2, lane), load(weights, biases + j3, lane)
                for i in range(inputs):
                    given, row = load(scratch, x + i, lane), offset + i
                    s0 = _multiply_add(load(weights, row + j0 * inputs, lane), given, s0)
                    s1 = _multiply_add(load(weights, row + j1 * inputs, lane), given, s1)
                    s2 = _multiply_add(load(weights, row + j2 * inputs, lane), given, s2)
                    s3 = _multiply_add(load(weights, row + j3 * inputs, lane), given, s3)
                if index < len(network.layers) - 1 and network.relu:
                    s0, s1, s2, s3 = relu(s0), relu(s1), relu(s2), relu(s3)
                elif index < len(network.layers) - 1:
                    s0, s1, s2, s3 = tanh(s0), tanh(s1), tanh(s2), tanh(s3)
                store(scratch, y + j0, lane, s0)
                store(scratch, y + j1, lane, s1)
                store(scratch, y + j2, lane, s2)
                store(scratch, y + j3, lane, s3)
        x, y = y, x
    return x


@part
def _at_most(value: int, limit: int) -> int:
    return value if value < limit else limit


@section
def _choose(network: Network, scratch: NDArray, head: int, actions: NDArray) -> None:
    for j in range(len(actions)):
        low, high = network.bounds[0, j], network.bounds[1, j]
        for lane in range(0, actions.shape[1], LANES):
            if network.output == ARGMAX:
                best = load(scratch, head + int(low), lane)
                action = _zero(best)
                for k in range(int(high - low)):
                    best, action = _better(best, action, load(scratch, head + int(low) + k, lane), k)
            elif network.output == SQUASH:
                action = _squashed(load(scratch, head + j, lane), low, high - low)
            elif network.output == THRESHOLD:
                action = _is_positive(load(scratch, head + j, lane))
            else:
                action = _clipped(load(scratch, head + j, lane), low, high)
            store(actions, j, lane, action)


@vectorised
def _better(best: Vector, choice: Vector, logit: Vector, index: Any) -> tuple[Vector, Vector]:
    return where(logit > best, logit, best), where(logit > best, index, choice)


relu, tanh, _clipped = vectorised(functions.relu), vectorised(functions.tanh), vectorised(functions.clip)
_zero = vectorised(lambda like: repeat(like.builder, 0, SINGLE, LANES))
_add = vectorised(lambda a, b: a + b)
_multiply_add = vectorised(lambda a, b, c: a * b + c)
_is_positive = vectorised(lambda logit: (logit > 0).to(SINGLE))
_squashed = vectorised(lambda x, low, width: 0.5 * (functions.tanh(x) + 1) * width + low)
