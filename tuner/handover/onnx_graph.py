"""An agent's deterministic `predict` as one ONNX graph."""

import io
import warnings
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from gymnasium import Space, spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space

from tuner.envs.statistics import Statistics
from tuner.errors import InputError
from tuner.training.episodes import takes_masks
from tuner.training.preprocessing import WHOLE, parts_of
from tuner.training.raw_policy import RawPolicy, Stacked, stacking_axis

OPSET = 17
ACTION = "action"
MASKS = "action_masks"
NEXT = "next_"  # before the name of a state, it names the output that is the next step's input
_LSTM = ("lstm_hidden", "lstm_cell")
_TRACED_BATCH = 2  # a batch of 1 could be broadcast or squeezed away unseen

Arrays = dict[str, np.ndarray]  # by their names in the graph, each with a batch dimension first
Tensors = dict[str, torch.Tensor]


class Port(NamedTuple):
    """The type of an input or an output, and its shape without the batch dimension."""

    shape: tuple[int, ...]
    dtype: Any = np.float32


class Interface:
    """The inputs of an agent's graph, and how the values of `predict` map to them."""

    def __init__(self, agent: RawPolicy, raw_space: Space) -> None:
        self.is_dict = isinstance(raw_space, spaces.Dict)
        self.raw_spaces = _by_key(raw_space)
        self.is_recurrent = isinstance(agent.model.policy, RecurrentActorCriticPolicy)
        self.has_masks = takes_masks(type(agent.model).predict)
        self.states = self._state_ports(agent)
        others = self.states.copy()
        if self.has_masks:
            others[MASKS] = Port((_mask_size(agent.model.action_space),), np.bool_)

        taken = {ACTION, *others, *(NEXT + name for name in self.states)}
        self.input_of_key = {key: f"{WHOLE}.{key}" if key in taken else key for key in self.raw_spaces}
        self.inputs = {}
        for key, space in self.raw_spaces.items():
            self.inputs[self.input_of_key[key]] = Port(space.shape, space.dtype)
        self.inputs |= others

    def frames_of_key(self, key: str) -> str:
        """Names the state that holds the stacked frames of one key."""
        return f"frames.{key}" if self.is_dict else "frames"

    def observation_arrays(self, observation: Any) -> Arrays:
        """Names the parts of a batch of observations."""
        return {self.input_of_key[key]: part for key, part in parts_of(observation).items()}

    def state_arrays(self, state: Any) -> Arrays:
        """Names the parts of a state that `predict` gave for a batch. No state is that of one new episode."""
        if state is None:
            return {name: np.zeros((1, *port.shape), port.dtype) for name, port in self.states.items()}
        arrays = {}
        if isinstance(state, Stacked):
            for key, frames in parts_of(state.frames).items():
                arrays[self.frames_of_key(key)] = frames.astype(np.float32)
            state = state.of_model
        if self.is_recurrent:
            for name, memory in zip(_LSTM, state, strict=True):
                arrays[name] = memory.swapaxes(0, 1)
        return arrays

    def _state_ports(self, agent: RawPolicy) -> dict[str, Port]:
        ports = {}
        if agent.preprocessing.frames > 1:
            for key, model_space in _by_key(agent.model.observation_space).items():
                shape = list(self.raw_spaces[key].shape)
                shape[stacking_axis(tuple(shape), model_space)] *= agent.preprocessing.frames
                ports[self.frames_of_key(key)] = Port(tuple(shape))
        if self.is_recurrent:
            lstm = agent.model.policy.lstm_actor
            ports |= dict.fromkeys(_LSTM, Port((lstm.num_layers, lstm.hidden_size)))
        return ports


def build_graph(agent: RawPolicy, interface: Interface) -> onnx.ModelProto:
    """Traces an agent into a graph that has the interface's inputs."""
    agent.model.policy.set_training_mode(False)
    module = _Predict(agent, interface).eval()
    examples = [_example(port) for port in interface.inputs.values()]
    output_names = [ACTION, *(NEXT + name for name in interface.states)]
    traced_inputs = [f"traced_input_{index}" for index in range(len(examples))]
    traced_outputs = [f"traced_output_{index}" for index in range(len(output_names))]
    written = io.BytesIO()
    try:
        # The tracer warns of each check that torch's distributions make. The graph is compared with `predict` instead.
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            results = [tensor.numpy() for tensor in module(*examples)]
            torch.onnx.export(
                module,
                tuple(examples),
                written,
                input_names=traced_inputs,
                output_names=traced_outputs,
                dynamic_axes={name: {0: "batch"} for name in traced_inputs + traced_outputs},
                opset_version=OPSET,
                dynamo=False,  # the other exporter stops at branches on a tensor's values, which SB3's LSTM has
            )
    except Exception as error:  # a policy of the user's may raise anything
        raise InputError(f"torch cannot turn {type(agent.model.policy).__name__} into ONNX: {error}") from None

    outputs = {name: Port(result.shape[1:], result.dtype) for name, result in zip(output_names, results, strict=True)}
    model = onnx.load_from_string(written.getvalue())
    _declare(model.graph, dict(zip(traced_inputs, interface.inputs.items(), strict=True)), is_input=True)
    _declare(model.graph, dict(zip(traced_outputs, outputs.items(), strict=True)), is_input=False)
    onnx.checker.check_model(model)
    return model


