"""DBSCAN from scratch: `cluster` on the globe, and `DBSCAN` on the plane with scikit-learn's names."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dense.clustering.inputs import plane_columns, plane_length, positions, whole_number
from dense.clustering.partition import partition
from dense.clustering.space import plane, space_of
from dense.core.arrays import Ints
from dense.core.errors import InputError
from dense.core.units import Radius


def cluster(*, lat: ArrayLike, lon: ArrayLike, eps: str | Radius, min_points: int) -> Ints:
    """Label each device with its cluster, or with -1 for noise.

    Devices within `eps` ("300m", or "0.01deg" for flat degrees) are neighbours. A core has at least `min_points`
    neighbours, itself included, and neighbouring cores share a cluster. A border device joins its nearest core, and on
    a tie the one with the greater (lat, lon). Clusters are numbered from 0, south to north by their northernmost
    cores, so labels do not depend on the order of the rows.

    >>> cluster(lat=[60, 60, 61], lon=[10, 10.001, 10], eps="80m", min_points=2).tolist()
    [0, 0, -1]
    """
    return partition(space_of(Radius.parse(eps)), *positions(lat, lon), whole_number(min_points, "min_points")).labels


@dataclass(eq=False)
class Estimator(ABC):
    """The methods of a scikit-learn clusterer, for subclasses that declare their parameters as fields."""

    @abstractmethod
    def fit_predict(self, X: ArrayLike, y: object = None) -> Ints:
        """Fit, and return `labels_`. `y` is ignored."""

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self.fit_predict(X)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return asdict(self)

    def set_params(self, **parameters: Any) -> Self:
        if unknown := parameters.keys() - self.get_params().keys():
            raise InputError(f"{type(self).__name__} has no {min(unknown)}. It takes {', '.join(self.get_params())}.")
        vars(self).update(parameters)
        return self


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
