"""This module puts the kernels into SB3's own loop, for a run with callbacks or a VecEnv.

SB3 steps its real VecEnv, fills its real buffer and calls the callbacks. The kernels take over its
two costly calls, `policy.forward` and `model.train`. Each is replaced for one call at a time, so a
callback always meets a stock model. The weights, their gradients and the optimiser's state share
their memory with torch's tensors, and the random numbers are those that SB3 would draw. So the run
is SB3's up to rounding.
"""

import math
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit
from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from tuner.engine.actor_critic import ActorCritic, Update
from tuner.engine.coverage import hooks_of, is_stock, why_not_optimizer, why_not_policy, why_patched, why_replaced
from tuner.engine.kernels.network import ARGMAX, CLIP
from tuner.engine.kernels.optimizer import CLIPPED, EARLIER, WEIGHTS
from tuner.engine.kernels.ppo_rollout import Rollout
from tuner.engine.late_distribution import defer, make_late
from tuner.engine.ppo_log import record_update
from tuner.engine.stepper import Stepper, features_of
from tuner.engine.torch_optimizer import as_tensors
from tuner.errors import BadKey


class Host(CallbackList):
    """A host calls a run's callbacks, and after each call lends the kernels to SB3's next one.

    If the callbacks have made the model into one that the kernels cannot stand in for, it stops
    lending them. SB3 then trains on by itself, from that very step.
    """

    def __init__(self, callbacks: list[BaseCallback], may_move: bool) -> None:
        super().__init__(callbacks)
        self.moved: str | None = None  # when and why the run moved to SB3's engine
        self._may_move = may_move
        self._guest: Guest | None = None
        self._borrower: dict[str, Any] = {}  # the attributes of the policy that has the kernels' `forward`

    def _on_rollout_start(self) -> None:
        super()._on_rollout_start()
        self._lend_forward()

    def _on_step(self) -> bool:
        goes_on = super()._on_step()
        if goes_on:
            self._lend_forward()
        return goes_on

    def _on_rollout_end(self) -> None:
        self._take_forward_back()
        super()._on_rollout_end()
        if guest := self._fitting_guest():
            if reason := guest.why_not_update():
                self._move(reason)
            else:
                vars(self.model)["train"] = self._train

    def _on_training_end(self) -> None:
        super()._on_training_end()
        model = self.model
        if not self.moved and (reason := why_not_policy(model.policy) or why_replaced([model]) or why_patched(model)):
            self._move(reason)  # since the kernels would score it

    def _lend_forward(self) -> None:
        if self._fitting_guest():
            self._borrower = vars(self.model.policy)
            self._borrower["forward"] = self._forward

    def _take_forward_back(self) -> None:
        self._borrower.pop("forward", None)
        self._borrower = {}

    def _forward(self, observations: Any, **masks: Any) -> tuple[Any, Any, Any]:
        assert self._guest
        self._take_forward_back()
        return self._guest.forward(observations, **masks)

    def _train(self) -> None:
        assert self._guest
        del vars(self.model)["train"]
        self._guest.update()

    def _fitting_guest(self) -> "Guest | None":
        """Give a guest for the policy as it is now, or None once the run has moved."""
        if self.moved or (self._guest and self._guest.is_current()):
            return self._guest
        policy = self.model.policy
        reason = why_not_policy(policy) or why_patched(self.model)
        reason = reason or why_not_optimizer(policy.optimizer, list(policy.parameters()))
        if reason:
            self._move(reason)
        else:
            self._guest = Guest(self.model)
        return self._guest

    def _move(self, reason: str) -> None:
        self.moved = f"after a callback at step {self.model.num_timesteps:,}, {reason}"
        self._guest = None
        if not self._may_move:
            raise BadKey(("engine",), f"the fast engine cannot train this: {self.moved}. Use auto or sb3")


