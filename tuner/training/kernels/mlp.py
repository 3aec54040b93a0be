"""One MLP on a batch [feature, sample], forwards and backwards. The products go to BLAS."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from tuner.training.kernels import part, summing
from tuner.training.kernels.population import Network, activate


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
        y = np.empty((len(matrix), x.shape[1]), float32)
        np.dot(matrix, values[-1], y)
        for j in range(len(y)):
            shift = bias[j]
            for sample in range(y.shape[1]):
                y[j, sample] += shift
        if index < len(network.layers) - 1:
            activate(network.relu, y.reshape(-1))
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
            below = np.empty_like(values[index])
            np.dot(_layer(network, weights, index)[0].T, slope, below)
            _through_activation(network.relu, values[index].reshape(-1), below.reshape(-1))
            slope = below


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
