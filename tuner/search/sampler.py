"""A sampler for scores that are noisy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc, rankdata

from tuner.search.cube import Cube
from tuner.search.gaussian_process import Kernel, Observations, Posterior, fit_kernel

_MAX_PENDING = 100


class NoiseAwareSampler:
    """Proposes the setting with the best upper confidence bound, under a model that expects noise.

    The bound is mean + optimism × deviation, as in GP-UCB (Srinivas et al., 2010, arXiv 0912.3995). A proposal
    depends on the seed and the trials before it, and on no state.

    :param settle: in a conditional space, gives the candidates that are allowed, with NaN for what each leaves unused
    :param design_size: how many trials go to a Sobol design, before the model is used
    :param max_settings: how many settings the model holds at most
    :param revisit: whether it may propose a setting again, so that more seeds go to settings that could win
    """

    def __init__(
        self,
        cube: Cube,
        settle: Callable[[NDArray], NDArray],
        *,
        seed: int,
        design_size: int,
        optimism: float,
        max_settings: int,
        revisit: bool,
    ) -> None:
        self._cube, self._settle, self._seed, self._revisit = cube, settle, seed, revisit
        self._design_size, self._optimism, self._max_settings = design_size, optimism, max_settings
        self._design = qmc.Sobol(cube.dimensions, seed=seed).random(2048)
        self._kernel: tuple[int, Kernel] | None = None  # a cache, with the number of trials behind it

    def propose(self, positions: NDArray, scores: NDArray) -> NDArray | int:
        """A position, or the index of an earlier trial to repeat. The trials with a score come first."""
        number = len(positions)
        if number < self._design_size or len(scores) < 3:
            return self._design[number]
        kernel, seen, firsts = self._model(positions, scores)
        in_flight = positions[len(scores) :][-_MAX_PENDING:]
        posterior = Posterior(kernel, seen, pending=self._cube.features(in_flight))
        rng = np.random.default_rng([self._seed, number])

        def bound(candidates: NDArray) -> NDArray:
            mean, deviation = posterior.at(self._cube.features(candidates))
            return mean + self._optimism * deviation

        tried = bound(positions[firsts])
        leaders = positions[firsts[np.argsort(-tried, kind="stable")[:5]]]
        candidates = self._settle(np.vstack([rng.random((200, positions.shape[1])), _near(leaders, rng)]))
        fresh = bound(candidates)
        if not len(fresh) or (self._revisit and tried.max() >= fresh.max()):
            return int(firsts[tried.argmax()])
        return candidates[fresh.argmax()]

    def estimates(self, positions: NDArray, scores: NDArray) -> dict[int, float]:
        """How good each setting is believed to be, by the index of its first trial. Only the order counts."""
        kernel, seen, firsts = self._model(positions, scores)
        mean, _ = Posterior(kernel, seen, pending=seen.points[:0]).at(seen.points)
        return dict(zip(firsts.tolist(), mean.tolist(), strict=True))

    def _model(self, positions: NDArray, scores: NDArray) -> tuple[Kernel, Observations, NDArray]:
        # Fitting costs as much as ten proposals, so it is done each time that the trials grow by a fifth.
        growths = int(np.log(len(scores)) / np.log(1.2))
        n = min(len(scores), int(1.2**growths) + 1)
        if self._kernel is None or self._kernel[0] != n:
            self._kernel = n, fit_kernel(self._observe(positions[:n], scores[:n])[0])
        return self._kernel[1], *self._observe(positions[: len(scores)], scores)

    def _observe(self, positions: NDArray, scores: NDArray) -> tuple[Observations, NDArray]:
        """Runs pooled by setting, and the first trial of each of those settings."""
        values = _standardise(scores)
        rows = np.ascontiguousarray(positions).view(f"V{positions.shape[1] * 8}").ravel()  # as bytes, for speed
        _, firsts, setting, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
        means = np.bincount(setting, values) / counts
        scatter = np.bincount(setting, (values - means[setting]) ** 2)
        shrunk = means * counts / (counts + 1)  # towards the overall mean, which is 0
        keep = _subset(firsts, shrunk, self._max_settings)
        points = self._cube.features(positions[firsts[keep]])
        return Observations(points, means[keep], counts[keep], scatter[keep].sum()), firsts[keep]


def _standardise(scores: NDArray) -> NDArray:
    """Mostly the scores themselves, since their mean is the goal, and partly their ranks, which no outlier sways.

    A run without a score counts as a little worse than the worst.
    """

    def unit(values: NDArray) -> NDArray:
        return (values - values.mean()) / (values.std() or 1)

    worst = scores[np.isfinite(scores)].min(initial=np.inf)
    bounded = scores.clip(min=worst) if np.isfinite(worst) else np.zeros(len(scores))
    normal_ranks = ndtri((rankdata(scores) - 0.5) / len(scores))
    return unit(3 * unit(bounded) + unit(normal_ranks))


def _subset(firsts: NDArray, merit: NDArray, most: int) -> NDArray:
    """At most that many settings: the best, the latest, and the others evenly through time."""
    by_time = np.argsort(firsts)
    if len(firsts) <= most:
        return by_time
    quarter = most // 4
    kept = np.union1d(np.argsort(-merit, kind="stable")[:quarter], by_time[-quarter:])
    others = by_time[~np.isin(by_time, kept)]
    return np.r_[kept, others[np.linspace(0, len(others) - 1, most - len(kept)).astype(int)]]


def _near(leaders: NDArray, rng: np.random.Generator) -> NDArray:
    """Positions around the leaders, at short and long distances."""
    centres = leaders.repeat(40, axis=0)
    moved = centres + rng.normal(size=centres.shape) * rng.choice([0.05, 0.15, 0.4], (len(centres), 1))
    if (unused := np.isnan(moved)).any():  # another branch may need them
        moved[unused] = rng.random(unused.sum())
    return 1 - np.abs(1 - np.abs(moved) % 2)  # reflected at the walls, since clipping would crowd the corners
