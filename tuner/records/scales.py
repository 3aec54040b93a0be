"""Putting the scores of several tasks on one scale."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def within_range(scores: ArrayLike, score_range: Sequence[float]) -> NDArray:
    """The two ends of the range count as 0 and 1. Scores beyond them are not clipped."""
    zero, one = score_range
    return (np.asarray(scores, float) - zero) / (one - zero)


def among(scores: ArrayLike, reference: ArrayLike) -> NDArray:
    """The share of the reference that lies below each score, with ties counting half.

    This is the normalisation of Patterson et al. (2024, arXiv 2407.18840). No rescaling of a task changes it.
    """
    ordered = np.sort(np.asarray(reference, float))
    below = np.searchsorted(ordered, scores, "left")
    up_to = np.searchsorted(ordered, scores, "right")
    return (below + up_to) / (2 * len(ordered))
