"""Giving a new model the weights and the normaliser of a saved one, and refusing those that do not fit."""

import io
import pickle
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from tuner.errors import BadKey
from tuner.tools.files import MODEL, NORMALIZER, ModelFiles
from tuner.training.preprocessing import parts_of
from tuner.training.snapshots import set_policy

_OF_THIS_RUN = ("seed", "device", "verbose", "observation_space", "action_space", "n_envs")


def start_from(model: BaseAlgorithm, files: ModelFiles) -> None:
    """The optimiser and any replay buffer start anew, so that they suit the model's own hyperparameters."""
    _, parameters, variables = load_from_zip_file(io.BytesIO(files[MODEL]), load_data=False, device=model.device)
    weights = parameters["policy"]
    _require_same_shapes(model, weights)
    set_policy(model, (weights, None))
    for name, saved in (variables or {}).items():  # such as SAC's entropy coefficient
        own = getattr(model, name, None)
        if name.startswith("log_") and own is not None and saved is not None:
            own.data = saved.data
    _take_normalizer(model, files)


def take_attributes(model: BaseAlgorithm, files: ModelFiles) -> None:
    """Give a model that is only scored all else that SB3's `load` would, such as DQN's rate of exploration."""
    data, parameters, variables = load_from_zip_file(io.BytesIO(files[MODEL]), device=model.device)
    vars(model).update({name: value for name, value in (data or {}).items() if name not in _OF_THIS_RUN})
    for name, weights in parameters.items():
        if isinstance(module := getattr(model, name, None), torch.nn.Module):
            module.load_state_dict(weights)
    for name, saved in (variables or {}).items():
        if (own := getattr(model, name, None)) is not None and saved is not None:
            own.data = saved.data


def _require_same_shapes(model: BaseAlgorithm, weights: dict[str, Any]) -> None:
    own = model.policy.state_dict()
    for name in own | weights:
        here = tuple(own[name].shape) if name in own else "absent"
        there = tuple(weights[name].shape) if name in weights else "absent"
        if here != there:
            raise BadKey(
                ("pretrained",),
                f"its weights do not fit: {name} is {there} in that model, and {here} with these params. It needs the "
                "algorithm, policy, policy_kwargs, frame_stack and spaces that it was trained with",
            )


def _take_normalizer(model: BaseAlgorithm, files: ModelFiles) -> None:
    own = model.get_vec_normalize_env()
    saved = pickle.loads(files[NORMALIZER]) if NORMALIZER in files else None
    scales_here = bool(own and own.norm_obs)
    if scales_here != bool(saved and saved.norm_obs):
        trained_on = "raw" if scales_here else "normalised"
        raise BadKey(("normalize",), f"the pretrained model acts on {trained_on} observations, so this cannot change")
    if own and saved:
        own.ret_rms = saved.ret_rms
        if scales_here:
            _require_same_scaling(own, saved)
            own.obs_rms = saved.obs_rms


def _require_same_scaling(own: VecNormalize, saved: VecNormalize) -> None:
    for name in ("clip_obs", "epsilon"):
        here = getattr(own, name)
        there = getattr(saved, name)
        if here != there:
            reason = f"the pretrained model has the {name} {there}, so {here} does not fit. Remove this key"
            raise BadKey(("normalize",), reason)
    here, there = ({key: part.mean.shape for key, part in parts_of(each.obs_rms).items()} for each in (own, saved))
    if here != there:
        raise BadKey(
            ("pretrained",),
            f"its normaliser scales {there}, but that here scales {here}. If it normalised stacked frames, "
            "stack them in env.wrappers, and not with frame_stack",
        )
