"""DBSCAN on the plane, with scikit-learn's names."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dense.clustering.estimator import Estimator
from dense.clustering.inputs import plane_columns, plane_length, whole_number
from dense.clustering.partition import partition
from dense.clustering.space import plane
from dense.core.arrays import Ints


@dataclass(eq=False)
class DBSCAN(Estimator):
    """Exact DBSCAN of an (n, 2) table by Euclidean distance.

    Cores and noise are scikit-learn's. A border point joins its nearest core, and on a tie the greater one, so
    `labels_` does not depend on the order of the rows.

    >>> DBSCAN(eps=1, min_samples=2).fit([[0, 0], [0, 1], [5, 5]]).labels_.tolist()
    [0, 0, -1]
    """

    eps: float = 0.5
    min_samples: int = 5

    def fit_predict(self, X: ArrayLike, y: object = None) -> Ints:
        space, min_samples = plane(plane_length(self.eps, "eps")), whole_number(self.min_samples, "min_samples")
        found = partition(space, *plane_columns(X), min_samples)
        self.labels_: Ints = found.labels
        self.core_sample_indices_: Ints = np.sort(found.core_rows).astype(np.int64)
        return self.labels_
