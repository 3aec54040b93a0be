"""PPO on the fast engine, in the order of SB3's `learn`."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tuner.engine import bridge
from tuner.engine.kernels import ppo_rollout, run
from tuner.engine.kernels.distributions import Policy
from tuner.engine.kernels.mlp import new_mlp
from tuner.engine.kernels.network import ARGMAX, CLIP
from tuner.engine.kernels.ppo_rollout import Normalizer, Rollout, Schedule
from tuner.engine.kernels.ppo_update import MEAN, SQUARE, WEIGHTS, Adam, Settings, train_epoch
from tuner.engine.kernels.vectors import WIDE, aligned, padded
from tuner.engine.lanes import Lanes
from tuner.engine.tensorboard import Log, RecentEpisodes, ppo_values
from tuner.jobs import Job
from tuner.records.curve import Curve, Diverged
from tuner.records.seeds import env_resets


def learn(model: Any, job: Job, lanes: Lanes, curve: Curve) -> None:
    learner, steps = Learner(model, job, lanes), 0
    log, recent = Log(model, job.timesteps), RecentEpisodes(model.n_envs, job.params.get("stats_window_size", 100))
    curve.snapshot = lambda: (learner.policy.weights.copy(), learner.normalizer.observations.copy())
    try:
        while steps < job.timesteps:
            total, episodes = learner.collect()
            steps += model.n_steps * model.n_envs
            curve.add(steps, total, episodes)
            learner.update(left=1 - steps / job.timesteps)
            if not np.isfinite(learner.policy.weights).all():
                raise Diverged(f"the weights became NaN or infinite, by step {steps:,}")
            if log.is_kept:
                recent.add(total, learner.rollout)
            if log.is_due(steps):
                settings = learner.settings(left=1 - steps / job.timesteps)
                log.write(steps, recent.values() | ppo_values(model, learner.policy.weights, learner.rollout, settings))
            learner.carry_over()
    finally:  # a pruned run is scored too
        learner.write_back(steps)


class Learner:
    """The arrays that stand in for an SB3 model while it trains."""

    def __init__(self, model: Any, job: Job, lanes: Lanes) -> None:
        self.model, self._lanes = model, lanes
        self.rng = np.random.default_rng([job.seed, 1])
        actor, critic = bridge.actor_network(model.policy), bridge.critic_network(model.policy)
        initial = bridge.flat_weights(model.policy)
        self.adam = Adam(aligned(4, padded(len(initial), WIDE)), np.zeros(1, np.int64))
        weights = self.adam.table[WEIGHTS, : len(initial)]
        weights[:] = initial
        _, latent, outputs = actor.layers[-1]
        self._sources = latent if model.use_sde else 1  # of noise. gSDE has one for each latent feature
        variances = np.zeros((self._sources if actor.output == CLIP else 0, outputs), np.float32)
        mlps = new_mlp(actor), new_mlp(critic)
        self.policy = Policy(*mlps, weights, variances, actor.output, actor.bounds, bool(model.use_sde))

        n_envs, samples = model.n_envs, model.n_envs * model.n_steps
        zeros = partial(np.zeros, dtype=np.float32)
        self.rollout = Rollout(
            observations=zeros((samples + n_envs, lanes.features)),
            actions=zeros((samples, actor.bounds.shape[1])),
            values=zeros(samples + n_envs),
            **{name: zeros(samples) for name in ("rewards", "ends", "log_probabilities", "advantages")},
        )
        scalers = bridge.observation_scaler(model), bridge.reward_scaler(model)
        gamma = getattr(model.get_vec_normalize_env(), "gamma", 0)
        self.normalizer = Normalizer(*scalers, np.zeros((1, n_envs)), float(gamma))
        sde_steps = model.sde_sample_freq if model.sde_sample_freq > 0 else model.n_steps
        self.schedule = Schedule(int(sde_steps) if model.use_sde else 1, float(model.gamma), float(model.gae_lambda))

        observations = lanes.start(n_envs, partial(env_resets, job.params["seeding"], job.seed, n_envs))
        run(ppo_rollout.take_first_observations, self.rollout, self.normalizer, observations)

    def collect(self) -> tuple[float, int]:
        arguments = self.policy, self.rollout, self.normalizer, self.schedule, self.draw_noise()
        return self._lanes.collect(arguments, self.model.n_steps)

    def draw_noise(self) -> NDArray:
        """For one rollout: [time, source, output, env]."""
        sources, outputs = self._sources, self.policy.actor.layers[-1, 2]
        shape = math.ceil(self.model.n_steps / self.schedule.noise_steps), sources, outputs, self.model.n_envs
        if self.policy.output != CLIP:
            return (self.rng.gumbel if self.policy.output == ARGMAX else self.rng.logistic)(size=shape).astype(
                np.float32
            )
        std = np.exp(self.policy.weights[: sources * outputs]).reshape(sources, outputs, 1)
        return self.rng.standard_normal(shape, np.float32) * std

    def settings(self, left: float) -> Settings:
        model = self.model
        return Settings(
            int(model.batch_size),
            float(model.lr_schedule(left)),
            float(model.clip_range(left)),
            float(model.clip_range_vf(left)) if model.clip_range_vf else np.inf,
            bool(model.normalize_advantage),
            float(model.ent_coef),
            float(model.vf_coef),
            float(model.max_grad_norm),
            np.inf if model.target_kl is None else float(model.target_kl),
        )

    def update(self, left: float) -> None:
        model, rollout, settings = self.model, self.rollout, self.settings(left)
        for _ in range(model.n_epochs):
            model._n_updates += 1
            arguments = self.policy, self.adam, rollout, self.rng.permutation(len(rollout.ends)), settings
            if not run(train_epoch, *arguments):
                break

    def carry_over(self) -> None:
        """The next rollout starts from this one's last observations."""
        observations, n_envs = self.rollout.observations, self.model.n_envs
        observations[:n_envs] = observations[-n_envs:]

    def write_back(self, steps: int) -> None:
        bridge.write_back(self.model, self.policy.weights, steps, self.normalizer.observations, self.normalizer.rewards)
        parameters = list(self.model.policy.parameters())
        sizes = [each.numel() for each in parameters]
        means, squares = (torch.from_numpy(self.adam.table[row, : sum(sizes)]).split(sizes) for row in (MEAN, SQUARE))
        for each, mean, square in zip(parameters, means, squares, strict=True):
            self.model.policy.optimizer.state[each] = {
                "step": torch.tensor(float(self.adam.steps[0])),
                "exp_avg": mean.view_as(each).clone(),
                "exp_avg_sq": square.view_as(each).clone(),
            }
