"""The component that clusters devices exactly."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from dense.core.units import Radius
from dense.graph.component import Port, Step, StepContext
from dense.graph.ports import Clustered
from dense.graph.settings import Length
from dense.regions.exchange import Stage

if TYPE_CHECKING:
    from dense.presence.settle import Presence


class DynamicClustering(Step):
    """Each period's dense groups of devices, exactly as DBSCAN finds them."""

    inputs = (Port.FIXES,)
    output = Port.CLUSTERS

    eps: Length = Field(description="How far apart neighbours may be, such as 100m; `dense tune` suggests one")
    min_points: int = Field(ge=1, le=10**9, description="How many neighbours, itself included, make a device a core")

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
