"""Callbacks like those that people write. Each notes what it sees in SEEN."""

import copy
import io
import itertools
import pickle

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common import callbacks
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import FloatSchedule

SEEN = []


def plain(value):
    """Numbers, lists and dicts, with the type and shape of each array."""
    if isinstance(value, torch.Tensor):
        return ["tensor", plain(value.detach().numpy())]
    if isinstance(value, np.ndarray):
        return [str(value.dtype), list(value.shape), value.ravel().tolist()]
    if isinstance(value, dict):
        return {str(key): plain(inner) for key, inner in value.items() if key != "t"}  # a Monitor's clock
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    return value.item() if isinstance(value, np.generic) else value


class Noting(BaseCallback):
    def note(self, *values):
        SEEN.append(plain([self.n_calls, self.num_timesteps, *values]))

    def _on_step(self):
        return True


class Reads(Noting):
    """It keeps each step's values until the end, so none may be overwritten."""

    NAMES = ("infos", "rewards", "dones", "actions", "new_obs", "obs_tensor", "values", "log_probs", "n_steps")

    def _on_training_start(self):
        self.kept = []
        self.note("start", sorted(self.locals), self.locals["total_timesteps"])

    def _on_rollout_start(self):
        logged = {name: value for name, value in self.logger.name_to_value.items() if "train/" in name}
        gradient = self.model.policy.value_net.weight.grad
        self.note("rollout", logged, gradient, self.model._current_progress_remaining)

    def _on_step(self):
        self.kept.append([self.locals[name] for name in self.NAMES])
        self.note(sorted(self.locals), self.locals.get("clipped_actions"), self.locals.get("action_masks"))
        self.logger.record("own/calls", self.n_calls)
        return True

    def _on_rollout_end(self):
        buffer = self.model.rollout_buffer
        self.note(list(self.model.ep_info_buffer), buffer.advantages, buffer.returns, buffer.observations)

    def _on_training_end(self):
        self.note(self.kept, self.logger.name_to_value["own/calls"])


class Peeks(Noting):
    """It reads the distribution that the policy's latest call left, as one that steers the entropy does."""

    def _on_rollout_start(self):
        if self.n_calls:
            self.note(self.model.policy.action_dist.entropy())
            self.gradients.append(self.model.policy.value_net.bias.grad)

    def _on_training_start(self):
        self.gradients = []

    def _on_step(self):
        policy = self.model.policy
        if self.n_calls % 3 == 0:
            policy.action_net.bias.data[0] += 0.1
            policy.action_net.weight.data = policy.action_net.weight.data * 1.1
            self.note(policy.action_dist.log_prob(torch.as_tensor(self.locals["actions"])))
        if self.n_calls % 5 == 0:
            self.model.predict(self.model._last_obs)
            self.note(policy.action_dist.mode(), b"tuner" in pickle.dumps(policy.action_dist))
        return True

    def _on_training_end(self):
        self.note(self.gradients)


class Teaches(Noting):
    def _on_step(self):
        env = self.training_env
        if self.n_calls % 7 == 0:
            env.set_attr("bonus", self.n_calls / 10, indices=0)
            env.env_method("set_wrapper_attr", "length", 4 + self.n_calls % 3 + max(env.get_attr("t")))
        self.note(env.get_attr("target"), env.get_original_reward(), env.obs_rms.mean, self.locals["rewards"])
        return True


class Saves(Noting):
    def _on_step(self):
        if self.n_calls % 20 == 0:
            file = io.BytesIO()
            self.model.save(file)
            saved = type(self.model).load(file)
            observation = self.locals["new_obs"]
            twin = copy.deepcopy(self.model.policy.action_net)
            self.note(sorted(vars(saved)), saved.policy.optimizer.state_dict()["state"][1], twin.bias)
            self.note(saved.predict(observation, deterministic=True)[0], self.model.predict(observation)[0])
            self.note(self.model.policy(torch.as_tensor(observation[:1]), deterministic=True))
        return True


