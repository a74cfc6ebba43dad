"""How well labels match known classes."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Ints


@dataclass(frozen=True)
class Scores:
    """Purity alone rewards shattering and calling points noise, so the three belong together."""

    purity: float  # the mean over clusters of the commonest class's share; 0 with no cluster
    rand_index: float  # adjusted, over all points, with noise as one more cluster
    clustered: float  # the share of points that are not noise

    @classmethod
    def of(cls, classes: NDArray[Any], labels: Ints) -> "Scores":
        truth = np.unique(classes, return_inverse=True)[1]
        pairs, together = np.unique((labels + 1) * len(truth) + truth, return_counts=True)
        cluster = pairs // len(truth)
        starts = np.flatnonzero(np.diff(cluster, prepend=-1))
        sizes = np.add.reduceat(together, starts)
        shares = (np.maximum.reduceat(together, starts) / sizes)[cluster[starts] > 0]
        both, found, known = _pairs(together), _pairs(sizes), _pairs(np.bincount(truth))
        chance = found * known / max(len(truth) * (len(truth) - 1), 1)
        room = (found + known) / 2 - chance
        index = (both - chance) / room if room > 1e-9 * chance else 1.0
        return cls(float(shares.mean()) if len(shares) else 0.0, index, float(np.mean(labels >= 0)))

    @classmethod
    def mean(cls, windows: "list[Scores]") -> "Scores":
        return cls(*np.mean([astuple(each) for each in windows], axis=0).tolist())

    def __str__(self) -> str:
        return f"purity {self.purity:.1%}, adjusted Rand index {self.rand_index:.3f}, clustered {self.clustered:.1%}"


def _pairs(sizes: Ints) -> float:
    return float((sizes * (sizes - 1.0)).sum())
