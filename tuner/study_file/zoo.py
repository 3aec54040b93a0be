"""Reading RL Zoo's hyperparameter files. Their Python expressions are read as syntax, and never run."""

import ast
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from tuner.algorithms import Algorithm
from tuner.errors import BadKey, InputError, Key, suggest
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import Timesteps
from tuner.study_file.params import clean
from tuner.study_file.yaml_text import Document
from tuner.tools.values import Params, validate

MAX_EXPRESSION = 5_000  # characters
_MONITOR = "stable_baselines3.common.monitor.Monitor"
_STOCK_POLICIES = {
    "LinearPolicy",
    *(f"{kind}{lstm}Policy" for kind in ("Mlp", "Cnn", "MultiInput") for lstm in ("", "Lstm")),
}
_REFUSED = {
    "vec_env_wrapper": "tuner seeds each environment by itself; write this as an env_wrapper",
    "monitor_kwargs": "use evaluation.metric to score a key of info",
}


class Entry(NamedTuple):
    env: EnvSpec
    timesteps: int
    params: Params
    notes: list[str]


def read_entry(path: Path, algorithm: Algorithm, env_id: str) -> Entry:
    if path.suffix == ".py":
        raise InputError(f"{path} is a Python config, which would have to be run; give a YAML file")
    document = Document.open(path)
    try:
        name, notes = _find(document.content, env_id)
        entry = _convert(validate(dict[str, Any], document.content[name], (name,)), algorithm, env_id, (name,))
    except BadKey as error:
        raise document.locate(error) from None
    return entry._replace(notes=notes + entry.notes)


def _find(content: Any, env_id: str) -> tuple[str, list[str]]:
    """The exact id as the Zoo has it, but another version of that environment before the fallbacks."""
    if not isinstance(content, dict):
        raise BadKey((), "expected environment ids, each with its hyperparameters")
    wanted = env_id.rpartition(":")[2]
    if wanted in content:
        return wanted, []
    versions = [name for name in content if re.sub(r"-v\d+$", "", name) == re.sub(r"-v\d+$", "", wanted)]
    is_atari = wanted.startswith("ALE/") or "NoFrameskip" in wanted
    fallbacks = ["atari", "default"] if is_atari else ["default"]
    for name in (*reversed(versions), *fallbacks):
        if name in content:
            return name, [f"The file has no entry for {wanted}, so this is its '{name}' entry."]
    raise BadKey((), f"no entry for {wanted}, and no default. {suggest(wanted, content)}")


def _convert(entry: Params, algorithm: Algorithm, env_id: str, key: Key) -> Entry:
    entry, notes = {name: value for name, value in entry.items() if value is not None}, []
    for name in entry:
        if name in _REFUSED:
            raise BadKey((*key, name), f"this cannot be converted: {_REFUSED[name]}")
        if name in ("policy_kwargs", "normalize", "env_kwargs", "replay_buffer_kwargs") and isinstance(
            entry[name], str
        ):
            try:
                entry[name] = read_expression(entry[name])
            except InputError as error:
                raise BadKey((*key, name), str(error)) from None
    if "n_timesteps" not in entry:
        raise BadKey((*key, "n_timesteps"), "this key is required")
    timesteps = validate(Timesteps, entry.pop("n_timesteps"), (*key, "n_timesteps"))
    given = {"id": env_id, "kwargs": entry.pop("env_kwargs", {}), "wrappers": entry.pop("env_wrapper", [])}
    env = validate(EnvSpec, given, key)
    if env.wrappers:  # the Zoo puts its Monitor inside them, so its scores leave out what they do to the reward
        env = env.model_copy(update={"wrappers": [{_MONITOR: {}}, *env.wrappers]})
    policy = entry.get("policy", "")
    if policy in _STOCK_POLICIES and policy not in _policies_of(algorithm):
        notes.append(f"{algorithm.title} has no {entry.pop('policy')}, so the file leaves the policy to its default.")
    if algorithm.plays_candidates and entry.pop("n_envs", 1) != 1:
        notes.append(f"For {algorithm.title} the Zoo's n_envs is a number of processes, which --workers sets here.")
    return Entry(env, timesteps, clean(entry, algorithm, key), notes)


def _policies_of(algorithm: Algorithm) -> set[str]:
    own = {algorithm.policies.get(name, name) for name in ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")}
    return own | {"LinearPolicy"} if algorithm.plays_candidates else own


def read_expression(text: str) -> Any:
    """Literals, nested dict(...) calls, and dotted names such as nn.ReLU, which stay text."""
    if len(text) > MAX_EXPRESSION:
        raise InputError(f"the expression is above the limit of {MAX_EXPRESSION:,} characters")
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, UnicodeError) as error:
        raise InputError(f"this is no Python expression that can be read: {error}") from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(None | bool() | int() | str() as value):
            return value
        case ast.Constant(float() as value) if math.isfinite(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            return -_value(node.operand)
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values) if all(isinstance(getattr(key, "value", None), str) for key in keys):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.Call(ast.Name("dict"), [], keywords) if all(each.arg for each in keywords):
            return {each.arg: _value(each.value) for each in keywords}
        case ast.Name("RMSpropTFLike" | "HerReplayBuffer" as known):  # the Zoo imports these for its files
            return known
        case ast.Attribute() if re.fullmatch(r"\w+(\.[A-Za-z]\w*)+", name := ast.unparse(node)):
            return re.sub(r"^th\.", "torch.", name)
    raise InputError(f"cannot read {ast.unparse(node):.60} without running it; write a plain value")