class Anneals(Noting):
    def _on_rollout_end(self):
        model = self.model
        model.ent_coef += 0.1
        model.gamma = model.rollout_buffer.gamma = 0.5
        model.lr_schedule = FloatSchedule(1e-4 * self.n_calls)
        model.clip_range = FloatSchedule(0.5 / self.n_calls)
        model.n_epochs += 1
        model.batch_size += 3
        model.policy.optimizer.param_groups[0]["weight_decay"] = 0.1


class Decays(Noting):
    """Its schedule keeps a state, so each call of it counts."""

    def _on_training_start(self):
        rates = (0.01 * 0.8**calls for calls in itertools.count())
        self.model.lr_schedule = lambda _: next(rates)

    def _on_training_end(self):
        self.model.lr_schedule = FloatSchedule(0)


class Shapes(Noting):
    def _on_step(self):
        self.locals["rewards"] += np.sin(self.n_calls)
        return True

    def _on_rollout_end(self):
        self.model.rollout_buffer.returns += 3
        self.model.rollout_buffer.advantages[::2] *= 2


class Rewinds(Noting):
    """It changes the weights and the optimiser in each of the ways that torch has, in the middle of a rollout."""

    def _on_step(self):
        policy = self.model.policy
        if self.n_calls == 18:
            self.earlier = copy.deepcopy(self.model.get_parameters())
        elif self.n_calls == 22:
            policy.log_std.data.fill_(-1)
            policy.action_net.bias.data += 0.3
        elif self.n_calls == 26:
            policy.load_from_vector(policy.parameters_to_vector() * 0.9)
        elif self.n_calls == 35:
            self.model.set_parameters(self.earlier)
        elif self.n_calls == 50:
            policy.optimizer = torch.optim.RMSprop(policy.parameters(), eps=1e-4)
        return True


class Meddles(Noting):
    """At its 37th step it does something that the kernels cannot follow."""

    def __init__(self, how, at_the_end=False):
        super().__init__()
        self.how = how
        self.at_the_end = at_the_end

    def _on_training_end(self):
        if self.at_the_end:
            getattr(self, self.how)(self.model.policy)

    def _on_step(self):
        if self.n_calls == 37 and not self.at_the_end:
            getattr(self, self.how)(self.model.policy)
        self.note(self.locals["actions"])
        return True

    def hook(self, policy):
        policy.action_net.register_forward_hook(lambda module, inputs, output: output + 1)

    def gradient_hook(self, policy):
        policy.log_std.register_hook(lambda gradient: self.note(gradient))

    def freeze(self, policy):
        policy.mlp_extractor.requires_grad_(False)

    def layer(self, policy):
        policy.mlp_extractor.policy_net[1] = torch.nn.Softsign()

    def slope(self, policy):
        policy.mlp_extractor.policy_net[1].negative_slope = 0.9

    def action(self, policy):
        self.model.rollout_buffer.actions[0] = -1

    def optimizer(self, policy):
        policy.optimizer = torch.optim.SGD(policy.parameters())

    def method(self, policy):
        self.model.train = lambda: self.note("no update")

    def distribution(self, policy):
        policy.action_dist.sample = policy.action_dist.mode


def evaluating(env, masks=False):
    cls = MaskableEvalCallback if masks else callbacks.EvalCallback

    class Noted(cls):
        def _on_step(self):
            goes_on = super()._on_step()
            SEEN.append(self.last_mean_reward)
            return goes_on

    env = Monitor(gym.wrappers.TimeLimit(env(), 10))
    env.reset(seed=0)
    patience = callbacks.StopTrainingOnNoModelImprovement(9)
    return Noted(env, eval_freq=12, n_eval_episodes=1, verbose=0, callback_after_eval=patience)


def stopping_at_a_reward(env):
    env = Monitor(env())
    env.reset(seed=0)
    return callbacks.EvalCallback(env, callbacks.StopTrainingOnRewardThreshold(-100), eval_freq=21, verbose=0)


def now_and_then():
    return callbacks.EveryNTimesteps(25, Reads())


class Progress(callbacks.ProgressBarCallback):
    def _on_training_end(self):
        SEEN.append([self.pbar.n, self.pbar.total])
        super()._on_training_end()