def _declare(graph: onnx.GraphProto, ports: dict[str, tuple[str, Port]], is_input: bool) -> None:
    """Gives the traced inputs or outputs their public names and shapes.

    Torch would drop an input that the policy ignores, and it refuses or changes some names that a Dict's key can have.
    """
    declared = graph.input if is_input else graph.output
    del declared[:]
    for traced, (name, port) in ports.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
        declared.append(onnx.helper.make_tensor_value_info(name, element_type, ["batch", *map(int, port.shape)]))
        if is_input:
            graph.node.insert(0, onnx.helper.make_node("Identity", [name], [traced]))
        else:
            graph.node.append(onnx.helper.make_node("Identity", [traced], [name]))


class _Predict(torch.nn.Module):
    """The steps of `predict` that SB3 takes in NumPy, written in torch around the policy so that they are traced."""

    def __init__(self, agent: RawPolicy, interface: Interface) -> None:
        super().__init__()
        self.policy: Any = agent.model.policy
        self._preprocessing = agent.preprocessing
        self._interface = interface

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = dict(zip(self._interface.inputs, tensors, strict=True))
        next_states: Tensors = {}
        seen = {}
        for key, space in _by_key(self.policy.observation_space).items():
            part = self._normalized(key, inputs[self._interface.input_of_key[key]])
            if isinstance(space, spaces.Box):
                part = part.float()
            if self._preprocessing.frames > 1:
                name = self._interface.frames_of_key(key)
                part = self._stacked(key, part, inputs[name], space)
                next_states[name] = part
            if is_image_space(space) and tuple(part.shape[1:]) != space.shape:
                part = part.permute(0, 3, 1, 2)
            seen[key] = part

        action, memory = self._act(seen if self._interface.is_dict else seen[WHOLE], inputs)
        next_states |= memory
        return self._in_action_space(action), *(next_states[name] for name in self._interface.states)

    def _normalized(self, key: str, part: torch.Tensor) -> torch.Tensor:
        for normalizer in self._preprocessing.normalizers:
            if callable(normalizer):
                raise TypeError("its subclass of VecNormalize has a formula of its own, in NumPy")
            if key in normalizer:
                part = _normalize(part, normalizer[key])
        return part

    def _stacked(self, key: str, new: torch.Tensor, earlier: torch.Tensor, model_space: Space) -> torch.Tensor:
        frame_shape = self._interface.raw_spaces[key].shape
        axis = stacking_axis(frame_shape, model_space)
        width = frame_shape[axis]
        batch_axis = axis % earlier.dim()
        kept = earlier.narrow(batch_axis, width, width * (self._preprocessing.frames - 1))
        return torch.cat([kept, new], batch_axis)

    def _act(self, seen: Any, inputs: Tensors) -> tuple[torch.Tensor, Tensors]:
        """Gives the policy's own output, and the next memory of a recurrent one."""
        options: dict[str, Any] = {"deterministic": True}
        if self._interface.has_masks:
            options["action_masks"] = inputs[MASKS]
        if not self._interface.is_recurrent:
            return self.policy._predict(seen, **options), {}
        memory = tuple(inputs[name].transpose(0, 1) for name in _LSTM)
        no_starts = torch.zeros(_TRACED_BATCH)  # the caller begins an episode by passing zeros as the memory
        action, memory = self.policy._predict(seen, lstm_states=memory, episode_starts=no_starts, **options)
        return action, {name: each.transpose(0, 1) for name, each in zip(_LSTM, memory, strict=True)}

    def _in_action_space(self, action: torch.Tensor) -> torch.Tensor:
        space = self.policy.action_space
        action = action.reshape(-1, *space.shape)
        if not isinstance(space, spaces.Box):
            return action
        dtype = np.result_type(space.dtype, np.float32)
        low = torch.tensor(space.low.astype(dtype))
        high = torch.tensor(space.high.astype(dtype))
        action = action.to(low.dtype)
        if self.policy.squash_output:
            return low + 0.5 * (action + 1.0) * (high - low)
        return _clip(action, low, high)


def _normalize(part: torch.Tensor, statistics: Statistics) -> torch.Tensor:
    """Normalises a tensor as `Statistics.normalize` does, in float32 unless the observation itself has more digits.

    Not every runtime has float64. Rounding a large mean to float32 can lose a good part of a standard deviation, so
    what the rounding lost is subtracted in a step of its own.
    """
    dtype = torch.float64 if part.dtype in (torch.float64, torch.int64, torch.int32) else torch.float32
    mean = np.array(statistics.mean)
    rounded_mean = mean if dtype == torch.float64 else mean.astype(np.float32)
    deviation = np.sqrt(np.array(statistics.var) + statistics.epsilon)
    centred = part.to(dtype) - torch.tensor(rounded_mean, dtype=dtype)
    centred = centred - torch.tensor(mean - rounded_mean, dtype=dtype)
    normalized = (centred / torch.tensor(deviation, dtype=dtype)).float()
    if statistics.clip is None:
        return normalized
    low, high = (torch.tensor(limit, dtype=torch.float32) for limit in statistics.clip)
    return _clip(normalized, low, high)


def _clip(values: torch.Tensor, low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
    """Clips each element to limits of its own, which ONNX's Clip cannot."""
    return torch.minimum(torch.maximum(values, low), high)


def _by_key(space: Space) -> dict[str, Any]:
    return parts_of(space.spaces if isinstance(space, spaces.Dict) else space)


def _mask_size(action_space: Any) -> int:
    """Counts the entries of MaskablePPO's mask: one for each choice of each part of an action."""
    if isinstance(action_space, spaces.Discrete):
        return int(action_space.n)
    if isinstance(action_space, spaces.MultiDiscrete):
        return int(action_space.nvec.sum())
    return 2 * int(action_space.n)


def _example(port: Port) -> torch.Tensor:
    """Makes an input to trace with. Zero is a value of every discrete space."""
    return torch.from_numpy(np.zeros((_TRACED_BATCH, *port.shape), port.dtype))
