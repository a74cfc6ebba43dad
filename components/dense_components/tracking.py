"""The component that turns clusters into events."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from dense.core.arrays import Bools
from dense.core.fixes import Arrivals
from dense.core.units import Radius
from dense.graph.component import Context, Port, Step, StepContext
from dense.graph.graph import ComponentSpec, Graph
from dense.graph.ports import Clustered, Tracked
from dense.graph.settings import Attachment
from dense.presence.stops import with_recent_speeds
from dense.regions.exchange import Stage

if TYPE_CHECKING:
    from dense.events.named_places import NamedPlaces
    from dense.events.settings import Tracking
    from dense.events.state import SavedRoutine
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
    places: Attachment | None = Field(
        None, description="A GeoJSON file of named polygons and points, to name events after"
    )
    saved_routine: Attachment | None = Field(None, description="A routine saved by `dense detect`, to start from")

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        from dense.core.gazetteer import bearings_from_towns

        bearings_from_towns(lat=np.ones(1), lon=np.ones(1), rough=[False])
        return [{}]

    def arrivals_us(self, period_us: int) -> int:
        from dense.events.settings import arrivals_us

        return arrivals_us(period_us) if self.routine else 0

    def export(self, local: list[Any], shared: Any) -> "SavedRoutine | None":
        from dense.events.state import export_routine

        if not self.routine or shared is None:
            return None
        return export_routine(self._settings(shared["under"]), [each["state"] for each in local], shared["state"])

    def check(self, context: Context) -> None:
        _ = self._zones, self._places

    def learnt_zone(self) -> str | None:
        return None if self._saved is None else str(self._saved.tz)

    def check_within(self, graph: Graph, part: ComponentSpec) -> None:
        if self._saved is not None:
            self._saved.check_fits(Radius.parse(graph.part(part.inputs[0]).settings["eps"]), graph.tz)

    @cached_property
    def _zones(self) -> "Zones | None":
        if self.zones is None:
            return None
        from dense.traces.formats.shape_files import read_zones

        return self.zones.read(read_zones)

    @cached_property
    def _places(self) -> "NamedPlaces | None":
        if self.places is None:
            return None
        from dense.traces.formats.shape_files import read_places

        return self.places.read(read_places)

    @cached_property
    def _saved(self) -> Any:
        if self.saved_routine is None:
            return None
        from dense.traces.formats.routine_file import read_routine

        return self.saved_routine.read(read_routine)

    @cached_property
    def _saved_digest(self) -> bytes | None:
        return blake2b(self.saved_routine.base64.encode(), digest_size=8).digest() if self.saved_routine else None

    def run(self, context: StepContext, clustered: Clustered) -> Stage[Tracked]:
        from dense.events.follow import NO_MEMBERSHIP, follow

        under = self._under(context, clustered.eps, clustered.min_points)
        settings, region = self._settings(under), context.region
        local, shared = self._restore(context, under)
        if self.saved_routine is not None:
            from dense.events.state import RegionRoutine, import_routine

            if (yield from region.broadcast((context.shared or {}).get("imported") != self._saved_digest)):
                local, region = RegionRoutine(), replace(region, replanned=True)
                if region.coordinates:
                    local, imported = import_routine(settings, self._saved)
                    shared = replace(imported, open=shared.open)
        presence, membership = context.presence, context.device_state
        membership = np.full(len(presence), NO_MEMBERSHIP) if membership is None else membership
        poor = presence.fixes.inaccurate(clustered.eps.reach_m)
        unused = int(np.count_nonzero(poor))
        used = ~poor if unused else slice(None)
        fixes = with_recent_speeds(presence.fixes, presence.device_state) if self.routine else presence.fixes
        followed = yield from follow(
            region,
            settings,
            local,
            shared,
            end_us=context.end_us,
            present=fixes.take(used) if unused else fixes,
            labels=clustered.labels[used],
            membership=membership[used],
            arrivals=_accurate_arrivals(context, poor),
            left_out=(unused, unused and int(np.count_nonzero(poor & presence.fresh))),
        )
        if unused:
            followed = followed.among(~poor)
        if followed.period is not None and self._places is not None:
            followed = replace(followed, period=self._places.given_to(followed.period))
        context.local = {"under": under, "state": followed.local}
        context.shared = {"under": under, "state": followed.shared, "imported": self._saved_digest}
        context.device_state, context.published = followed.membership, followed.period
        return Tracked(
            followed.events, followed.kinds, followed.period, clustered.eps, followed.arrived.placing(presence.fixes)
        )

    def learn(self, context: StepContext, eps: Radius, min_points: int) -> Stage[None]:
        """Learn the routine from a period as `run` does, without clusters or events."""
        from dense.events.follow import learn

        under, fixes = self._under(context, eps, min_points), context.presence.fixes
        poor = fixes.inaccurate(eps.reach_m)
        local, shared = yield from learn(
            context.region,
            self._settings(under),
            *self._restore(context, under),
            end_us=context.end_us,
            present=fixes.take(~poor) if np.count_nonzero(poor) else fixes,
            arrivals=_accurate_arrivals(context, poor),
        )
        context.local, context.shared = {"under": under, "state": local}, {"under": under, "state": shared}

    def recover(self, context: StepContext, parcels: Iterator[bytes], *inputs: Any) -> None:
        from dense.events.recovery import follow_moves

        under = self._under(context, Radius.parse(inputs[0].eps), inputs[0].min_points)
        local, grid = self._restore(context, under)[0], self._settings(under).grid
        places = follow_moves(context.region, grid, local.places, parcels, imports=self.saved_routine is not None)
        context.local = {"under": under, "state": replace(local, places=places)}

    def _under(self, context: StepContext, eps: Radius, min_points: int) -> list[Any]:
        return [str(eps), min_points, context.period_us, context.tz, self.routine]

    def _settings(self, under: list[Any]) -> "Tracking":
        if (key := tuple(under)) not in self._known_settings:
            from dense.events.settings import Tracking

            eps, min_points, period_us, tz, routine = under
            settings = Tracking(Radius.parse(eps), min_points, period_us, tz, routine, self.sensitivity, self._zones)
            self._known_settings[key] = settings
        return self._known_settings[key]

    @cached_property
    def _known_settings(self) -> "dict[tuple[Any, ...], Tracking]":
        return {}

    def _restore(self, context: StepContext, under: list[Any]) -> tuple[Any, Any]:
        """The region's and the coordinator's state, less what a change of settings has made wrong."""
        from dense.events import state

        local = context.local["state"] if context.local else state.RegionRoutine()
        shared = context.shared["state"] if context.shared else state.TrackingState()
        before = (context.shared or context.local or {}).get("under", under)
        if before == under:
            return local, shared
        return state.carry_over(self._settings(before), self._settings(under), local, shared)


def _accurate_arrivals(context: StepContext, poor: Bools) -> Arrivals:
    """The arrivals of the devices that are followed: those whose fix is not `poor`."""
    arrivals = context.arrivals or Arrivals.none()
    return arrivals.of_devices(~poor) if np.count_nonzero(poor) else arrivals
