"""OPTICS on the plane, with scikit-learn's names."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from dense.clustering.dbscan import Estimator
from dense.clustering.inputs import LONGEST, plane_columns, plane_length, whole_number
from dense.clustering.optics.ordering import Ordering, order
from dense.clustering.space import NOISE
from dense.core.arrays import Ints
from dense.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_NOISE_COLOUR = "#cccccc"


@dataclass(eq=False, kw_only=True)
class OPTICS(Estimator):
    """Orders an (n, 2) table so that its clusters at every radius up to `max_eps` can be read off.

    `fit` sets `ordering_`, and by row `core_distances_`, `reachability_` and `predecessor_`, all as scikit-learn does.
    `labels_` is the cut at `eps`, or at `max_eps` if that is None.

    >>> model = OPTICS(max_eps=5, min_samples=2).fit([[0, 0], [1, 0], [4, 0], [5, 0]])
    >>> model.labels_.tolist(), model.cut(2).tolist()
    ([0, 0, 0, 0], [0, 0, 1, 1])
    """

    max_eps: float = math.inf
    min_samples: int = 5
    eps: float | None = None

    def fit_predict(self, X: ArrayLike, y: object = None) -> Ints:
        reach, min_samples = _length(self.max_eps, "max_eps"), whole_number(self.min_samples, "min_samples")
        first, second = plane_columns(X)
        found = Ordering(np.empty(0, np.int64), first, second, np.empty(0, np.int64))
        if len(first):
            found = order(reach, first, second, min_samples)
        self.ordering_, self.core_distances_, self.reachability_, self.predecessor_ = found
        self._reach = reach
        self.labels_ = self.cut(self.max_eps if self.eps is None else self.eps)
        return self.labels_

    def cut(self, eps: float) -> Ints:
        """The labels at a radius up to `max_eps`, or -1 for noise.

        Cores are grouped exactly as by DBSCAN. A border point that comes before all its cores in the order is noise.
        """
        if not hasattr(self, "ordering_"):
            raise InputError("This OPTICS has no ordering yet. Call fit(X) first.")
        eps = _length(eps, "eps")
        if eps > self._reach:
            raise InputError(
                f"eps is above max_eps, {self._reach:g}. Give a smaller eps, or fit with a larger max_eps."
            )
        apart, core = self.reachability_ > eps, self.core_distances_ <= eps
        labels = np.empty(len(core), np.int64)
        labels[self.ordering_] = np.cumsum((apart & core)[self.ordering_]) - 1
        labels[apart & ~core] = NOISE
        return labels

    def plot(self, eps: float | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the reachability plot, in which clusters are valleys, coloured by the cut at `eps`."""
        from matplotlib import pyplot

        eps = next(length for length in (eps, self.eps, self.max_eps) if length is not None)
        labels, reachability = self.cut(eps)[self.ordering_], self.reachability_[self.ordering_]
        ax = ax or pyplot.subplots(figsize=(10, 3.5), layout="constrained")[1]
        top = 1.1 * max(reachability[np.isfinite(reachability)].max(initial=0), eps if eps < math.inf else 0) or 1.0
        heights = np.minimum(reachability, top)  # a point that nothing reaches runs off the top
        shades = np.where(labels == NOISE, len(_COLOURS), labels % len(_COLOURS))
        for shade, colour in enumerate((*_COLOURS, _NOISE_COLOUR)):
            bars = np.append(np.where(shades == shade, heights, 0), 0)
            ax.fill_between(np.arange(len(bars)), bars, step="post", color=colour, linewidth=0)
        if eps < math.inf:
            ax.axhline(eps, color="black", linestyle="--", linewidth=1)
        ax.set(xlim=(0, max(len(labels), 1)), ylim=(0, top), xlabel="Points in OPTICS order", ylabel="Reachability")
        ax.set_title(f"Clusters at eps = {eps:g}: {labels.max(initial=NOISE) + 1:,} (noise is grey)")
        return ax


def _length(value: float, name: str) -> float:
    return LONGEST if value == math.inf else plane_length(value, name)
