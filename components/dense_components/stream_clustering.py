"""The components that cluster from a fading summary."""

from typing import Any

from pydantic import Field

from dense.core.units import Radius, parse_duration_us
from dense.graph.component import Port, Step, StepContext
from dense.graph.ports import Clustered
from dense.graph.settings import Duration, Length
from dense.online.regional import Fading, cluster_stream
from dense.presence.settle import Presence
from dense.regions.exchange import Stage


class StreamClustering(Step):
    """Dense places in a flow of points, such as check-ins or pickups, from a summary that fades.

    The coordinator's state is the `eps` that the regions' summaries were learnt under.
    """

    inputs = (Port.FIXES,)
    output = Port.CLUSTERS
    takes_points = True

    eps: Length = Field(description="How far apart neighbours may be, such as 100m")
    min_points: int = Field(ge=1, le=10**9, description="The faded weight within eps that makes a place dense")
    half_life: Duration = Field("20m", description="A point's weight halves in this time. Keep it below the ttl")

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        return [{"eps": "100m", "min_points": 5}]

    def run(self, context: StepContext, presence: Presence) -> Stage[Clustered]:
        eps = Radius.parse(self.eps)
        afresh = yield from context.region.broadcast(context.shared != self.eps)
        context.shared = self.eps
        fading = Fading(eps, self.min_points, parse_duration_us(self.half_life), context.period_us)
        memory = None if afresh else context.local
        context.local, labels = yield from cluster_stream(
            context.region, fading, memory, presence.fixes, fresh=presence.fresh | afresh, end_us=context.end_us
        )
        return Clustered(labels, eps, self.min_points)
