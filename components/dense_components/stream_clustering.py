"""The components that cluster from a fading summary."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field

from dense.core.arrays import Floats, Ints
from dense.core.sphere import unit_vectors
from dense.core.units import EARTH_RADIUS_M, SECOND_US, Radius, parse_duration_us
from dense.graph.component import Clusterer, StepContext
from dense.graph.ports import Clustered
from dense.graph.settings import Duration, Length
from dense.online.algorithms import RTDBStream
from dense.online.regional import Fading, cluster_stream
from dense.presence.settle import Presence
from dense.regions.exchange import Region, Stage, run_alone


class StreamClustering(Clusterer):
    """Dense places in a flow of points, such as check-ins or pickups, from a summary that fades.

    The coordinator's state is the `eps` that the regions' summaries were learnt under.
    """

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

    def recover(self, context: StepContext, parcels: Iterator[bytes], *inputs: Any) -> None:
        """Learn the period's points, as a region on its own would. The next plan sends each cell to its owner."""
        fading = Fading(Radius.parse(self.eps), self.min_points, parse_duration_us(self.half_life), context.period_us)
        fixes, fresh = context.presence.fixes, context.presence.fresh
        stage = cluster_stream(Region(), fading, context.local, fixes, fresh=fresh, end_us=context.end_us)
        context.local, _ = run_alone(stage)


class RTDBStreamClustering(Clusterer):
    """Clusters of any shape, from the fading micro-clusters of RTDBStream (Reddy and Bindu)."""

    takes_points = True

    eps: Length = Field(description="A point joins the nearest micro-cluster within this distance, such as 50m")
    min_points: int = Field(ge=1, le=10**9, description="The paper's mu: the faded weight that makes a place dense")
    beta: float = Field(0.25, ge=0.001, le=1, description="A micro-cluster starts at this share of min_points")
    half_life: Duration = Field("20m", description="A point's weight halves in this time. Keep it below the ttl")

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        return [{"eps": "100m", "min_points": 5}]

    def learn(self, summary: bytes | None, *, lat: Floats, lon: Floats, time_us: Ints) -> bytes:
        if summary is None:
            decay = SECOND_US / parse_duration_us(self.half_life)
            model = RTDBStream(eps=Radius.parse(self.eps).value, mu=self.min_points, beta=self.beta, decay=decay)
        else:
            model = RTDBStream.from_bytes(summary)
        return model.partial_fit(self._points(lat, lon), t=time_us / SECOND_US).to_bytes()

    def labels(self, *, lat: Floats, lon: Floats, summary: bytes = b"") -> Ints:
        """Label the devices. A cluster needs half of `min_points` present, so one device that stays put is none."""
        labels = RTDBStream.from_bytes(summary).predict(self._points(lat, lon))
        _, cluster, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        return np.where(sizes[cluster] >= self.min_points / 2, labels, -1)

    def _points(self, lat: Floats, lon: Floats) -> Floats:
        if Radius.parse(self.eps).flat:
            return np.column_stack([lat, lon])
        return unit_vectors(lat=lat, lon=lon) * EARTH_RADIUS_M
