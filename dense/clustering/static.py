"""Clustering positions on the globe from scratch."""

from numpy.typing import ArrayLike

from dense.clustering.inputs import positions, whole_number
from dense.clustering.partition import partition
from dense.clustering.space import space_of
from dense.core.arrays import Ints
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
