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
    "MlpPolicy",
    "MlpLstmPolicy",
    "CnnPolicy",
    "CnnLstmPolicy",
    "MultiInputPolicy",
    "MultiInputLstmPolicy",
}
_MAY_BE_EXPRESSIONS = ("policy_kwargs", "normalize", "env_kwargs", "replay_buffer_kwargs")
_REFUSED = {
    "vec_env_wrapper": "tuner seeds each environment by itself; write this as an env_wrapper",
    "monitor_kwargs": "use evaluation.metric to score a key of info",
}


class Entry(NamedTuple):
    """One environment's entry in a Zoo file, in the terms of a study file."""

    env: EnvSpec
    timesteps: int
    params: Params
    notes: list[str]  # for the user, of what was chosen or left out


def read_entry(path: Path, algorithm: Algorithm, env_id: str) -> Entry:
    """Read the entry for an environment from a Zoo file."""
    if path.suffix == ".py":
        raise InputError(f"{path} is a Python config, which would have to be run; give a YAML file")
    document = Document.open(path)
    try:
        name, notes = _find_entry(document.content, env_id)
        written = validate(dict[str, Any], document.content[name], (name,))
        entry = _convert(written, algorithm, env_id, (name,))
    except BadKey as error:
        raise document.locate(error) from None
    return entry._replace(notes=notes + entry.notes)


def _find_entry(content: Any, env_id: str) -> tuple[str, list[str]]:
    """Return the name of the entry to use, with a note if it is not the environment's own.

    As in the Zoo, the exact id comes first. But another version of the environment comes before the fallbacks.
    """
    if not isinstance(content, dict):
        raise BadKey((), "expected environment ids, each with its hyperparameters")
    wanted = env_id.rpartition(":")[2]
    if wanted in content:
        return wanted, []
    versions = [name for name in content if _without_version(name) == _without_version(wanted)]
    is_atari = wanted.startswith("ALE/") or "NoFrameskip" in wanted
    fallbacks = ["atari", "default"] if is_atari else ["default"]
    for name in (*reversed(versions), *fallbacks):
        if name in content:
            return name, [f"The file has no entry for {wanted}, so this is its '{name}' entry."]
    raise BadKey((), f"no entry for {wanted}, and no default. {suggest(wanted, content)}")


def _without_version(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)


def _convert(written: Params, algorithm: Algorithm, env_id: str, key: Key) -> Entry:
    """Split an entry into the timesteps, the environment, and the params that are left."""
    params = _read_values(written, key)
    if "n_timesteps" not in params:
        raise BadKey((*key, "n_timesteps"), "this key is required")
    timesteps = validate(Timesteps, params.pop("n_timesteps"), (*key, "n_timesteps"))
    env = _pop_env(params, env_id, key)
    notes = _drop_inapplicable(params, algorithm)
    return Entry(env, timesteps, clean(params, algorithm, key), notes)


def _read_values(written: Params, key: Key) -> Params:
    """Return an entry's values with its expressions read, and without its nulls."""
    values = {}
    for name, value in written.items():
        if value is None:
            continue
        if name in _REFUSED:
            raise BadKey((*key, name), f"this cannot be converted: {_REFUSED[name]}")
        if name in _MAY_BE_EXPRESSIONS and isinstance(value, str):
            try:
                value = read_expression(value)
            except InputError as error:
                raise BadKey((*key, name), str(error)) from None
        values[name] = value
    return values


def _pop_env(params: Params, env_id: str, key: Key) -> EnvSpec:
    """Take the keys that describe the environment out of `params`, and return that environment."""
    given = {
        "id": env_id,
        "kwargs": params.pop("env_kwargs", {}),
        "wrappers": params.pop("env_wrapper", []),
    }
    env = validate(EnvSpec, given, key)
    if not env.wrappers:
        return env
    # The Zoo puts its Monitor inside the wrappers, so its scores leave out what they do to the reward.
    return env.model_copy(update={"wrappers": [{_MONITOR: {}}, *env.wrappers]})


def _drop_inapplicable(params: Params, algorithm: Algorithm) -> list[str]:
    """Remove from `params` what does not apply to the algorithm here, and return notes that say so."""
    notes = []
    policy = params.get("policy", "")
    if policy in _STOCK_POLICIES and policy not in _policies_of(algorithm):
        del params["policy"]
        notes.append(f"{algorithm.title} has no {policy}, so the file leaves the policy to its default.")
    if algorithm.plays_candidates:
        processes = params.pop("n_envs", 1)
        if processes != 1:
            notes.append(f"For {algorithm.title} the Zoo's n_envs is a number of processes, which --workers sets here.")
    return notes


def _policies_of(algorithm: Algorithm) -> set[str]:
    """The names of the stock policies that an algorithm has."""
    usual_names = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")
    policies = {algorithm.policies.get(name, name) for name in usual_names}
    if algorithm.plays_candidates:
        policies.add("LinearPolicy")
    return policies


def read_expression(text: str) -> Any:
    """Read a Python expression without running it.

    It may hold literals, nested dict(...) calls, and dotted names such as nn.ReLU, which stay text.
    """
    if len(text) > MAX_EXPRESSION:
        raise InputError(f"the expression is above the limit of {MAX_EXPRESSION:,} characters")
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, UnicodeError) as error:
        raise InputError(f"this is no Python expression that can be read: {error}") from None


def _value(node: ast.expr) -> Any:
    """The plain value that a node of Python's syntax stands for."""
    match node:
        case ast.Constant(None | bool() | int() | str() as value):
            return value
        case ast.Constant(float() as value) if math.isfinite(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            return -_value(node.operand)
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values) if all(_is_text(key) for key in keys):
            pairs = zip(keys, values, strict=True)
            return {_value(key): _value(value) for key, value in pairs if key}
        case ast.Call(ast.Name("dict"), [], keywords) if all(keyword.arg for keyword in keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords}
        case ast.Name("RMSpropTFLike" | "HerReplayBuffer" as known):  # the Zoo imports these for its files
            return known
        case ast.Attribute():
            name = ast.unparse(node)
            if re.fullmatch(r"\w+(\.[A-Za-z]\w*)+", name):
                return re.sub(r"^th\.", "torch.", name)
    raise InputError(f"cannot read {ast.unparse(node):.60} without running it; write a plain value")


def _is_text(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
