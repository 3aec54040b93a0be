"""A sampler for scores that are noisy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc

from tuner.search.cube import Cube
from tuner.search.gaussian_process import Kernel
from tuner.search.method import Method
from tuner.search.model import Evidence, Model, View, kernel_for

_DESIGN_POINTS = 2048


class Outlook(NamedTuple):
    """How a search means to go on."""

    proposals: int  # the trials that it will have proposed in the end
    design: int  # how many of those come before the model
    window: int


class NoiseAwareSampler:
    """Proposes the settings with the best upper confidence bound, under a model that expects noise.

    The bound is mean + optimism × deviation, as in GP-UCB (Srinivas et al., 2010, arXiv 0912.3995). The optimism
    falls as the budget is spent. At first it is higher in the middle of the ranges, since the deviation alone would
    send every trial to a corner. A proposal depends on the seed, the budget and the trials before it, and on no state.

    :param settle: in a conditional space, gives the candidates that are allowed, with NaN for what each leaves unused
    :param revisit: whether it may propose a setting again, so that more seeds go to settings that could win
    """

    def __init__(
        self, cube: Cube, settle: Callable[[NDArray], NDArray], method: Method, seed: int, revisit: bool
    ) -> None:
        self._cube = cube
        self._settle = settle
        self._method = method
        self._seed = seed
        self._revisit = revisit
        self._design = qmc.Sobol(cube.dimensions, seed=seed).random(_DESIGN_POINTS)
        self._kernel: Kernel | None = None
        self._kernel_key: tuple[int, View] | None = None  # the trials that it was fitted on, and how it saw them

    def design_point(self, number: int) -> NDArray:
        return self._design[number % _DESIGN_POINTS]

    def propose(self, positions: NDArray, evidence: Evidence, count: int, outlook: Outlook) -> list[NDArray | int]:
        """Each proposal is a position, or the index of an earlier trial to repeat."""
        number = len(positions)
        if number < outlook.design or len(evidence.scored) < 3:
            return [self.design_point(number + k) for k in range(count)]
        model = self.model(evidence, outlook.design, self._method.rank_weight)
        spent = min((number - outlook.design) / max(outlook.proposals - outlook.design, 1), 1)
        manner = self._method.manner(outlook.proposals)
        optimism = manner.first_optimism + (manner.last_optimism - manner.first_optimism) * spent
        inward = manner.inward * (1 - spent)

        # The candidates are the best of the tried settings, and fresh ones near those and all over the space.
        rng = np.random.default_rng([self._seed, number])
        tried = _most_promising(model, evidence, optimism)
        anywhere = rng.random((200, positions.shape[1]))
        fresh = self._settle(np.vstack([anywhere, _near(positions[tried[:5]], rng)]))
        if not self._revisit and len(fresh):
            tried = tried[:0]
        points = np.vstack([evidence.points[tried], self._cube.features(fresh)])
        posterior = model.posterior.at(points)
        penalty = model.penalty(points)
        bonus = optimism + inward * self._cube.centrality(np.vstack([positions[tried], fresh]))

        proposals: list[NDArray | int] = []
        for _ in range(count):
            best = int(np.argmax(posterior.mean - penalty + bonus * posterior.deviation))
            proposals.append(int(tried[best]) if best < len(tried) else fresh[best - len(tried)])
            posterior.add_pending(best)
            if not self._revisit:
                penalty[best] = np.inf
        return proposals

    def model(self, evidence: Evidence, design_size: int, rank_weight: float) -> Model:
        # Fitting costs as much as twenty proposals, so it is done each time that the scores grow by a quarter.
        scored = evidence.scored
        growths = int(np.log(len(scored)) / np.log(1.25))
        scores_to_fit = min(len(scored), int(1.25**growths) + 1)
        trials_to_fit = int(scored[scores_to_fit - 1]) + 1
        view = View(design_size, rank_weight, self._method.max_settings)
        if self._kernel is None or self._kernel_key != (trials_to_fit, view):
            self._kernel = kernel_for(evidence.first(trials_to_fit), view)
            self._kernel_key = (trials_to_fit, view)
        return Model(evidence, self._kernel, view)


def _most_promising(model: Model, evidence: Evidence, optimism: float) -> NDArray:
    """The first trials of the 20 tried settings with the best upper bounds, from the best down."""
    good = model.firsts[np.argsort(-model.posterior.fitted, kind="stable")[:100]]
    points = evidence.points[good]
    posterior = model.posterior.at(points)
    return good[np.argsort(model.penalty(points) - posterior.mean - optimism * posterior.deviation)[:20]]


def _near(leaders: NDArray, rng: np.random.Generator) -> NDArray:
    """Positions around the leaders, at short and long distances."""
    centres = leaders.repeat(40, axis=0)
    moved = centres + rng.normal(size=centres.shape) * rng.choice([0.03, 0.1, 0.25], (len(centres), 1))
    unused = np.isnan(moved)
    if unused.any():  # another branch may need them
        moved[unused] = rng.random(unused.sum())
    reflected = 1 - np.abs(1 - np.abs(moved) % 2)
    return np.where(rng.random(moved.shape) < 0.5, moved.clip(0, 1), reflected)  # the best value may be a bound
