"""A population is many deterministic policies of one shape. Each plays an episode in its lane."""

from typing import Any

from numpy.typing import NDArray

from tuner.engine.kernels import functions, kernel, part, section
from tuner.engine.kernels.board import LENGTHS, PLAYING, RETURNS, REWARDS, TERMINATED, TRUNCATED, Board
from tuner.engine.kernels.native import call
from tuner.engine.kernels.network import ARGMAX, HIGH, INPUTS, LOW, OFFSET, OUTPUTS, SQUASH, THRESHOLD, Network
from tuner.engine.kernels.scaler import FACTOR, LIMIT, MEAN
from tuner.engine.kernels.vectors import LANES, SINGLE, Vector, load, repeat, store, total, vectorised, where

relu = vectorised(functions.relu)
tanh = vectorised(functions.tanh)
_clip = vectorised(functions.clip)
_zeros_like = vectorised(lambda vector: repeat(vector.builder, 0, SINGLE, LANES))
_add = vectorised(lambda a, b: a + b)
_multiply_add = vectorised(lambda a, b, c: a * b + c)
_is_positive = vectorised(lambda logit: (logit > 0).to(SINGLE))


@kernel
def play(
    network: Network,
    weights: NDArray,
    scaler: NDArray,
    board: Board,
    sums: NDArray,
    scratch: NDArray,
) -> int:
    """Choose the actions. If the dynamics are compiled, also step them until every episode ends.

    `weights` is float32 [parameter, lane], and `scratch` is float32 [2 × width, lane]. The
    observations' distances from the mean, and their squares, are added to sums[2 × feature, lane].
    Gives the dynamics' error, or 0.
    """
    facts = board.facts
    lanes = facts.shape[1]
    while True:
        # Scale the observations into the first rows of `scratch`.
        for lane in range(0, lanes, LANES):
            for feature in range(len(board.raw)):
                raw = load(board.raw, feature, lane)
                playing = load(facts, PLAYING, lane)
                distances = load(sums, 2 * feature, lane)
                squares = load(sums, 2 * feature + 1, lane)
                mean = scaler[MEAN, feature]
                factor = scaler[FACTOR, feature]
                limit = scaler[LIMIT, feature]
                observation, distances, squares = _observe(
                    raw, playing, distances, squares, mean, factor, -limit, limit
                )
                store(scratch, feature, lane, observation)
                store(sums, 2 * feature, lane, distances)
                store(sums, 2 * feature + 1, lane, squares)

        head = _forward(network, weights, scratch)
        _choose_actions(network, scratch, head, board.actions)
        if not board.step:
            return 0
        error = call(board.step, board.context)
        if error:
            return error

        still_playing = 0.0
        for lane in range(0, lanes, LANES):
            returns = load(facts, RETURNS, lane)
            lengths = load(facts, LENGTHS, lane)
            playing = load(facts, PLAYING, lane)
            reward = load(facts, REWARDS, lane)
            ended = _add(load(facts, TERMINATED, lane), load(facts, TRUNCATED, lane))
            returns, lengths, playing = _count_step(returns, lengths, playing, reward, ended, board.time_limit)
            store(facts, RETURNS, lane, returns)
            store(facts, LENGTHS, lane, lengths)
            store(facts, PLAYING, lane, playing)
            still_playing += total(playing)
        if not still_playing:
            return 0


@vectorised
def _observe(
    raw: Vector,
    playing: Vector,
    distances: Vector,
    squares: Vector,
    mean: Any,
    factor: Any,
    low: Any,
    high: Any,
) -> tuple[Vector, Vector, Vector]:
    """Give the scaled observation, and the two sums with it added in the lanes that play."""
    distance = where(playing > 0, raw - mean, 0)
    observation = functions.clip((raw - mean) * factor, low, high).to(SINGLE)
    return observation, distances + distance, squares + distance * distance


@vectorised
def _count_step(
    returns: Vector,
    lengths: Vector,
    playing: Vector,
    reward: Vector,
    ended: Vector,
    time_limit: Any,
) -> tuple[Vector, Vector, Vector]:
    """Add a step to the returns and lengths of the lanes that play, and say which of them go on."""
    lengths = lengths + playing
    goes_on = (playing > 0) & (ended < 1) & (lengths < time_limit)
    returns = returns + where(playing > 0, reward, 0)
    return returns, lengths, goes_on


