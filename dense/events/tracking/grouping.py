"""Which of the regions' pieces make up each of a period's gatherings.

A surge that accounts for a whole cluster is one gathering with it. A surge inside a cluster that would be there
anyway is a gathering of its own, beside that cluster's.

Tables by cluster or by surge have one row more, at -1, for the pieces that have none.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dense.core.arrays import Bools, Columns, Floats, Ints, distinct, group_sums
from dense.core.compiled import lean_kernel
from dense.events.grid import excess_score
from dense.events.settings import Tracking
from dense.events.tracking.pieces import IGNORED, NO_SURGE, ONE_DEVICE, Pieces

_SWAMPED = 4  # a surge that multiplies a cluster by this accounts for it
_OVERSIZED = 2.5  # a cluster this many times what is tolerated may be a surge as a whole
_SMALL_PART = 3  # a crush holds at most one in so many of its cluster


@dataclass(frozen=True, eq=False)
class Grouping:
    """Which gathering each cluster and piece is part of, or -1. Plain clusters come before surges."""

    of_cluster: Ints
    by_cluster: Ints  # for each piece, its cluster's gathering
    by_surge: Ints  # for each piece, its surge's gathering, unless that is its cluster's too
    scores: Floats  # of the gatherings that are surges
    count: int

    @property
    def of_piece(self) -> Ints:
        return np.where(self.by_surge >= 0, self.by_surge, self.by_cluster)

    @cached_property
    def maps(self) -> tuple[Ints, ...]:
        """The maps from pieces to gatherings that are needed. None is, if each piece is the gathering of its row."""
        if np.count_nonzero(self.by_surge >= 0):
            return self.by_cluster, self.by_surge
        return (self.by_cluster,) if np.count_nonzero(self.by_cluster != np.arange(len(self.by_cluster))) else ()


@dataclass(frozen=True, eq=False)
class _ClusterTotals(Columns):
    """What each cluster's pieces add up to."""

    size: Ints  # outside ignored zones
    ignored: Ints
    calm: Ints  # of its size, the devices that are in no surge
    tolerated: Ints  # for those
    stands: Bools  # enough of it lies outside ignored zones
    oversized: Floats  # its score, if it is far too large for its place even outside any surge, as a thin crowd is


def group(pieces: Pieces, scores: Floats, settings: Tracking, *, threshold: float | None) -> Grouping:
    """Group the pieces, given the surges' `scores`. With no `threshold` there is no routine, and surges are crushes."""
    label, counted, min_points = pieces.label, pieces.surge != IGNORED, settings.min_points
    clusters = _ClusterTotals.zeros(int(label.max(initial=-1)) + 2)
    _add_up(pieces.arrays, min_points, clusters.arrays)
    size, stands = clusters.size, clusters.stands
    oversized = clusters.oversized >= (np.inf if threshold is None else threshold)
    if not (len(scores) or np.count_nonzero(oversized)):
        of_cluster = stands.cumsum() * stands - 1
        by_cluster = np.where(counted, of_cluster[label], -1)
        return Grouping(of_cluster[:-1], by_cluster, np.full(len(label), -1), scores, int(np.count_nonzero(stands)))
    surge, cause = np.maximum(pieces.surge, -1), np.full(len(size), -1)
    if threshold is None:
        surge = _crushes(pieces, surge, size)
    else:
        cause = _causes(pieces, surge, size, min_points)
        oversized &= cause < 0
        cause[oversized] = len(scores) + np.arange(np.count_nonzero(oversized))
        surge, scores = _absorb(pieces, surge, cause), np.concatenate([scores, clusters.oversized[oversized]])
    least = settings.least_crush if threshold is None else min_points
    enough = group_sums(surge, pieces.size, len(scores) + 1) >= least
    enough[cause] = True
    surge = np.where(enough[surge], surge, -1)
    plain, kept = stands & (cause < 0), distinct(surge[surge >= 0])
    plains, of_surge = np.count_nonzero(plain), np.full(len(scores) + 1, -1)
    of_surge[kept] = plains + np.arange(len(kept))
    of_cluster = np.where(plain, plain.cumsum() - 1, np.where(stands, of_surge[cause], -1))
    by_cluster = np.where(counted, of_cluster[label], -1)
    by_surge = np.where(of_surge[surge] == by_cluster, -1, of_surge[surge])
    return Grouping(of_cluster[:-1], by_cluster, by_surge, scores[kept], int(plains) + len(kept))


@lean_kernel
def _add_up(pieces: Pieces, min_points: int, clusters: _ClusterTotals) -> None:
    for piece, label in enumerate(pieces.label):
        (clusters.ignored if pieces.surge[piece] == IGNORED else clusters.size)[label] += pieces.size[piece]
        if pieces.surge[piece] == NO_SURGE:
            clusters.calm[label] += pieces.size[piece]
            clusters.tolerated[label] += pieces.tolerated[piece]
    for label in range(len(clusters.size) - 1):
        clusters.stands[label] = clusters.size[label] >= min_points or not clusters.ignored[label]
        tolerated = clusters.tolerated[label] / ONE_DEVICE
        if clusters.stands[label] and clusters.calm[label] > _OVERSIZED * tolerated > 0:
            clusters.oversized[label] = excess_score(float(clusters.calm[label]), tolerated)


def overlaps(pieces: Pieces, surge: Ints) -> tuple[Ints, Ints, Ints]:
    """Each cluster and surge that share devices, and how many."""
    inside = (pieces.label >= 0) & (surge >= 0)
    pairs, pair = np.unique(pieces.label[inside] << 32 | surge[inside], return_inverse=True)
    return pairs >> 32, pairs & 0xFFFFFFFF, group_sums(pair, pieces.size[inside], len(pairs))


def _causes(pieces: Pieces, surge: Ints, size: Ints, min_points: int) -> Ints:
    """The surge that accounts for each cluster: surges cover half of it, and without them little would be left."""
    clusters, surges, shared = overlaps(pieces, surge)
    excess = group_sums(pieces.label, (pieces.size * ONE_DEVICE - pieces.expected) * (surge >= 0), len(size))
    expected = group_sums(pieces.label, pieces.expected * (pieces.surge != IGNORED), len(size))
    rest = np.minimum(size * ONE_DEVICE - excess, 2 * expected) // ONE_DEVICE
    cause, by_share = np.full(len(size), -1), np.argsort(shared, kind="stable")
    cause[clusters[by_share]] = surges[by_share]
    uncovered = 2 * group_sums(clusters, shared, len(size)) < size
    cause[(rest >= np.maximum(min_points, size // _SWAMPED)) | uncovered] = -1
    return cause


def _absorb(pieces: Pieces, surge: Ints, cause: Ints) -> Ints:
    """Each piece's surge, when one that accounts for clusters takes all of them, and no unclustered devices."""
    causing = np.zeros(max(surge.max(initial=-1), cause.max()) + 2, np.bool_)
    causing[cause] = True
    dropped = ((pieces.label < 0) & causing[surge]) | (pieces.surge == IGNORED)
    return np.where(dropped, -1, np.where(cause[pieces.label] >= 0, cause[pieces.label], surge))


def _crushes(pieces: Pieces, surge: Ints, size: Ints) -> Ints:
    """Each piece's surge, when a surge counts only as a small part of a cluster."""
    clusters, surges, shared = overlaps(pieces, surge)
    return np.where(np.isin(surge, surges[_SMALL_PART * shared > size[clusters]]) | (pieces.label < 0), -1, surge)