class Guest(ActorCritic):
    """A guest does the work of a model's `policy.forward` and `train`, on the model's own weights."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._point_to(as_tensors(self.policy.weights, self.parameters))
        self._action_dist = model.policy.action_dist
        make_late(self._action_dist)
        self._stepper = Stepper(model, self.policy.weights, model.n_envs, with_values=True)
        self._noise = _TorchNoise(self, self._stepper.noise[0])

        # Holding these keeps their ids from being used again.
        self._parts = [*model.policy.modules(), model.policy.action_dist]
        self._dicts = [vars(part) for part in self._parts]
        self._members = []
        for module in model.policy.modules():
            self._dicts += [module._modules, *hooks_of(module)]
            self._members += [members.values() for members in (module._modules, module._parameters) if members]
            if type(module) is model.policy.activation_fn and module.extra_repr():  # it has settings, as ELU does
                self._members.append(vars(module).values())
        self._first_stamp = self._stamp()

    def is_current(self) -> bool:
        """Say whether the policy still has the same parts, hooks and memory. It is quick enough for every step."""
        return self._stamp() == self._first_stamp

    def why_not_update(self) -> str | None:
        """Say why the kernels cannot make the model's next update, if they cannot."""
        model = self.model
        if not is_stock(model.rollout_buffer):
            return "it has its own rollout buffer"
        if self.policy.output == ARGMAX:  # the kernels would use such an action as an index, unchecked
            first, end = self.policy.bounds
            actions = model.rollout_buffer.actions.reshape(-1, len(first))
            if not np.all((actions >= 0) & (actions < end - first)):
                return "the rollout buffer holds an action outside the space"
        reason = why_not_optimizer(model.policy.optimizer, self.parameters)
        return reason or why_replaced([model, model.rollout_buffer]) or why_patched(model)

    def forward(self, observations: Any, **masks: Any) -> tuple[Any, Any, Any]:
        """Give a step's actions, values and log-probabilities, as `policy.forward` does."""
        self._noise.draw()
        actions = self._stepper.act(observations, masks.get("action_masks"))
        rollout = self._stepper.rollout
        if not math.isfinite(sum(rollout.log_probabilities.tolist())):
            return self.model.policy.forward(observations, **masks)  # which raises SB3's own error
        defer(self._action_dist, partial(self._build_distribution, self._stepper.taken_weights, observations, masks))
        values = rollout.values[:, None].copy()
        return torch.from_numpy(actions), torch.from_numpy(values), torch.from_numpy(rollout.log_probabilities.copy())

    def update(self) -> None:
        """Train on the model's rollout buffer, as `model.train` does."""
        model = self.model
        theirs = model.policy.optimizer
        model._update_learning_rate(theirs)
        self.optimizer = self.state.take(theirs)._replace(is_watched=True)
        steps_before = self.optimizer.steps[0]
        update = self.train(self._shuffled, model._current_progress_remaining, theirs.param_groups[0]["lr"])
        if self.optimizer.steps[0] > steps_before:
            self.state.give(self.optimizer, theirs)
            gradients = as_tensors(self.optimizer.table[CLIPPED].copy(), self.parameters)  # a callback may keep them
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient
        self._defer_last_minibatch(update)
        record_update(model, update, model.rollout_buffer.values.ravel(), model.rollout_buffer.returns.ravel())

    def _shuffled(self) -> tuple[Rollout, NDArray]:
        """Give the whole buffer, in the order that SB3 draws for an epoch."""
        batch = self._batch = next(self.model.rollout_buffer.get(None))
        samples = len(batch.returns)
        masks = batch.action_masks.numpy() if hasattr(batch, "action_masks") else np.empty((samples, 0))
        rollout = self._stepper.rollout._replace(
            observations=_as_floats(features_of(self.model.policy, batch.observations)),
            actions=_as_floats(batch.actions.numpy()),
            log_probabilities=_as_floats(batch.old_log_prob.numpy()),
            values=_as_floats(batch.old_values.numpy()),
            advantages=_as_floats(batch.advantages.numpy()),
            value_gaps=_as_floats(batch.returns.numpy() - batch.old_values.numpy()),
            masks=np.ascontiguousarray(masks, bool),
        )
        return rollout, np.arange(samples)

    def _defer_last_minibatch(self, update: Update) -> None:
        """SB3's `train` leaves the distribution of its last minibatch."""
        size = update.settings.batch_size
        first = (len(update.measures[-1]) - 1) * size
        part = slice(first, first + size)
        seen = self._batch.observations
        observations = {key: each[part] for key, each in seen.items()} if isinstance(seen, dict) else seen[part]
        masks = {"action_masks": self._batch.action_masks[part]} if hasattr(self._batch, "action_masks") else {}
        weights = self.optimizer.table[WEIGHTS if update.has_stopped else EARLIER].tobytes()
        defer(self._action_dist, partial(self._build_distribution, weights, observations, masks))

    def _build_distribution(self, earlier_weights: bytes | bytearray, observations: Any, masks: dict[str, Any]) -> None:
        """Make `action_dist` what it would be after a call with those weights. They may have changed since."""
        present = [parameter.data for parameter in self.parameters]
        self._point_to(as_tensors(np.frombuffer(earlier_weights, np.float32).copy(), self.parameters))
        try:
            with torch.no_grad():
                self.model.policy.get_distribution(observations, **masks)
        finally:
            self._point_to(present)

    def _point_to(self, tensors: list[Any]) -> None:
        for parameter, tensor in zip(self.parameters, tensors, strict=True):
            parameter.data = tensor

    def _stamp(self) -> list[int]:
        policy = self.model.policy
        stamp = [id(policy), id(policy.action_dist), sum(map(len, self._dicts))]
        stamp += map(id, chain.from_iterable(self._members))
        stamp += map(torch.Tensor.data_ptr, self.parameters)
        return stamp


class _TorchNoise:
    """This draws the random numbers that SB3's distribution would, as the kernels' noise[source, output, env]."""

    def __init__(self, guest: ActorCritic, noise: NDArray) -> None:
        self._guest = guest
        self._noise = noise
        _, outputs, n_envs = noise.shape
        edges = guest.policy.bounds.T.astype(int).tolist() if guest.policy.output == ARGMAX else [(0, outputs)]
        # Each choice has a draw of its own: a tensor [env, output], the same as an array, and its part of the noise.
        self._draws = []
        for first, end in edges:
            tensor = torch.empty(n_envs, end - first)
            self._draws.append((tensor, tensor.numpy(), noise[0, first:end].T))

    def draw(self) -> None:
        policy = self._guest.policy
        if policy.sde:  # SB3's loop has drawn the matrices
            distribution = self._guest.model.policy.action_dist
            matrices = distribution.exploration_matrices
            n_envs = self._noise.shape[2]
            if n_envs == 1 or len(matrices) != n_envs:
                matrices = distribution.exploration_mat[None]
            self._noise[:] = matrices.detach().numpy().transpose(1, 2, 0)
            return
        for tensor, drawn, noise in self._draws:
            if policy.output == CLIP:
                tensor.normal_()
                np.multiply(drawn, np.exp(self._guest.log_std), out=noise)
            elif policy.output == ARGMAX:
                tensor.exponential_()
                noise[:] = -np.log(drawn)
            else:
                tensor.uniform_()
                noise[:] = -logit(drawn)


def _as_floats(values: NDArray) -> NDArray:
    """Give an array of the one type that the kernels take."""
    return np.ascontiguousarray(values, np.float32)
