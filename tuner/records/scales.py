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


def by_reference(scores: ArrayLike, reference: ArrayLike) -> NDArray:
    """As `among`, but a higher score always counts for more, though no score of the reference lies between the two.

    Each of n reference scores moves the share by 1 / n. Here that step is spread over the gaps beside it, and half a
    step over all that lies beyond each end. So this equals `among` for the reference's own scores, and is within half
    a step of it for any other.
    """
    values = np.asarray(scores, float)
    ordered = np.sort(np.asarray(reference, float))
    places = np.interp(values, ordered, np.arange(len(ordered)) + 0.5)
    beyond = (values - values.clip(ordered[0], ordered[-1])) / (np.ptp(ordered) or 1)
    places += np.arctan(beyond) / np.pi
    return np.where(np.isin(values, ordered), among(values, ordered), places / len(ordered))
