"""This module runs one MLP on a chunk of samples, forwards and backwards.

A "slope" is the derivative of the loss by some values.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.engine.kernels import functions, part
from tuner.engine.kernels.native import address
from tuner.engine.kernels.network import INPUTS, OFFSET, OUTPUTS, Network
from tuner.engine.kernels.population import relu, tanh
from tuner.engine.kernels.product import BYTES, Matrix, multiply, transpose
from tuner.engine.kernels.vectors import WIDE, aligned, load_wide, padded, store, vectorised, where

CHUNK = 64  # samples, so that a layer's values stay in the first-level cache
_MATRIX_ROW, _DERIVATIVES_ROW = 3, 4  # the columns of `Mlp.layers` that follow those of a Network
# With this few inputs or outputs, most of each vector of a layer's product would go unused. The
# transposed product is then quicker, and it sums in the same order.
_FEW = WIDE // 4

# The values of `Mlp.activation`. The derivatives of the first two follow from their values. Those of
# the others are kept by the forward pass.
TANH, RELU, LEAKY_RELU, ELU, SILU, GELU = range(6)
leaky_relu = vectorised(functions.leaky_relu)
elu = vectorised(functions.elu)
silu = vectorised(functions.silu)
gelu = vectorised(functions.gelu)

# The slope before an activation, from the slope and the value after it.
_before_relu = vectorised(lambda slope, value: where(value > 0, slope, 0))
_before_tanh = vectorised(lambda slope, value: slope * (1 - value * value))
_times = vectorised(lambda slope, derivative: slope * derivative)


class Mlp(NamedTuple):
    """An Mlp is a network's layers, with the memory in which it computes.

    The rows of the memory are, in order:

    - a chunk for the input, and a chunk for each layer's values;
    - two chunks for slopes;
    - a row of zeros, and a row of ones;
    - each layer's matrix as [input, output], with its bias below it;
    - a chunk for each hidden layer's derivatives, if the activation keeps them.
    """

    layers: NDArray  # int64 [layer, column]: as in a Network, and then two rows of `memory`
    activation: int
    memory: NDArray  # float32 [row, feature]


def new_mlp(network: Network, activation: int) -> Mlp:
    """Lay out the memory for a network. `take_weights` puts its weights there."""
    layers = network.layers
    chunks = 1 + len(layers) + 2
    ones_row = chunks * CHUNK + 1
    heights = layers[:, INPUTS] + 1  # of each matrix with its bias
    edges = np.cumsum([ones_row + 1, *heights])
    widest = int(layers[:, [INPUTS, OUTPUTS]].max())
    derivatives_rows = edges[-1] + CHUNK * np.arange(len(layers))
    rows = derivatives_rows[-1] if activation > RELU else edges[-1]
    memory = aligned(rows, padded(widest, WIDE))
    memory[ones_row] = 1
    with_rows = np.ascontiguousarray(np.c_[layers, edges[:-1], derivatives_rows])
    return Mlp(with_rows, activation, memory)


@part
def head_row(mlp: Mlp) -> int:
    """Give the row at which the last layer's values start.

    The values of the layer before it are a chunk earlier, and the last layer's slopes a chunk later.
    """
    return len(mlp.layers) * CHUNK


@part
def take_weights(mlp: Mlp, weights: NDArray) -> None:
    """Copy the weights into the memory. Torch has each matrix as [output, input], so it is turned."""
    memory = mlp.memory
    base = address(memory)
    width = memory.shape[1]
    for layer in range(len(mlp.layers)):
        offset = mlp.layers[layer, OFFSET]
        inputs = mlp.layers[layer, INPUTS]
        outputs = mlp.layers[layer, OUTPUTS]
        matrix_row = mlp.layers[layer, _MATRIX_ROW]
        matrix = Matrix(base + BYTES * matrix_row * width, width, 1)
        transpose(matrix, Matrix(address(weights) + BYTES * offset, inputs, 1), outputs, inputs)
        for j in range(outputs):
            memory[matrix_row + inputs, j] = weights[offset + inputs * outputs + j]


@part
def forward(mlp: Mlp, samples: int) -> None:
    """Compute every layer's values, from the inputs in the first rows of the memory."""
    memory = mlp.memory
    base = address(memory)
    width = memory.shape[1]
    for layer in range(len(mlp.layers)):
        inputs = mlp.layers[layer, INPUTS]
        outputs = mlp.layers[layer, OUTPUTS]
        matrix_row = mlp.layers[layer, _MATRIX_ROW]
        input_row = layer * CHUNK
        output_row = (layer + 1) * CHUNK

        matrix = Matrix(base + BYTES * matrix_row * width, width, 1)
        bias = Matrix(base + BYTES * (matrix_row + inputs) * width, 0, 1)
        layer_output = Matrix(base + BYTES * output_row * width, width, 1)
        layer_input = Matrix(base + BYTES * input_row * width, width, 1)
        if outputs <= _FEW and samples == CHUNK:
            # The chunks of slopes are free until the backward pass.
            turned_input = Matrix(base + BYTES * (head_row(mlp) + CHUNK) * width, CHUNK, 1)
            turned_output = Matrix(base + BYTES * (head_row(mlp) + 2 * CHUNK) * width, CHUNK, 1)
            transpose(turned_input, layer_input, samples, inputs)
            transpose(turned_output, bias, samples, outputs)
            turned_matrix = Matrix(matrix.address, 1, width)
            multiply(turned_output, turned_matrix, turned_input, turned_output, outputs, inputs, samples)
            transpose(layer_output, turned_output, outputs, samples)
        else:
            multiply(layer_output, layer_input, matrix, bias, samples, inputs, outputs)

        is_hidden = layer < len(mlp.layers) - 1
        if is_hidden:
            derivatives_row = mlp.layers[layer, _DERIVATIVES_ROW]
            _activate(mlp.activation, memory, output_row, derivatives_row, samples, outputs)


