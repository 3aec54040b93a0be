"""A model's deterministic actions from the fast engine's forward pass, for episodes that Python plays."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.utils import obs_as_tensor

from tuner.engine.bridge import flat_weights
from tuner.engine.stepper import Stepper
from tuner.training.preprocessing import Preprocessing
from tuner.training.raw_policy import RawPolicy


class QuickPolicy(RawPolicy):
    """Stands in for `model.predict` on a batch of one, with the weights that the model has when it is made."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, Preprocessing([], 1))
        self._stepper = Stepper(model, flat_weights(model.policy), n_envs=1, with_values=False)  # its noise stays 0

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        **options: Any,
    ) -> tuple[Any, Any]:
        observations = obs_as_tensor(observation, self.model.device)
        actions = self._stepper.act(observations, options.get("action_masks"))
        space = self.model.action_space
        if isinstance(space, spaces.Box):
            actions = np.minimum(np.maximum(actions, space.low), space.high)
        return actions, None
