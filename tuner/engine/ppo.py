"""This is PPO on the fast engine, in the order of SB3's `learn`."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tuner.engine import bridge
from tuner.engine.kernels import ppo_rollout, run
from tuner.engine.kernels.adam import MEAN, SQUARE, WEIGHTS, new_adam
from tuner.engine.kernels.distributions import Policy
from tuner.engine.kernels.mlp import new_mlp
from tuner.engine.kernels.network import ARGMAX, CLIP, INPUTS, OUTPUTS, THRESHOLD
from tuner.engine.kernels.ppo_rollout import Normalizer, Rollout, Schedule
from tuner.engine.kernels.ppo_update import Settings, train_epoch
from tuner.engine.lanes import Lanes
from tuner.engine.ppo_log import RecentEpisodes, update_values
from tuner.engine.tensorboard import Log
from tuner.jobs import Job
from tuner.records.curve import Curve, Diverged
from tuner.records.seeds import env_resets


def learn(model: Any, job: Job, lanes: Lanes, curve: Curve) -> None:
    """Train a PPO model for the job's timesteps, and add its training returns to `curve`."""
    learner = Learner(model, job, lanes)
    weights = learner.policy.weights
    log = Log(model, job.timesteps)
    recent = RecentEpisodes(model.n_envs, job.params.get("stats_window_size", 100))
    curve.snapshot = lambda: (weights.copy(), learner.normalizer.observations.copy())
    steps = 0
    try:
        while steps < job.timesteps:
            return_sum, episodes = learner.collect()
            steps += model.n_steps * model.n_envs
            curve.add(steps, return_sum, episodes)
            left = 1 - steps / job.timesteps
            learner.update(left)
            if not np.isfinite(weights).all():
                raise Diverged(f"the weights became NaN or infinite, by step {steps:,}")
            if log.is_kept:
                recent.add(return_sum, learner.rollout)
            if log.is_due(steps):
                settings = learner.settings(left)
                values = recent.values() | update_values(model, weights, learner.rollout, settings)
                log.write(steps, values)
            learner.carry_over()
    finally:  # a pruned run is scored too
        learner.write_back(steps)


