"""Training with SB3's own `learn`."""

import copy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sb3_contrib import ARS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from tuner.records.curve import Curve, Diverged


def learn(model: BaseAlgorithm, timesteps: int, curve: Curve, callbacks: list[BaseCallback]) -> None:
    curve.copy_policy = lambda: _snapshot(model)
    curve.steps_now = lambda: model.num_timesteps
    try:
        model.learn(timesteps, [_Watch(curve), *callbacks])
    except (ValueError, RuntimeError) as error:
        # NaN shows as a plain error from torch.distributions. Any other error is a failure, and the user's.
        raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        if raised_in.parts[-3:-1] == ("torch", "distributions"):
            raise Diverged(f"the policy's output was NaN or infinite, by step {model.num_timesteps:,}") from None
        raise
    finally:
        curve.steps = model.num_timesteps


@contextmanager
def as_it_was(model: BaseAlgorithm, snapshot: Any, from_fast_engine: bool) -> Iterator[None]:
    """Inside the block, the model has the weights and the statistics of a snapshot, if there is one."""
    now = snapshot and _snapshot(model)
    if snapshot and from_fast_engine:
        from tuner.engine.bridge import write_back

        write_back(model, snapshot[0], model.num_timesteps, snapshot[1])
    elif snapshot:
        _restore(model, snapshot)
    try:
        yield
    finally:
        if now:
            _restore(model, now)


def _snapshot(model: Any) -> tuple[dict[str, Any], Any]:
    statistics = getattr(model.get_vec_normalize_env(), "obs_rms", None)
    weights = model.policy.state_dict()
    if isinstance(model, ARS):  # its policy gets them only when training ends
        policy = copy.deepcopy(model.policy)
        policy.load_from_vector(model.weights.cpu().numpy().copy())  # type: ignore[attr-defined]
        weights = policy.state_dict()
    return {name: tensor.clone() for name, tensor in weights.items()}, copy.deepcopy(statistics)


def _restore(model: Any, snapshot: tuple[dict[str, Any], Any]) -> None:
    weights, statistics = snapshot
    model.policy.load_state_dict(weights)
    if statistics is not None:
        model.get_vec_normalize_env().obs_rms = statistics


class _Watch(BaseCallback):
    """Feeds the curve. That raises to end a run, because stock ARS ignores a callback's False."""

    def __init__(self, curve: Curve) -> None:
        super().__init__()
        self._curve = curve

    def _on_step(self) -> bool:
        self._curve.policy_holds_until(self.model.num_timesteps)
        if not isinstance(self.model, ARS):
            self._add([info["episode"] for info in self.locals["infos"] if "episode" in info])
        return True

    def _on_rollout_end(self) -> None:
        if isinstance(self.model, ARS):
            self._add(list(self.model.ep_info_buffer or []))

    def _add(self, episodes: list[dict]) -> None:
        total = sum(float(episode["r"]) for episode in episodes)
        self._curve.add(self.model.num_timesteps, total, len(episodes))
