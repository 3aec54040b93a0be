"""A sampler for scores that are noisy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc

from tuner.search.cube import Cube
from tuner.search.gaussian_process import Kernel
from tuner.search.method import Method
from tuner.search.model import Evidence, Model, View, kernel_for

_DESIGN_POINTS = 2048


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
        self._cube, self._settle, self._method, self._seed, self._revisit = cube, settle, method, seed, revisit
        self._design = qmc.Sobol(cube.dimensions, seed=seed).random(_DESIGN_POINTS)
        self._kernel: tuple[tuple[int, View], Kernel] | None = None  # a cache, with what it was fitted on

    def propose(self, positions: NDArray, evidence: Evidence, count: int, planned: int) -> list[NDArray | int]:
        """Each is a position, or the index of an earlier trial to repeat. The search has `planned` proposals in all."""
        number, design_size = len(positions), self._method.design_size(planned)
        if number < design_size or len(evidence.scored) < 3:
            return [self._design[(number + k) % _DESIGN_POINTS] for k in range(count)]
        model = self.model(evidence, planned, self._method.rank_weight)
        rng = np.random.default_rng([self._seed, number])
        spent = min((number - design_size) / max(planned - design_size, 1), 1)
        first, last = self._method.optimism
        optimism, inward = first + (last - first) * spent, self._method.inward * (1 - spent)

        promising = model.firsts[np.argsort(-model.posterior.fitted, kind="stable")[:100]]
        posterior = model.posterior.at(points := evidence.points[promising])
        tried = promising[np.argsort(model.penalty(points) - posterior.mean - optimism * posterior.deviation)[:20]]
        fresh = self._settle(np.vstack([rng.random((200, positions.shape[1])), _near(positions[tried[:5]], rng)]))
        tried = tried if self._revisit or not len(fresh) else tried[:0]
        points = np.vstack([evidence.points[tried], self._cube.features(fresh)])
        posterior, penalty = model.posterior.at(points), model.penalty(points)
        bonus = optimism + inward * self._cube.centrality(np.vstack([positions[tried], fresh]))

        proposals: list[NDArray | int] = []
        for _ in range(count):
            best = int(np.argmax(posterior.mean - penalty + bonus * posterior.deviation))
            proposals.append(int(tried[best]) if best < len(tried) else fresh[best - len(tried)])
            posterior.add_pending(best)
            penalty[best] += 0 if self._revisit else np.inf
        return proposals

    def model(self, evidence: Evidence, planned: int, rank_weight: float) -> Model:
        # Fitting costs as much as twenty proposals, so it is done each time that the scores grow by a quarter.
        scored, view = evidence.scored, View(self._method.design_size(planned), rank_weight, self._method.max_settings)
        growths = int(np.log(len(scored)) / np.log(1.25))
        fitted = int(scored[min(len(scored), int(1.25**growths) + 1) - 1]) + 1
        if self._kernel is None or self._kernel[0] != (fitted, view):
            self._kernel = (fitted, view), kernel_for(evidence.first(fitted), view)
        return Model(evidence, self._kernel[1], view)


def _near(leaders: NDArray, rng: np.random.Generator) -> NDArray:
    """Positions around the leaders, at short and long distances."""
    centres = leaders.repeat(40, axis=0)
    moved = centres + rng.normal(size=centres.shape) * rng.choice([0.03, 0.1, 0.25], (len(centres), 1))
    if (unused := np.isnan(moved)).any():  # another branch may need them
        moved[unused] = rng.random(unused.sum())
    reflected = 1 - np.abs(1 - np.abs(moved) % 2)
    return np.where(rng.random(moved.shape) < 0.5, moved.clip(0, 1), reflected)  # the best value may be a bound
