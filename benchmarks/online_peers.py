"""River's stream clusterers behind `partial_fit` and `predict`."""

import numpy as np
from river import cluster
from river.cluster.denstream import label_reachable
from scipy.spatial import KDTree


class River:
    """River's `predict_one` picks the nearest cluster centre, which no curved shape survives, and never says noise.

    With `reach`, a point instead gets the cluster of the nearest micro-cluster within it, as DENSE's models do.
    """

    def __init__(self, model: cluster.DenStream | cluster.DBSTREAM, reach: float | None) -> None:
        self.model, self.reach = model, reach

    def partial_fit(self, points: np.ndarray) -> None:
        for row in points.tolist():
            self.model.learn_one(dict(enumerate(row)))

    def predict(self, points: np.ndarray) -> np.ndarray:
        if self.reach is None:
            self.model.predict_one(dict(enumerate(points[0].tolist())))
            labelled = [(centre, label) for label, centre in self.model.centers.items()]
        else:
            labelled = self._micro_clusters()
        if not labelled:
            return np.full(len(points), -1)
        centres = [[centre[axis] for axis in range(points.shape[1])] for centre, _ in labelled]
        nearest = KDTree(centres).query(points, distance_upper_bound=self.reach or np.inf)[1]
        return np.array([*(label for _, label in labelled), -1])[nearest]

    def _micro_clusters(self) -> list[tuple[dict[int, float], int]]:
        model = self.model
        if isinstance(model, cluster.DenStream):
            labels = label_reachable(model.p_micro_clusters.values(), model._query_neighbors)
            return [(micro.center, label) for micro, label in labels.items()]
        links = model._shared_density_neighbors()
        strong = [key for key, micro in model.micro_clusters.items() if micro.weight >= model.minimum_weight]
        labels = label_reachable(strong, lambda key: links.get(key, ()))
        return [(model.micro_clusters[key].center, label) for key, label in labels.items()]
