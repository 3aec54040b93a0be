"""PPO on the fast engine. SB3 makes the model, kernels train it, and the result goes back into the model."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray

from tuner.jobs import Job
from tuner.seeds import env_resets
from tuner.training import bridge
from tuner.training.curve import Curve, Diverged
from tuner.training.envs import MakeEnv, SeededResets
from tuner.training.kernels import bound, ppo_rollout
from tuner.training.kernels.distributions import Policy
from tuner.training.kernels.dynamics import STATE_ROWS, Dynamics
from tuner.training.kernels.ppo_rollout import Normalizer, Ongoing, Rollout, Step
from tuner.training.kernels.ppo_update import Adam, Settings, train_epoch
from tuner.training.players import observation_table


def learn(model: Any, job: Job, make_env: MakeEnv, curve: Curve) -> None:
    learner, steps = Learner(model, job.seed), 0
    with ExitStack() as cleanup:
        cleanup.callback(lambda: learner.write_back(steps))  # a pruned run is scored too
        scheme, first = job.params["seeding"], cleanup.enter_context(make_env())
        if dynamics := bridge.compiled_dynamics(first):
            rollouts = _compiled_rollouts(learner, dynamics, scheme, job.seed)
        else:
            envs = [first, *(cleanup.enter_context(make_env()) for _ in range(model.n_envs - 1))]
            seeded = [SeededResets(env, scheme, job.seed, len(envs), index) for index, env in enumerate(envs)]
            rollouts = _real_rollouts(learner, seeded)
        while steps < job.timesteps:
            total, episodes = next(rollouts)
            steps += model.n_steps * model.n_envs
            curve.add(steps, total, episodes)
            learner.update(left=1 - steps / job.timesteps)
            if not np.isfinite(learner.policy.weights).all():
                raise Diverged(f"the weights became NaN or infinite, by step {steps:,}")


class Learner:
    """The arrays that stand in for an SB3 model while it trains."""

    def __init__(self, model: Any, seed: int) -> None:
        self.model, self.rng = model, np.random.default_rng([seed, 1])
        actor, weights = bridge.actor_network(model.policy), bridge.flat_weights(model.policy)
        self.policy = Policy(actor, bridge.critic_network(model.policy), weights, bool(model.use_sde))
        self.adam = Adam(np.zeros_like(weights), np.zeros_like(weights), np.zeros(1, np.int64))
        n, samples, zeros = model.n_envs, model.n_envs * model.n_steps, partial(np.zeros, dtype=np.float32)
        self.rollout = Rollout(
            observations=zeros((samples + n, actor.layers[0, 1])),
            actions=zeros((samples, actor.bounds.shape[1])),
            values=zeros(samples + n),
            **{name: zeros(samples) for name in ("rewards", "ends", "log_probabilities", "advantages")},
        )
        scalers = bridge.observation_scaler(model), bridge.reward_scaler(model)
        gamma = getattr(model.get_vec_normalize_env(), "gamma", 0)
        self.normalizer = Normalizer(*scalers, np.zeros((1, n)), float(gamma))
        raw, self.slots = observation_table(model.observation_space, n)
        self.step = Step(raw, raw.copy(), np.zeros(n), np.zeros(n, bool), np.zeros(n, bool))
        sde_steps = model.sde_sample_freq if model.sde_sample_freq > 0 else model.n_steps
        self.noise_steps = int(sde_steps) if model.use_sde else 1

    def draw_noise(self) -> NDArray:
        """For one rollout: [time, source, action, env]. gSDE has a source for each latent feature."""
        _, latent, actions = self.policy.actor.layers[-1]
        sources = latent if self.policy.sde else 1
        shape = -(-self.model.n_steps // self.noise_steps), sources, actions, self.model.n_envs
        if isinstance(self.model.action_space, gym.spaces.Discrete):
            return self.rng.gumbel(size=shape).astype(np.float32)
        std = np.exp(self.policy.weights[: sources * actions]).reshape(sources, actions, 1)
        return self.rng.standard_normal(shape, np.float32) * std

    def settings(self, left: float) -> Settings:
        model = self.model
        return Settings(
            int(model.batch_size),
            model.lr_schedule(left),
            model.clip_range(left),
            model.clip_range_vf(left) if model.clip_range_vf else np.inf,
            bool(model.normalize_advantage),
            float(model.ent_coef),
            float(model.vf_coef),
            float(model.max_grad_norm),
            np.inf if model.target_kl is None else float(model.target_kl),
        )

    def update(self, left: float) -> None:
        model, rollout, settings = self.model, self.rollout, self.settings(left)
        ppo_rollout.finish(self.policy, rollout, float(model.gamma), float(model.gae_lambda))
        for _ in range(model.n_epochs):
            model._n_updates += 1
            if not train_epoch(self.policy, self.adam, rollout, self.rng.permutation(len(rollout.ends)), settings):
                break
        rollout.observations[: model.n_envs] = rollout.observations[-model.n_envs :]

    def write_back(self, steps: int) -> None:
        scalers = {"obs_rms": self.normalizer.observations, "ret_rms": self.normalizer.rewards}
        bridge.write_back(self.model, self.policy.weights, steps, **scalers)
        parameters = list(self.model.policy.parameters())
        sizes = [each.numel() for each in parameters]
        means, squares = (torch.from_numpy(flat).split(sizes) for flat in (self.adam.mean, self.adam.square))
        for each, mean, square in zip(parameters, means, squares, strict=True):
            self.model.policy.optimizer.state[each] = {
                "step": torch.tensor(float(self.adam.steps[0])),
                "exp_avg": mean.view_as(each).clone(),
                "exp_avg_sq": square.view_as(each).clone(),
            }


# Both of these fill the learner's rollout, then yield the sum and number of the episodes that finished in it.


def _compiled_rollouts(learner: Learner, env: Dynamics, scheme: str, seed: int) -> Iterator[tuple[float, int]]:
    n, n_steps, step = learner.model.n_envs, learner.model.n_steps, learner.step
    episodes = Ongoing(np.zeros((STATE_ROWS, n)), np.zeros(n), np.zeros(n, np.int64), np.ones(n, np.int64))
    lanes, gamma = np.arange(n), float(learner.model.gamma)
    ppo_rollout.start(env, episodes, env_resets(scheme, seed, n, lanes, 0), step.raw)
    ppo_rollout.take_observations(learner.rollout, 0, learner.normalizer, step.raw)
    while True:
        seeds = env_resets(scheme, seed, n, lanes[:, None], episodes.numbers[:, None] + np.arange(n_steps))
        yield ppo_rollout.collect(
            env,
            episodes,
            np.ascontiguousarray(seeds),
            learner.policy,
            learner.rollout,
            learner.normalizer,
            step,
            learner.draw_noise(),
            learner.noise_steps,
            gamma,
        )


def _real_rollouts(learner: Learner, envs: list[SeededResets]) -> Iterator[tuple[float, int]]:
    policy, rollout, normalizer, step = learner.policy, learner.rollout, learner.normalizer, learner.step
    space, gamma, returns = learner.model.action_space, float(learner.model.gamma), [0.0] * len(envs)
    for env, slot in zip(envs, learner.slots, strict=True):
        slot[...] = env.reset()[0]
    ppo_rollout.take_observations(rollout, 0, normalizer, step.raw)
    rewards, terminated, truncated = step.rewards, step.terminated, step.truncated
    lanes = [(lane, env.env.step, learner.slots[lane]) for lane, env in enumerate(envs)]
    act = bound(ppo_rollout.act, policy, rollout, 0, np.empty((1, 1, 1), np.float32))
    record = bound(ppo_rollout.record, policy, rollout, 0, normalizer, step, gamma)
    while True:
        noise, finished = learner.draw_noise(), []
        for t in range(learner.model.n_steps):
            actions = bridge.env_actions(act(policy, rollout, t, noise[t // learner.noise_steps]), space)
            for lane, step_env, slot in lanes:
                slot[...], reward, ended, cut, _ = step_env(actions[lane])
                rewards[lane], terminated[lane], truncated[lane] = reward, ended, cut
                returns[lane] += float(reward)
                if ended or cut:
                    finished.append(returns[lane])
                    step.last[:, lane], returns[lane] = step.raw[:, lane], 0.0
                    slot[...] = envs[lane].reset()[0]
            record(policy, rollout, t, normalizer, step, gamma)
        yield sum(finished), len(finished)