@part
def _activate(activation: int, memory: NDArray, row: int, derivatives_row: int, samples: int, outputs: int) -> None:
    """Apply an activation to the chunk that starts at `row`."""
    if activation <= RELU:  # a loop of their own keeps tanh's constants in registers
        for sample in range(samples):
            for j in range(0, outputs, WIDE):
                values = load_wide(memory, row + sample, j)
                values = relu(values) if activation == RELU else tanh(values)
                store(memory, row + sample, j, values)
        return
    for sample in range(samples):
        for j in range(0, outputs, WIDE):
            values = load_wide(memory, row + sample, j)
            if activation == LEAKY_RELU:
                values, derivatives = leaky_relu(values)
            elif activation == ELU:
                values, derivatives = elu(values)
            elif activation == SILU:
                values, derivatives = silu(values)
            else:
                values, derivatives = gelu(values)
            store(memory, row + sample, j, values)
            store(memory, derivatives_row + sample, j, derivatives)


@part
def backward(mlp: Mlp, weights: NDArray, gradient: NDArray, samples: int) -> None:
    """Add to the network's part of `gradient`, from the loss's slope at its last layer."""
    memory = mlp.memory
    base = address(memory)
    width = memory.shape[1]
    # The two chunks of slopes take turns: one is at a layer's output, and the other at its input.
    output_slope_row = head_row(mlp) + CHUNK
    input_slope_row = head_row(mlp) + 2 * CHUNK
    zeros_row = input_slope_row + CHUNK
    zeros = Matrix(base + BYTES * zeros_row * width, 0, 1)
    ones = Matrix(base + BYTES * (zeros_row + 1) * width, 0, 0)
    for layer in range(len(mlp.layers) - 1, -1, -1):
        offset = mlp.layers[layer, OFFSET]
        inputs = mlp.layers[layer, INPUTS]
        outputs = mlp.layers[layer, OUTPUTS]
        input_row = layer * CHUNK

        output_slope = Matrix(base + BYTES * output_slope_row * width, width, 1)
        input_slope = Matrix(base + BYTES * input_slope_row * width, width, 1)
        layer_input = Matrix(base + BYTES * input_row * width, width, 1)
        by_matrix = Matrix(address(gradient) + BYTES * offset, inputs, 1)
        by_bias = Matrix(address(gradient) + BYTES * (offset + inputs * outputs), 0, 1)
        if inputs <= _FEW:
            turned = input_slope  # which is free until it is computed below
            transpose(turned, by_matrix, outputs, inputs)
            multiply(turned, Matrix(layer_input.address, 1, width), output_slope, turned, inputs, samples, outputs)
            transpose(by_matrix, turned, inputs, outputs)
        else:
            turned_slope = Matrix(output_slope.address, 1, width)
            multiply(by_matrix, turned_slope, layer_input, by_matrix, outputs, samples, inputs)
        multiply(by_bias, ones, output_slope, by_bias, np.int64(1), samples, outputs)

        if layer > 0:
            matrix = Matrix(address(weights) + BYTES * offset, inputs, 1)
            multiply(input_slope, output_slope, matrix, zeros, samples, outputs, inputs)
            kept_row = mlp.layers[layer - 1, _DERIVATIVES_ROW] if mlp.activation > RELU else input_row
            for sample in range(samples):
                for i in range(0, inputs, WIDE):
                    slope = load_wide(memory, input_slope_row + sample, i)
                    kept = load_wide(memory, kept_row + sample, i)
                    if mlp.activation == TANH:
                        slope = _before_tanh(slope, kept)
                    elif mlp.activation == RELU:
                        slope = _before_relu(slope, kept)
                    else:
                        slope = _times(slope, kept)
                    store(memory, input_slope_row + sample, i, slope)
            output_slope_row, input_slope_row = input_slope_row, output_slope_row
