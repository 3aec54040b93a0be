"""What does sb3-contrib's own ARS score with RL Zoo's settings, over many seeds?

python benchmarks/stock_ars.py [--seeds 30] [TASK ...]

Unmodified, it would take days. So its episodes are played by compiled code that moves the normaliser at every step,
as VecNormalize does. The directions, the start states and the update stay its own. Each task starts with a check that
this gives the weights of unmodified ARS.
"""

import argparse

import gymnasium as gym
import numba
import numpy as np
import torch
from findings import PUBLISHED, against_published, print_row
from sb3_contrib import ARS
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from tuner.engine.classic_lanes import ClassicLanes, classic_dynamics
from tuner.engine.kernels.board import REWARDS, TERMINATED
from tuner.engine.kernels.native import call
from tuner.jobs import make_job
from tuner.records.handling import Handling
from tuner.records.phases import Phase
from tuner.study_file.loading import StudyFile
from tuner.training.arguments import constructor_arguments
from tuner.usercode.references import build

TASKS = ["pendulum", "acrobot", "mountaincar", "mountaincar_continuous"]  # the Zoo gives each an MLP and a normaliser
HIDDEN = 16


@numba.njit
def see(raw, moments, training):
    """The observation, through VecNormalize. The rows of `moments` are its mean, variance and count."""
    observation = raw[:, :1].copy()
    for i in range(len(observation)):
        mean, variance, count = moments[0, i], moments[1, i], moments[2, i]
        if training:
            gap, share = observation[i, 0] - mean, 1 / (count + 1)
            mean, variance = mean + gap * share, (variance + gap**2 * share) * count * share
            moments[0, i], moments[1, i], moments[2, i] = mean, variance, count + 1
        observation[i, 0] = min(max((observation[i, 0] - mean) / np.sqrt(variance + 1e-8), -10), 10)
    return observation


@numba.njit
def act(weights, observation, head, bound):
    """An MLP with ReLU. `bound` is that of a continuous action, or 0."""
    size = len(observation)
    second = (size + 1) * HIDDEN
    head[:] = weights[-len(head) :]
    for j in range(HIDDEN):
        unit = weights[size * HIDDEN + j]
        for i in range(size):
            unit += weights[j * size + i] * observation[i, 0]
        for k in range(len(head)):
            head[k] += weights[second + k * HIDDEN + j] * max(unit, 0.0)
    return bound * np.tanh(head[0]) if bound else head.argmax()


@numba.njit
def play(board, weights, outputs, bound, moments, training):
    """The return and length of the episode that has begun in the board's first lane."""
    head, total, length, ended = np.empty(outputs), 0.0, 0, False
    while not ended and length < board.time_limit:
        board.actions[0, 0] = act(weights, see(board.raw, moments, training), head, bound)
        call(board.step, board.context)
        total, length, ended = total + board.facts[REWARDS, 0], length + 1, board.facts[TERMINATED, 0] > 0
    return total, length


class QuickARS(ARS):
    def evaluate_candidates(self, candidate_weights, callback, async_eval):
        returns, lengths = zip(*self.episodes(candidate_weights.numpy(), training=True), strict=True)
        self.num_timesteps += sum(lengths)
        return torch.tensor(returns, dtype=torch.float32)

    def episodes(self, policies, training):
        env, running, space = self.env.venv.envs[0], self.env.obs_rms, self.action_space
        head = (1, float(space.high[0])) if isinstance(space, gym.spaces.Box) else (int(space.n), 0.0)
        moments = np.array([running.mean, running.var, np.full_like(running.mean, running.count)])
        for weights in policies:
            start(self.lanes, env.unwrapped)
            played = play(self.lanes.board, weights, *head, moments, training)
            start(self.lanes, env.unwrapped)  # as in a VecEnv, the last observation is that of the next reset
            see(self.lanes.board.raw, moments, training)
            yield played
        running.mean, running.var, running.count = moments[0], moments[1], moments[2, 0]


def start(lanes, env):
    lanes.board.raw[:, 0] = env.reset()[0]
    sines = [np.sin(env.state[0]), np.cos(env.state[0])]  # which Pendulum keeps after its state
    lanes.state[:4, 0] = [*env.state, *sines][:4]


def train(cls, study, seed, timesteps):
    params = study.arms["baseline"].params
    job = make_job(study, Handling(), "baseline", params, Phase.SEARCH, 0)
    env = VecNormalize(make_vec_env(study.env.id, seed=seed), **params["normalize"])
    model = cls(params["policy"], env, seed=seed, **build(constructor_arguments(job, ())))
    real = gym.make(study.env.id)
    model.lanes = ClassicLanes(classic_dynamics(real), real)
    model.lanes.open(1)
    return model.learn(timesteps, log_interval=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--seeds", type=int, default=30)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print_row("Task", "Mean", "95% interval", "Median", "Seeds that reach it", "Gap to unmodified ARS", head=True)
    for task in args.tasks:
        study = StudyFile(f"findings/zoo_ars_{task}").load()
        # Under a seed for which all candidates tie, no weight moves. The statistics then still tell the two apart.
        stock, quick = (train(cls, study, 0, 5000) for cls in (ARS, QuickARS))
        gap = max(
            (stock.weights - quick.weights).abs().max(), np.abs(stock.env.obs_rms.var - quick.env.obs_rms.var).max()
        )
        assert gap < 1e-3 and stock.num_timesteps == quick.num_timesteps, gap
        scores = []
        for seed in range(args.seeds):
            model = train(QuickARS, study, seed, study.arms["baseline"].timesteps)
            played = model.episodes([model.weights.numpy()] * study.evaluation.episodes, training=False)
            scores.append(np.mean([total for total, _ in played]))
        print_row(study.env.id, *against_published(scores, PUBLISHED["ars"][task]), f"{gap:.0e}")


if __name__ == "__main__":
    main()
