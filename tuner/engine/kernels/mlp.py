"""One MLP on a batch [feature, sample], forwards and backwards."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import loop, part, summing
from tuner.engine.kernels.population import Network, activate
from tuner.engine.kernels.vectors import WIDTH, load, multiply_add, repeat, store


@part
def _layer(network: Network, flat: NDArray, index: int) -> tuple[NDArray, NDArray]:
    """Views of a layer's matrix and bias, in the weights or in their gradient."""
    offset, inputs, outputs = network.layers[index, 0], network.layers[index, 1], network.layers[index, 2]
    end = offset + inputs * outputs
    return flat[offset:end].reshape(outputs, inputs), flat[end : end + outputs]


@part
def forward(network: Network, weights: NDArray, x: NDArray) -> list[NDArray]:
    """The input, and then the values of each layer."""
    values = [x]
    for index in range(len(network.layers)):
        matrix, bias = _layer(network, weights, index)
        y = _product(matrix, values[-1])
        for j in range(len(y)):
            shift = bias[j]
            for sample in range(y.shape[1]):
                y[j, sample] += shift
        if index < len(network.layers) - 1:
            activate(network.relu, y, len(y))
        values.append(y)
    return values


@part
def backward(network: Network, weights: NDArray, values: list[NDArray], slope: NDArray, gradient: NDArray) -> None:
    """Fill the network's part of `gradient`, from the loss's slope at its last layer."""
    for index in range(len(network.layers) - 1, -1, -1):
        by_matrix, by_bias = _layer(network, gradient, index)
        np.dot(slope, values[index].T, by_matrix)
        _row_sums(slope, by_bias)
        if index > 0:
            slope = _product(_layer(network, weights, index)[0].T, slope)
            _through_activation(network.relu, values[index].reshape(-1), slope.reshape(-1))


@part
def _product(a: NDArray, b: NDArray) -> NDArray:
    """a @ b. At these sizes BLAS spends a third of its time repacking, so even batches do without it."""
    result = np.empty((len(a), b.shape[1]), float32)
    if b.shape[1] % (2 * WIDTH):
        return np.dot(a, b, result)
    for column in range(0, b.shape[1], 2 * WIDTH):
        for row in range(0, len(a), 4):
            _tile(a, b, result, row, column)
    return result


@loop
def _tile(a: NDArray, b: NDArray, result: NDArray, r0: int, left: int) -> None:
    """Four rows by two vectors, summed in registers. Past the last row, that row is done again."""
    last, right = len(a) - 1, left + WIDTH
    r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
    s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = repeat(0)
    for k in range(len(b)):
        u, v = load(b, k, left), load(b, k, right)
        a0, a1, a2, a3 = repeat(a[r0, k]), repeat(a[r1, k]), repeat(a[r2, k]), repeat(a[r3, k])
        s0, t0 = multiply_add(a0, u, s0), multiply_add(a0, v, t0)
        s1, t1 = multiply_add(a1, u, s1), multiply_add(a1, v, t1)
        s2, t2 = multiply_add(a2, u, s2), multiply_add(a2, v, t2)
        s3, t3 = multiply_add(a3, u, s3), multiply_add(a3, v, t3)
    for row, s, t in ((r0, s0, t0), (r1, s1, t1), (r2, s2, t2), (r3, s3, t3)):
        store(result, row, left, s)
        store(result, row, right, t)


@part
def _through_activation(relu: bool, values: NDArray, slope: NDArray) -> None:
    if relu:
        for i in range(len(values)):
            slope[i] = slope[i] if values[i] > 0 else float32(0)
    else:
        for i in range(len(values)):
            slope[i] *= float32(1) - values[i] * values[i]


@summing
def _row_sums(table: NDArray, sums: NDArray) -> None:
    for j in range(len(table)):
        total = float32(0)
        for sample in range(table.shape[1]):
            total += table[j, sample]
        sums[j] = total


@part
def columns(rows: NDArray, chosen: NDArray) -> NDArray:
    """Some of rows[sample, feature], as [feature, sample]."""
    batch = np.empty((rows.shape[1], len(chosen)), float32)
    for sample in range(len(chosen)):
        for i in range(rows.shape[1]):
            batch[i, sample] = rows[chosen[sample], i]
    return batch