class Learner:
    """A learner holds the arrays that stand in for an SB3 model while it trains."""

    def __init__(self, model: Any, job: Job, lanes: Lanes) -> None:
        self.model = model
        self._lanes = lanes
        self.rng = np.random.default_rng([job.seed, 1])

        initial_weights = bridge.flat_weights(model.policy)
        constants = model.policy.optimizer.defaults  # torch's betas, and SB3's epsilon of 1e-5
        self.adam = new_adam(initial_weights, constants["betas"], constants["eps"])
        self.policy = _new_policy(model, self.adam.table[WEIGHTS, : len(initial_weights)])
        self.rollout = _new_rollout(model, lanes.features, self.policy.bounds.shape[1])
        self.normalizer = _new_normalizer(model)
        self.schedule = Schedule(_noise_steps(model), float(model.gamma), float(model.gae_lambda))

        reset_seeds = partial(env_resets, job.params["seeding"], job.seed, model.n_envs)
        observations = lanes.start(model.n_envs, reset_seeds)
        run(ppo_rollout.take_first_observations, self.rollout, self.normalizer, observations)

    def collect(self) -> tuple[float, int]:
        """Fill the rollout. Gives the sum and the number of its episodes' returns."""
        noise = self.draw_noise()
        arguments = self.policy, self.rollout, self.normalizer, self.schedule, noise
        return self._lanes.collect(ppo_rollout.advance, arguments, self.model.n_steps)

    def draw_noise(self) -> NDArray:
        """Draw the noise for one rollout's actions, as [period, source, output, env]."""
        policy = self.policy
        periods = math.ceil(self.model.n_steps / self.schedule.noise_steps)
        sources = policy.actor.layers[-1, INPUTS] if policy.sde else 1
        outputs = policy.actor.layers[-1, OUTPUTS]
        shape = periods, sources, outputs, self.model.n_envs
        if policy.output == ARGMAX:
            return self.rng.gumbel(size=shape).astype(np.float32)
        if policy.output == THRESHOLD:
            return self.rng.logistic(size=shape).astype(np.float32)
        log_std = policy.weights[: sources * outputs]
        std = np.exp(log_std).reshape(sources, outputs, 1)
        return self.rng.standard_normal(shape, np.float32) * std

    def settings(self, left: float) -> Settings:
        """Give an update's settings, when the share `left` of the training is still to come."""
        model = self.model
        return Settings(
            batch_size=int(model.batch_size),
            learning_rate=float(model.lr_schedule(left)),
            clip_range=float(model.clip_range(left)),
            clip_range_vf=float(model.clip_range_vf(left)) if model.clip_range_vf else np.inf,
            normalize_advantage=bool(model.normalize_advantage),
            ent_coef=float(model.ent_coef),
            vf_coef=float(model.vf_coef),
            max_grad_norm=float(model.max_grad_norm),
            target_kl=np.inf if model.target_kl is None else float(model.target_kl),
        )

    def update(self, left: float) -> None:
        """Train on the rollout for the model's epochs, or until target_kl ends the update."""
        settings = self.settings(left)
        for _ in range(self.model.n_epochs):
            self.model._n_updates += 1
            order = self.rng.permutation(len(self.rollout.ends))
            goes_on = run(train_epoch, self.policy, self.adam, self.rollout, order, settings)
            if not goes_on:
                break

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
        parameters = list(self.model.policy.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        table = self.adam.table[:, : sum(sizes)]
        means = torch.from_numpy(table[MEAN]).split(sizes)
        squares = torch.from_numpy(table[SQUARE]).split(sizes)
        for parameter, mean, square in zip(parameters, means, squares, strict=True):
            self.model.policy.optimizer.state[parameter] = {
                "step": torch.tensor(float(self.adam.steps[0])),
                "exp_avg": mean.view_as(parameter).clone(),
                "exp_avg_sq": square.view_as(parameter).clone(),
            }


def _new_policy(model: Any, weights: NDArray) -> Policy:
    actor = bridge.actor_network(model.policy)
    critic = bridge.critic_network(model.policy)
    _, latent_features, outputs = actor.layers[-1]
    if actor.output != CLIP:
        variance_rows = 0
    elif model.use_sde:
        variance_rows = latent_features
    else:
        variance_rows = 1
    return Policy(
        actor=new_mlp(actor),
        critic=new_mlp(critic),
        weights=weights,
        variances=np.zeros((variance_rows, outputs), np.float32),
        output=actor.output,
        bounds=actor.bounds,
        sde=bool(model.use_sde),
    )


def _new_rollout(model: Any, features: int, action_size: int) -> Rollout:
    samples = model.n_envs * model.n_steps
    with_next_step = samples + model.n_envs
    return Rollout(
        observations=np.zeros((with_next_step, features), np.float32),
        actions=np.zeros((samples, action_size), np.float32),
        rewards=np.zeros(samples, np.float32),
        ends=np.zeros(samples, np.float32),
        log_probabilities=np.zeros(samples, np.float32),
        values=np.zeros(with_next_step, np.float32),
        advantages=np.zeros(samples, np.float32),
    )


def _new_normalizer(model: Any) -> Normalizer:
    return Normalizer(
        observations=bridge.observation_scaler(model),
        rewards=bridge.reward_scaler(model),
        discounted=np.zeros((1, model.n_envs)),
        gamma=float(getattr(model.get_vec_normalize_env(), "gamma", 0)),
    )


def _noise_steps(model: Any) -> int:
    """Give the number of steps for which one draw of noise lasts."""
    if not model.use_sde:
        return 1
    if model.sde_sample_freq > 0:
        return int(model.sde_sample_freq)
    return int(model.n_steps)
