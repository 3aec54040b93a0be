"""This module keeps the kernels' optimizer and torch's in step."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from tuner.engine.kernels.optimizer import MEAN, SQUARE, Optimizer


def as_tensors(row: NDArray, parameters: list[Any]) -> list[Any]:
    """Give a tensor in the shape of each parameter, which shares its memory with a row of the table."""
    tensors = []
    start = 0
    for parameter in parameters:
        end = start + parameter.numel()
        tensors.append(torch.from_numpy(row[start:end]).view_as(parameter))
        start = end
    return tensors


class SharedState:
    """A shared state is an optimizer's table, seen as the tensors that torch keeps for each parameter."""

    def __init__(self, table: NDArray, parameters: list[Any]) -> None:
        self._table = table
        self._parameters = parameters
        self._tensors = {row: as_tensors(table[row], parameters) for row in (MEAN, SQUARE)}
        self._steps = np.zeros(len(parameters), np.float32)
        self._step_tensors = [torch.from_numpy(self._steps[index, ...]) for index in range(len(parameters))]

    def take(self, theirs: Any) -> Optimizer:
        """Give the kernels' form of one of torch's optimisers, with the state that it has now."""
        is_tf_like = isinstance(theirs, RMSpropTFLike)
        steps = 0
        for index, parameter in enumerate(self._parameters):
            state = theirs.state.get(parameter)
            for name, row in _rows_by_name(theirs).items():
                tensor = self._tensors[row][index]
                if not state:
                    tensor.fill_(1 if is_tf_like else 0)
                elif state[name] is not tensor:
                    tensor.copy_(state[name])
            steps = state["step"] if state else 0

        group = theirs.param_groups[0]
        is_adam = "betas" in group
        beta1, beta2 = group["betas"] if is_adam else (0, group["alpha"])
        is_decoupled = isinstance(theirs, torch.optim.AdamW) or group.get("decoupled_weight_decay")
        epsilon = float(group["eps"])
        decay = float(group["weight_decay"])
        return Optimizer(
            table=self._table,
            steps=np.array([int(steps)], np.int64),
            beta1=float(beta1),
            beta2=float(beta2),
            corrects_bias=is_adam,
            epsilon=0.0 if is_tf_like else epsilon,
            inner_epsilon=epsilon if is_tf_like else 0.0,
            weight_decay=0.0 if is_decoupled else decay,
            decoupled_decay=decay if is_decoupled else 0.0,
        )

    def give(self, ours: Optimizer, theirs: Any) -> None:
        """Give one of torch's optimisers the state that its own steps would have left."""
        steps = int(ours.steps[0])
        self._steps[:] = steps
        rows = _rows_by_name(theirs)
        for index, parameter in enumerate(self._parameters):
            state = {"step": steps if isinstance(theirs, RMSpropTFLike) else self._step_tensors[index]}
            for name, row in rows.items():
                state[name] = self._tensors[row][index]
            theirs.state[parameter] = state


def _rows_by_name(theirs: Any) -> dict[str, int]:
    if "betas" in theirs.defaults:
        return {"exp_avg": MEAN, "exp_avg_sq": SQUARE}
    return {"square_avg": SQUARE}
