"""A network is the shape of a policy's MLP, with the rule that makes its last layer an action."""

from typing import NamedTuple

from numpy.typing import NDArray

# The values of `Network.output`.
CLIP = 0  # for a Box
SQUASH = 1  # for a Box, through tanh
ARGMAX = 2  # for choices: Discrete and MultiDiscrete
THRESHOLD = 3  # for MultiBinary

OFFSET, INPUTS, OUTPUTS = range(3)  # the columns of `Network.layers`
LOW, HIGH = range(2)  # the rows of `Network.bounds`


class Network(NamedTuple):
    """A network says where an MLP's layers lie in a flat vector of weights.

    The vector is in torch's order: each layer's matrix, then its bias.
    """

    layers: NDArray  # int64 [layer, column]
    bias: bool
    relu: bool  # or else tanh
    output: int
    # float32 [row, action]. The bounds of a choice are its first logit and the one after its last.
    bounds: NDArray
