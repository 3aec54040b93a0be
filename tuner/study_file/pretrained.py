"""Reading the model that `params.pretrained` names, and the hyperparameters that it was trained with.

SB3 saves a readable form of each value beside its pickle. Only that is used here, so torch is not imported.
"""

import ast
import base64
import hashlib
import io
import json
import pickle
import re
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from tuner.algorithms import Algorithm
from tuner.algorithms.parameters import EXTRAS, NOISE
from tuner.errors import BadKey, InputError
from tuner.study_file.params import clean
from tuner.tools.files import MODEL, NORMALIZER, ModelFiles
from tuner.tools.values import Params

MOST_BYTES = 2**31
_NOT_INHERITED = {"policy", "seeding", "device", "verbose", "stats_window_size", "action_noise", *EXTRAS}
_NORMALIZER_ARGUMENTS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "epsilon", "norm_obs_keys")
_NOISES = {"NormalActionNoise": "normal", "OrnsteinUhlenbeckActionNoise": "ornstein-uhlenbeck"}
_UNREADABLE = object()
_CHOSEN_BY_SB3 = object()  # such as the class of the usual buffer


def find_model(written: str, folders: list[str]) -> Path | None:
    """Look for a model as for a module. As in SB3, its ending may be left out, and its folder will do too."""
    for folder in folders:
        path = Path(folder, Path(written).expanduser())
        for candidate in (path, path / MODEL, Path(f"{path}.zip")):
            if candidate.is_file():
                return candidate
    return None


def normalizer_of(model: Path) -> Path:
    """Where a model's normaliser would be: beside it, unless it is where RL Zoo keeps it."""
    in_zoo = model.with_suffix("") / NORMALIZER
    return in_zoo if in_zoo.is_file() else model.with_name(NORMALIZER)


def read_pretrained(path: Path) -> ModelFiles:
    """Read a model, with its normaliser if it has one."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of 2 GB")
    paths = {MODEL: path, NORMALIZER: normalizer_of(path)}
    files = {name: own.read_bytes() for name, own in paths.items() if own.is_file()}
    if NORMALIZER not in files:
        _refuse_other_names(path, saved_data(files))
    return files


def _refuse_other_names(model: Path, data: dict[str, Any]) -> None:
    """An off-policy model that plain SB3 saved does not show whether it needs a normaliser, but its folder may."""
    if "buffer_size" not in data or "observation_preprocessing" in data:
        return
    for other in sorted(model.parent.glob("*.pkl")):
        if re.search("vec_?norm", other.name, re.IGNORECASE):
            raise InputError(
                f"{other.name} beside it may be its normaliser. If so, copy that to {NORMALIZER}. "
                "If not, give the model a folder of its own"
            )


def hash_of(files: ModelFiles) -> str:
    return hashlib.sha256(b"".join(files[name] for name in sorted(files))).hexdigest()[:16]


def saved_data(files: ModelFiles) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(io.BytesIO(files[MODEL])) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise InputError("this is no model that Stable-Baselines3 has saved") from None


def stored_params(files: ModelFiles, algorithm: Algorithm, given: Collection[str], trains: bool) -> Params:
    """The model's own values of an algorithm's parameters. One that cannot be read must be among the `given`."""
    data = saved_data(files)
    params = {} if {"action_noise", *NOISE} & set(given) else _noise(data.get("action_noise"), trains)
    for name in algorithm.parameters.keys() & data.keys() - _NOT_INHERITED:
        value = _plain(name, data[name])
        if value is _CHOSEN_BY_SB3:
            continue
        if value is not _UNREADABLE:
            with suppress(BadKey):  # SB3 keeps some arguments in another form than it takes them
                params |= clean({name: value}, algorithm, ())
        is_needed = name == "policy_kwargs" or (trains and (value is _UNREADABLE or name in algorithm.defaults()))
        if is_needed and name not in params and name not in given:
            raise InputError(f"its {name} cannot be read, as it is code. Give params.{name} too")
    if frames := data.get("observation_preprocessing", {}).get("frames"):  # as a study saves it
        params["frame_stack"] = frames if frames > 1 else None
    return dict(sorted(params.items())) | {"normalize": _normalizer_arguments(files, data)}


def _noise(saved: Any, trains: bool) -> Params:
    """RL Zoo's two keys for a saved action noise, which must be one that they can express."""
    if not (saved and trains):
        return {}
    noise = _unpickled(saved)
    noise = getattr(noise, "state", {}).get("_base_noise", noise)  # with several environments
    kind = _NOISES.get(type(noise).__name__)
    text = saved.get("_base_noise") or f"mu={saved.get('_mu')}, sigma={saved.get('_sigma')}"
    arrays = {name: set(map(float, values.split())) for name, values in re.findall(r"(mu|sigma)=\[([^][]*)\]", text)}
    is_usual = kind and (noise.state.get("_theta", 0.15), noise.state.get("_dt", 0.01)) == (0.15, 0.01)
    if not (is_usual and arrays.get("mu") == {0} and len(arrays.get("sigma", ())) == 1):
        raise InputError("its action_noise cannot be read. Give params.noise_std too, which may be null")
    return {"noise_type": kind, "noise_std": arrays["sigma"].pop()}


