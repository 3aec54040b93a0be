"""`tuner export --format onnx`: the chosen agent as a graph that has been checked."""

from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from tuner.agent import Agent, agent_of, choose_run
from tuner.analysis import Analysis
from tuner.envs.chain import Chain, is_kind, is_stock_wrapper
from tuner.envs.one_slot import OneSlot, vector_of
from tuner.errors import InputError
from tuner.tools.files import write_whole
from tuner.tools.text import counted, joined
from tuner.training.episodes import statistics_of

# Wrappers that change neither observations nor actions.
_HARMLESS = ("RewardWrapper", "NormalizeReward", "Monitor", "RecordEpisodeStatistics")


def export_agent(analysis: Analysis, arm: str | None, path: Path) -> tuple[str, list[str]]:
    """Writes the agent's graph if it agrees with `predict`. Gives the user's message and warnings."""
    missing = [name for name in ("onnx", "onnxruntime") if not find_spec(name)]
    if missing:
        raise InputError(f"this export needs {joined(missing)}. In tuner's checkout, run: pip install '.[onnx]'")
    from tuner.handover.onnx_check import check_graph
    from tuner.handover.onnx_graph import Interface, build_graph

    path = path.absolute()  # the environment may change the current folder
    _require_new(path)
    trial, run = choose_run(analysis, arm, None)
    agent = agent_of(analysis, trial, run)
    made = agent.make_env()
    env = OneSlot(made) if isinstance(made, VecEnv) else made
    with closing(env):
        warnings = _left_outside(agent, env)
        if not analysis.study.evaluation.deterministic:
            warnings.append("The study scored sampled actions. The graph's are deterministic, and may score otherwise.")
        interface = Interface(agent, env.observation_space)
        graph = build_graph(agent, interface)
        graph.doc_string = " ".join(warnings)  # they matter to whoever gets only the file
        content = graph.SerializeToString()
        checked = check_graph(content, agent, interface, env)
    _require_new(path)
    write_whole(path, content)

    ties = f", but for {counted(checked.near_ties, 'near-tie')} between two actions" if checked.near_ties else ""
    lines = [
        f"Wrote {path}: the agent of {trial.arm} with the seed {run.seed}, in {len(content) / 1000:,.1f} kB.",
        f"Inputs:  {', '.join(_described(port) for port in graph.graph.input)}",
        f"Outputs: {', '.join(_described(port) for port in graph.graph.output)}",
        f"It agrees with predict on {counted(checked.steps, 'step')} of real episodes{ties}.",
        f"One action takes {checked.seconds * 1000:.2g} ms in onnxruntime, on one thread.",
    ]
    return "\n".join(lines), warnings


def _require_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists; remove it, or choose another --to")


def _described(port: Any) -> str:
    """Writes an input or an output with its type and shape, such as `action int64[batch]`."""
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = port.type.tensor_type
    sizes = [str(size.dim_param or size.dim_value) for size in tensor.shape.dim]
    return f"{port.name} {tensor_dtype_to_np_dtype(tensor.elem_type)}[{', '.join(sizes)}]"


def _left_outside(agent: Agent, env: gym.Env) -> list[str]:
    """Lists what lies between the bare environment and the agent, and cannot be in the graph."""
    warnings = []
    slots = vector_of(env)
    wrappers = [type(layer).__name__ for layer in reversed(Chain(env).wrappers) if _may_matter(layer)]
    if slots:
        warnings.append("The graph acts on what your VecEnv gives. Its wrappers and those of its slots stay outside.")
    elif wrappers:
        warnings.append(
            f"The graph does not hold {joined(wrappers)}. "
            "Whatever that does to observations or actions, your program must do too."
        )
    statistics = statistics_of(agent.model)
    if statistics and not statistics.is_last:
        warnings.append(
            "NormalizeObservation lies inside other wrappers, so the graph's input is not raw. "
            "Apply it first, with the `observation_statistics` of the agent's model."
        )
    if slots and slots.normalizer and slots.normalizer.norm_obs:
        warnings.append(
            "Your VecNormalize lies inside other wrappers, so the graph's input is not raw. "
            "Apply it first, from the vecnormalize.pkl beside the agent's model."
        )
    return warnings


def _may_matter(layer: Any) -> bool:
    """Whether a wrapper may change observations or actions."""
    if type(layer).__module__.startswith("tuner."):
        return is_kind(layer, "StartAtZero")
    return not (is_stock_wrapper(layer) or is_kind(layer, *_HARMLESS))
