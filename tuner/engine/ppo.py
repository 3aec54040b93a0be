"""This is PPO on the fast engine's lanes, in the order of SB3's `learn`. MaskablePPO and A2C train here too."""

import inspect
import math
import sys
from collections import deque
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.logger import HumanOutputFormat, Logger

from tuner.engine import bridge
from tuner.engine.actor_critic import ActorCritic, Update, new_rollout, noise_shape
from tuner.engine.features import frame_origins
from tuner.engine.kernels import ppo_rollout, run
from tuner.engine.kernels.network import ARGMAX, THRESHOLD
from tuner.engine.kernels.ppo_rollout import Normalizer, Rollout, Schedule
from tuner.engine.lanes import Episode, Lanes
from tuner.engine.ppo_log import episode_values, record_update
from tuner.engine.tensorboard import Log
from tuner.jobs import Job
from tuner.records.curve import Curve, Diverged
from tuner.records.seeds import env_resets


def learn(model: Any, job: Job, lanes: Lanes, curve: Curve) -> None:
    """Train a model for the job's timesteps, and add its training returns to `curve`."""
    learner = Learner(model, job, lanes)
    weights = learner.policy.weights
    if model.verbose and not model._custom_logger:
        model.set_logger(Logger(None, [HumanOutputFormat(sys.stdout)]))
    log = Log(model, job.timesteps)
    log_interval = inspect.signature(model.learn).parameters["log_interval"].default
    recent: deque[Episode] = deque(maxlen=job.params.get("stats_window_size", 100))
    curve.copy_policy = lambda: (weights.copy(), learner.normalizer.observations.copy())
    rollout_steps = model.n_steps * model.n_envs
    iterations = math.ceil(job.timesteps / rollout_steps)
    steps = 0
    try:
        for iteration in range(1, iterations + 1):
            curve.policy_holds_until(steps + rollout_steps)
            episodes = learner.collect()
            steps += rollout_steps
            curve.add(steps, float(sum(episode.total for episode in episodes)), len(episodes))
            recent.extend(episodes)
            update = learner.update(1 - steps / job.timesteps)
            if not np.isfinite(weights).all():
                raise Diverged(f"the weights became NaN or infinite, by step {steps:,}")
            if (iteration % log_interval == 0 or iteration == iterations) and log.is_due(steps):
                values = learner.rollout.values[:rollout_steps]
                record_update(model, update, values, values + learner.rollout.advantages)
                model.logger.record("time/iterations", iteration, exclude="tensorboard")
                log.write(steps, episode_values(recent))
            learner.carry_over()
    finally:  # a pruned run is scored too
        learner.write_back(steps)


class Learner(ActorCritic):
    """A learner also stands in for a model's rollout buffer and its stack of VecEnv wrappers."""

    def __init__(self, model: Any, job: Job, lanes: Lanes) -> None:
        super().__init__(model)
        self._lanes = lanes
        self.rng = np.random.default_rng([job.seed, 1])
        samples = model.n_steps * model.n_envs
        self.rollout = new_rollout(model, self.policy, samples, further=model.n_envs)
        self.normalizer = _new_normalizer(model)
        self.schedule = Schedule(_noise_steps(model), float(model.gamma), float(model.gae_lambda))
        self._masks = self.rollout.masks.reshape(model.n_steps, model.n_envs, self.rollout.masks.shape[1])
        self._in_order = np.arange(samples)
        periods = math.ceil(model.n_steps / self.schedule.noise_steps)
        self._noise_shape = noise_shape(self.policy, periods, model.n_envs)

        reset_seeds = partial(env_resets, job.params["seeding"], job.seed, model.n_envs)
        observations = lanes.start(model.n_envs, reset_seeds)
        run(ppo_rollout.take_first_observations, self.rollout, self.normalizer, observations)

    def collect(self) -> list[Episode]:
        """Fill the rollout, and give the episodes that ended in it."""
        noise = self.draw_noise()
        arguments = self.policy, self.rollout, self.normalizer, self.schedule, noise
        return self._lanes.collect(ppo_rollout.advance, arguments, self.model.n_steps, self._masks)

    def draw_noise(self) -> NDArray:
        """Draw the noise for one rollout's actions, as [period, source, output, env]."""
        shape = self._noise_shape
        if self.policy.output == ARGMAX:
            return self.rng.gumbel(size=shape).astype(np.float32)
        if self.policy.output == THRESHOLD:
            return self.rng.logistic(size=shape).astype(np.float32)
        std = np.exp(self.log_std).reshape(*shape[1:3], 1)
        return self.rng.standard_normal(shape, np.float32) * std

    def update(self, left: float) -> Update:
        """Train on the rollout, when the share `left` of the training is still to come."""
        return self.train(self._shuffled, left, self.model.lr_schedule(left))

    def carry_over(self) -> None:
        """Start the next rollout from this one's last observations."""
        observations = self.rollout.observations
        n_envs = self.model.n_envs
        observations[:n_envs] = observations[-n_envs:]

    def write_back(self, steps: int) -> None:
        """Make the model what SB3's own training would have left, with its optimiser."""
        bridge.write_back(
            self.model,
            self.policy.weights,
            steps,
            self.normalizer.observations,
            self.normalizer.rewards,
        )
        self.state.give(self.optimizer, self.model.policy.optimizer)

    def _shuffled(self) -> tuple[Rollout, NDArray]:
        if self.is_a2c:  # its one minibatch has all the samples
            return self.rollout, self._in_order
        return self.rollout, self.rng.permutation(len(self._in_order))


def _new_normalizer(model: Any) -> Normalizer:
    return Normalizer(
        observations=bridge.observation_scaler(model),
        rewards=bridge.reward_scaler(model),
        discounted=np.zeros((1, model.n_envs)),
        gamma=float(getattr(model.get_vec_normalize_env(), "gamma", 0)),
        origins=frame_origins(model),
    )


def _noise_steps(model: Any) -> int:
    """Give the number of steps for which one draw of noise lasts."""
    if not model.use_sde:
        return 1
    if model.sde_sample_freq > 0:
        return int(model.sde_sample_freq)
    return int(model.n_steps)