def _normalizer_arguments(files: ModelFiles, data: dict[str, Any]) -> Params | bool:
    if NORMALIZER not in files:
        kept = data.get("observation_preprocessing", {}).get("normalizers") or data.get("needs_vec_normalize")
        has_own = "observation_statistics" in data
        if kept or (data.get("_last_original_obs") and "buffer_size" not in data and not has_own):
            raise InputError(f"it was trained behind a VecNormalize, so it needs that {NORMALIZER} beside it")
        return False
    try:
        state = _Shallow(io.BytesIO(files[NORMALIZER])).load().state
        return {name: state[name] for name in _NORMALIZER_ARGUMENTS if state.get(name) is not None}
    except (pickle.UnpicklingError, AttributeError, EOFError, TypeError):
        raise InputError(f"the {NORMALIZER} beside it is no VecNormalize") from None


def _plain(name: str, saved: Any) -> Any:
    """A saved value as a study file would give it."""
    if not (isinstance(saved, dict) and ":type:" in saved):
        return saved
    fields = {key: value for key, value in saved.items() if not key.startswith(":")}
    if saved[":type:"] == "<class 'dict'>":
        values = {key: _from_text(text) for key, text in fields.items()}
        return _UNREADABLE if _UNREADABLE in values.values() else values
    if name == "train_freq":
        frequency, unit = _unpickled(saved).arguments
        return frequency if unit.arguments == ("step",) else [frequency, "episode"]
    if scalar := re.fullmatch(r"<class 'numpy\.((?:float|int)\d+)'>", saved[":type:"]):
        return np.frombuffer(_unpickled(saved).arguments[1], scalar[1]).item()
    if name.endswith("_buffer_class"):
        return _buffer_class(_unpickled(saved))
    return _schedule(str(fields.get("value_schedule", fields)))


def _unpickled(saved: dict[str, Any]) -> Any:
    """The stand-in for a saved value, or None if it is more than stand-ins can imitate."""
    try:
        return _Shallow(io.BytesIO(base64.b64decode(saved[":serialized:"]))).load()
    except (pickle.UnpicklingError, AttributeError, TypeError):
        return None


def _buffer_class(cls: Any) -> Any:
    """A class that a script defined was saved as code, so it has no stand-in that is a class."""
    if not isinstance(cls, type):
        return _UNREADABLE
    if re.fullmatch(r"(stable_baselines3|sb3_contrib)\..*\.buffers", cls.__module__):
        return _CHOSEN_BY_SB3
    return f"{cls.__module__}:{cls.__name__}"


def _from_text(text: Any) -> Any:
    """Older versions of SB3 leave plain values as they are, and newer ones write all as text."""
    if not isinstance(text, str):
        return text
    if named := re.fullmatch(r"<class '([\w.]+)\.(\w+)'>", text):
        return f"{named[1]}:{named[2]}".removeprefix("torch.nn.modules.activation:")
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError):
        return _UNREADABLE


def _schedule(text: str) -> Any:
    """The rate of one of SB3's own schedules, if that is constant or falls to 0 over the whole run."""
    numbers = {name: float(value) for name, value in re.findall(r"(\w+)\W+(\d[\d.e-]*)", text)}
    if numbers.keys() == {"val"}:
        return numbers["val"]
    if numbers.keys() == {"start", "end", "end_fraction"} and (numbers["end"], numbers["end_fraction"]) == (0, 1):
        return f"lin_{numbers['start']}"
    return _UNREADABLE


class _Anything:
    """Stands in for any class of a pickle, and keeps what it is given."""

    arguments: tuple
    state: Any

    def __new__(cls, *arguments: Any) -> Self:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


class _Shallow(pickle.Unpickler):
    """Reads the plain attributes of a pickled object, without importing or running anything."""

    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Anything,), {"__module__": module})
