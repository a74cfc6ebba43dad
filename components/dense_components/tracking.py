"""event-tracking"""

from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from pydantic import Field

from dense.core.units import Radius
from dense.graph.component import Context, Port, Step, StepContext
from dense.graph.graph import ComponentSpec, Graph
from dense.graph.ports import Clustered, Tracked
from dense.graph.settings import Attachment
from dense.regions.exchange import Stage

if TYPE_CHECKING:
    from dense.events.settings import Tracking
    from dense.events.zones import Zones


class EventTracking(Step):
    """Follows gatherings from period to period, and tells unusual ones from routine ones.

    Its state is a dictionary: `state` is the tracker's own, `under` the settings that it was learnt under, and
    `imported` the saved routine that it started from.
    """

    inputs = (Port.CLUSTERS,)
    output = Port.EVENTS
    local_time = True

    routine: bool = Field(True, description="Whether to learn what is usual. If not, every event is of unknown kind")
    sensitivity: float = Field(1.0, ge=0.01, le=100, description="2 lets about twice as many chance surges through")
    zones: Attachment | None = Field(None, description="A GeoJSON file of areas in which nothing is an event")
    saved_routine: Attachment | None = Field(None, description="A routine saved by `dense detect`, to start from")

    def check(self, context: Context) -> None:
        _ = self._zones

    def check_within(self, graph: Graph, part: ComponentSpec) -> None:
        if self._saved is not None:
            from dense.events.state import import_routine

            eps = graph.part(part.inputs[0]).settings["eps"]
            import_routine(self._settings([eps, 1, graph.period_us, graph.tz, True]), self._saved)

    @cached_property
    def _zones(self) -> "Zones | None":
        if self.zones is None:
            return None
        from dense.traces.formats.zone_file import read_zones

        return self.zones.read(read_zones)

    @cached_property
    def _saved(self) -> Any:
        if self.saved_routine is None:
            return None
        from dense.traces.formats.routine_file import read_routine

        return self.saved_routine.read(read_routine)

    @cached_property
    def _saved_digest(self) -> bytes | None:
        return blake2b(self.saved_routine.base64.encode(), digest_size=8).digest() if self.saved_routine else None

    def run(self, turn: StepContext, clustered: Clustered) -> Stage[Tracked]:
        from dense.events.follow import follow

        under = [str(clustered.eps), clustered.min_points, turn.period_us, turn.tz, self.routine]
        settings, region = self._settings(under), turn.region
        local, shared = self._restore(turn, under)
        if self.saved_routine is not None:
            from dense.events.state import RegionRoutine, import_routine

            if (yield from region.broadcast((turn.shared or {}).get("imported") != self._saved_digest)):
                local, region = RegionRoutine(), replace(region, replanned=True)
                if region.coordinates:
                    local, imported = import_routine(settings, self._saved)
                    shared = replace(imported, open=shared.open)
        followed = yield from follow(
            region,
            settings,
            local,
            shared,
            end_us=turn.end_us,
            present=turn.presence.fixes,
            labels=clustered.labels,
            membership=turn.marks,
        )
        turn.local = {"under": under, "state": followed.local}
        turn.shared = {"under": under, "state": followed.shared, "imported": self._saved_digest}
        turn.marks, turn.published = followed.membership, followed.period
        return Tracked(followed.events, followed.kinds, followed.period, clustered.eps)

    def _settings(self, under: list[Any]) -> "Tracking":
        from dense.events.settings import Tracking

        eps, min_points, period_us, tz, routine = under
        return Tracking(Radius.parse(eps), min_points, period_us, tz, routine, self.sensitivity, self._zones)

    def _restore(self, turn: StepContext, under: list[Any]) -> tuple[Any, Any]:
        """The region's and the coordinator's state, less what a change of settings has made wrong."""
        from dense.events import state

        local = turn.local["state"] if turn.local else state.RegionRoutine()
        shared = turn.shared["state"] if turn.shared else state.TrackingState()
        before = (turn.shared or turn.local or {}).get("under", under)
        if before == under:
            return local, shared
        return state.carry_over(self._settings(before), self._settings(under), local, shared)