@section
def _forward(network: Network, weights: NDArray, scratch: NDArray) -> int:
    """Run each lane's MLP, and give the row of `scratch` at which the last layer starts.

    The two halves of `scratch` take turns as a layer's input and output.
    """
    lanes = scratch.shape[1]
    input_row = 0
    output_row = len(scratch) // 2
    for layer in range(len(network.layers)):
        offset = network.layers[layer, OFFSET]
        inputs = network.layers[layer, INPUTS]
        outputs = network.layers[layer, OUTPUTS]
        biases = offset + inputs * outputs
        last_output = outputs - 1
        is_hidden = layer < len(network.layers) - 1
        for lane in range(0, lanes, LANES):
            # Four sums at a time do not wait for each other. Past the last, that one is done again.
            for j0 in range(0, outputs, 4):
                j1 = _at_most(j0 + 1, last_output)
                j2 = _at_most(j0 + 2, last_output)
                j3 = _at_most(j0 + 3, last_output)
                sum0 = sum1 = sum2 = sum3 = _zeros_like(load(scratch, input_row, lane))
                if network.bias:
                    sum0 = load(weights, biases + j0, lane)
                    sum1 = load(weights, biases + j1, lane)
                    sum2 = load(weights, biases + j2, lane)
                    sum3 = load(weights, biases + j3, lane)
                for i in range(inputs):
                    value = load(scratch, input_row + i, lane)
                    row = offset + i
                    sum0 = _multiply_add(load(weights, row + j0 * inputs, lane), value, sum0)
                    sum1 = _multiply_add(load(weights, row + j1 * inputs, lane), value, sum1)
                    sum2 = _multiply_add(load(weights, row + j2 * inputs, lane), value, sum2)
                    sum3 = _multiply_add(load(weights, row + j3 * inputs, lane), value, sum3)
                if is_hidden and network.relu:
                    sum0 = relu(sum0)
                    sum1 = relu(sum1)
                    sum2 = relu(sum2)
                    sum3 = relu(sum3)
                elif is_hidden:
                    sum0 = tanh(sum0)
                    sum1 = tanh(sum1)
                    sum2 = tanh(sum2)
                    sum3 = tanh(sum3)
                store(scratch, output_row + j0, lane, sum0)
                store(scratch, output_row + j1, lane, sum1)
                store(scratch, output_row + j2, lane, sum2)
                store(scratch, output_row + j3, lane, sum3)
        input_row, output_row = output_row, input_row
    return input_row


@part
def _at_most(value: int, limit: int) -> int:
    return value if value < limit else limit


@section
def _choose_actions(network: Network, scratch: NDArray, head: int, actions: NDArray) -> None:
    """Turn the last layer, which starts at row `head` of `scratch`, into actions."""
    for j in range(len(actions)):
        low = network.bounds[LOW, j]
        high = network.bounds[HIGH, j]
        for lane in range(0, actions.shape[1], LANES):
            if network.output == ARGMAX:
                first_logit = head + int(low)
                best = load(scratch, first_logit, lane)
                action = _zeros_like(best)
                for choice in range(int(high - low)):
                    logit = load(scratch, first_logit + choice, lane)
                    best, action = _keep_better(best, action, logit, choice)
            elif network.output == SQUASH:
                action = _squash(load(scratch, head + j, lane), low, high - low)
            elif network.output == THRESHOLD:
                action = _is_positive(load(scratch, head + j, lane))
            else:
                action = _clip(load(scratch, head + j, lane), low, high)
            store(actions, j, lane, action)


@vectorised
def _keep_better(best: Vector, action: Vector, logit: Vector, choice: Any) -> tuple[Vector, Vector]:
    """Give the highest logit so far, and the choice that has it."""
    new_best = where(logit > best, logit, best)
    new_action = where(logit > best, choice, action)
    return new_best, new_action


@vectorised
def _squash(value: Vector, low: Any, span: Any) -> Vector:
    """Map a value through tanh into [low, low + span]."""
    return 0.5 * (functions.tanh(value) + 1) * span + low
