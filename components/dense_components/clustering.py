"""The component that clusters devices exactly."""

from typing import TYPE_CHECKING, Any

from dense.core.units import Radius
from dense.graph.component import Clusterer, StepContext
from dense.graph.ports import Clustered
from dense.regions.exchange import Stage

if TYPE_CHECKING:
    from dense.presence.settle import Presence


class DynamicClustering(Clusterer):
    """Each period's dense groups of devices, exactly as DBSCAN finds them.

    It replaces `run`, so that each region clusters its own devices instead of having them gathered.
    """

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        return [{"eps": "100m", "min_points": 5}]

    def run(self, context: StepContext, presence: "Presence") -> Stage[Clustered]:
        from dense.clustering.regional import cluster_region

        fixes, eps = presence.fixes, Radius.parse(self.eps)
        labels = yield from cluster_region(
            context.region, lat=fixes.lat, lon=fixes.lon, eps=eps, min_points=self.min_points
        )
        return Clustered(labels, eps, self.min_points)
