"""The shape of a policy's MLP, and how its last layer becomes an action."""

from typing import NamedTuple

from numpy.typing import NDArray

CLIP, SQUASH, ARGMAX, THRESHOLD = range(4)  # for a Box, for a Box through tanh, for choices, and for MultiBinary


class Network(NamedTuple):
    """An MLP's place in a flat vector that is in torch's order: each layer's matrix, then its bias."""

    layers: NDArray  # int64 [layer, 3]: offset, inputs, outputs
    bias: bool
    relu: bool  # or else tanh
    output: int
    bounds: NDArray  # float32 [2, action]: low and high. For a choice, its first logit and the one after its last
