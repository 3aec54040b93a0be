"""Training with SB3's own `learn`."""

import traceback
from pathlib import Path

from sb3_contrib import ARS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from tuner.records.curve import Curve, Diverged
from tuner.training.snapshots import copy_policy


def learn(model: BaseAlgorithm, timesteps: int, curve: Curve, callbacks: list[BaseCallback]) -> None:
    curve.copy_policy = lambda: copy_policy(model)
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
