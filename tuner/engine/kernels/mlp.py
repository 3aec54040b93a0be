"""One MLP on a chunk of samples, forwards and backwards."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.engine.kernels import part
from tuner.engine.kernels.native import address
from tuner.engine.kernels.network import Network
from tuner.engine.kernels.population import relu, tanh
from tuner.engine.kernels.product import Matrix, multiply, transpose_square
from tuner.engine.kernels.vectors import WIDE, aligned, load_wide, padded, store, vectorised, where

CHUNK = 64  # samples, so that a layer's values stay in the first-level cache


class Mlp(NamedTuple):
    layers: NDArray  # int64 [layer, 4]: as in a Network, and then the layer's first row in `memory`
    relu: bool
    # float32 [row, feature]. A chunk of rows for the input, for each layer's values and for two slopes. Then a row of
    # zeros, a row of ones, and each layer's matrix as [input, output], with its bias below it.
    memory: NDArray


def new_mlp(network: Network) -> Mlp:
    layers = network.layers
    firsts = np.cumsum([(len(layers) + 3) * CHUNK + 2, *(layers[:, 1] + 1)])
    memory = aligned(firsts[-1], padded(int(layers[:, 1:].max()), WIDE))
    memory[firsts[0] - 1] = 1
    return Mlp(np.ascontiguousarray(np.c_[layers, firsts[:-1]]), network.relu, memory)


@part
def head_row(mlp: Mlp) -> int:
    """Where the last layer's values start. Those before it are a chunk earlier, and their slopes a chunk later."""
    return len(mlp.layers) * CHUNK


@part
def take_weights(mlp: Mlp, weights: NDArray) -> None:
    """Torch has each matrix as [output, input]. Whole squares are turned at once, and the rest number by number."""
    memory, base, width = mlp.memory, address(mlp.memory), mlp.memory.shape[1]
    for index in range(len(mlp.layers)):
        offset, inputs = mlp.layers[index, 0], mlp.layers[index, 1]
        outputs, first = mlp.layers[index, 2], mlp.layers[index, 3]
        whole_inputs, whole_outputs = inputs - inputs % WIDE, outputs - outputs % WIDE
        for j in range(0, whole_outputs, WIDE):
            for i in range(0, whole_inputs, WIDE):
                square = Matrix(address(weights) + 4 * (offset + j * inputs + i), inputs, 1)
                transpose_square(Matrix(base + 4 * ((first + i) * width + j), width, 1), square)
        for j in range(outputs):
            for i in range(whole_inputs if j < whole_outputs else 0, inputs):
                memory[np.uint64(first + i), np.uint64(j)] = weights[np.uint64(offset + j * inputs + i)]
            memory[first + inputs, j] = weights[offset + inputs * outputs + j]


@part
def forward(mlp: Mlp, samples: int) -> None:
    """From the first rows of the memory."""
    memory, base, width = mlp.memory, address(mlp.memory), mlp.memory.shape[1]
    for index in range(len(mlp.layers)):
        inputs, outputs, first = mlp.layers[index, 1], mlp.layers[index, 2], mlp.layers[index, 3]
        x, y = index * CHUNK, (index + 1) * CHUNK
        matrix, bias = Matrix(base + 4 * first * width, width, 1), Matrix(base + 4 * (first + inputs) * width, 0, 1)
        result, given = Matrix(base + 4 * y * width, width, 1), Matrix(base + 4 * x * width, width, 1)
        multiply(result, given, matrix, bias, samples, inputs, outputs)
        for sample in range(samples if index < len(mlp.layers) - 1 else 0):
            for j in range(0, outputs, WIDE):
                values = load_wide(memory, y + sample, j)
                values = relu(values) if mlp.relu else tanh(values)
                store(memory, y + sample, j, values)


@part
def backward(mlp: Mlp, weights: NDArray, gradient: NDArray, samples: int) -> None:
    """Add to the network's part of `gradient`, from the loss's slope at its last layer."""
    memory, base, width = mlp.memory, address(mlp.memory), mlp.memory.shape[1]
    known, unknown = head_row(mlp) + CHUNK, head_row(mlp) + 2 * CHUNK  # the rows of two layers' slopes
    zeros, ones = (
        Matrix(base + 4 * (unknown + CHUNK) * width, 0, 1),
        Matrix(base + 4 * (unknown + CHUNK + 1) * width, 0, 0),
    )
    for index in range(len(mlp.layers) - 1, -1, -1):
        offset, inputs, outputs = mlp.layers[index, 0], mlp.layers[index, 1], mlp.layers[index, 2]
        slope, x = Matrix(base + 4 * known * width, width, 1), Matrix(base + 4 * index * CHUNK * width, width, 1)
        by_matrix = Matrix(address(gradient) + 4 * offset, inputs, 1)
        by_bias = Matrix(address(gradient) + 4 * (offset + inputs * outputs), 0, 1)
        multiply(by_matrix, Matrix(slope.address, 1, width), x, by_matrix, outputs, samples, inputs)
        multiply(by_bias, ones, slope, by_bias, np.int64(1), samples, outputs)
        if index > 0:
            matrix = Matrix(address(weights) + 4 * offset, inputs, 1)
            multiply(Matrix(base + 4 * unknown * width, width, 1), slope, matrix, zeros, samples, outputs, inputs)
            for sample in range(samples):
                for i in range(0, inputs, WIDE):
                    after, values = load_wide(memory, unknown + sample, i), load_wide(memory, index * CHUNK + sample, i)
                    before = _by_relu(after, values) if mlp.relu else _by_tanh(after, values)
                    store(memory, unknown + sample, i, before)
            known, unknown = unknown, known


_by_relu = vectorised(lambda slope, value: where(value > 0, slope, 0))
_by_tanh = vectorised(lambda slope, value: slope * (1 - value * value))
