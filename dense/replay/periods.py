"""A replay's two passes over the periods: presence and clusters, which any stretch of time can have apart, and then
events and representatives, which fold in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from dense.clustering.dbscan import cluster
from dense.core.arrays import Ints
from dense.core.errors import InputError
from dense.core.fixes import Fixes
from dense.core.units import format_duration
from dense.events.follow import NO_MEMBERSHIP, follow
from dense.events.published import Period, Samples
from dense.events.state import RegionRoutine, TrackingState
from dense.presence.latest import advance, period_end
from dense.regions.exchange import Region, run_alone
from dense.replay.settings import DetectSettings
from dense.results.report.backdrop import Backdrop
from dense.results.tables import Membership
from dense.sampling.stage import sample_events
from dense.traces.runs import windows

MOST_PERIODS = 1_000_000

Window = tuple[int, int]  # a span of whole periods


def period_windows(marks: Sequence[Ints], rows: int, settings: DetectSettings) -> list[Window]:
    """A trace's time in spans of about `rows` fixes. Every period is kept as a result, so too many are refused."""
    gaps = np.diff(np.sort(np.concatenate(marks)))
    periods = int(np.minimum(gaps, settings.ttl_us).sum()) // settings.period_us
    if periods > MOST_PERIODS:
        raise InputError(
            f"--period {format_duration(settings.period_us)} makes at least {periods:,} periods, and a replay holds "
            f"{MOST_PERIODS:,}. Give a longer period, or replay in parts with --save-routine and --load-routine."
        )
    return windows(marks, rows, settings.period_us)


def presences(present: Fixes, fixes: Fixes, window: Window, settings: DetectSettings) -> Iterator[tuple[int, Fixes]]:
    """Each period's end and presence, by rising device, skipping periods in which nobody is present.

    `present` is presence at the window's start, and `fixes` are the window's, in order of period.
    """
    (end_us, stop_us), row, sampling = window, 0, settings.request.budget.amount > 0
    while end_us < stop_us and (len(present) or row < len(fixes)):
        end_us = (
            end_us + settings.period_us if len(present) else period_end(int(fixes.time_us[row]), settings.period_us)
        )
        following = int(fixes.time_us.searchsorted(end_us))
        arrived = fixes.take(slice(row, following))
        if not sampling:  # with no speeds to derive, a lapsed fix is of no more use
            present = present.take(present.time_us >= end_us - settings.ttl_us)
        if not len(present) and (arrived.device[1:] > arrived.device[:-1]).all():  # nothing to choose between
            present = arrived.take(arrived.time_us >= end_us - settings.ttl_us)
        else:
            present = advance(present, arrived, end_us=end_us, ttl_us=settings.ttl_us, speeds=sampling)
            present = present.take(np.argsort(present.device, kind="stable"))
        row = following
        if len(present):
            yield end_us, present


def by_period_and_device(fixes: Fixes, period_us: int) -> Fixes:
    """From time order to the one that leaves `presences` least to do."""
    order, periods = np.argsort(fixes.device), fixes.time_us // period_us
    periods = (periods - periods[:1]).astype(np.min_scalar_type(np.ptp(periods) if len(periods) else 0))
    return fixes.take(order[np.argsort(periods[order], kind="stable")])  # a radix sort, for narrow integers


def history_start(start_us: int, settings: DetectSettings) -> int:
    """Fixes before this time cannot affect who is where after `start_us`."""
    return start_us - period_end(settings.ttl_us - 1, settings.period_us)


def labels_of(present: Fixes, settings: DetectSettings) -> Ints:
    return cluster(lat=present.lat, lon=present.lon, eps=settings.tracking.eps, min_points=settings.tracking.min_points)


@dataclass(frozen=True)
class ClosedPeriod:
    period: Period
    samples: Samples | None
    members: Membership | None


@dataclass
class ReplayState:
    """Everything that one period hands to the next."""

    local: RegionRoutine = field(default_factory=RegionRoutine)
    shared: TrackingState = field(default_factory=TrackingState)
    backdrop: Backdrop = field(default_factory=Backdrop)
    end_us: int | None = None
    present: Fixes = field(default_factory=Fixes.of)
    marks: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # of `present`

    def close(self, end_us: int, present: Fixes, labels: Ints, settings: DetectSettings) -> ClosedPeriod:
        """Follow the period's clusters as events, and choose their representatives."""
        request, region = settings.request, Region(replanned=self.end_us is None)
        marks = (
            self._marks_of(present)
            if self.end_us == end_us - settings.period_us
            else np.full(len(present), NO_MEMBERSHIP)
        )
        following = follow(
            region,
            settings.tracking,
            self.local,
            self.shared,
            end_us=end_us,
            present=present,
            labels=labels,
            membership=marks,
        )
        followed = run_alone(following)
        assert followed.period is not None
        self.local, self.shared, self.marks = followed.local, followed.shared, followed.membership
        self.end_us, self.present = end_us, present

        samples = members = None
        if request.budget.amount and len(followed.period.sightings):
            sampling = sample_events(
                region,
                period=followed.period,
                present=present,
                event=followed.events,
                budget=request.budget,
                method=request.method,
                all_events=request.sample_all,
                eps_m=settings.tracking.eps.reach_m,
            )
            samples = run_alone(sampling).samples
        if request.members:
            rows = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
            event = followed.period.clusters.event[labels[rows]]
            members = Membership(labels[rows], event, present.device[rows], present.lat[rows], present.lon[rows])
        return ClosedPeriod(followed.period, samples, members)

    def presence_at(self, end_us: int) -> Fixes:
        return self.present if end_us == self.end_us else Fixes.of()

    def _marks_of(self, present: Fixes) -> Ints:
        rows = np.minimum(self.present.device.searchsorted(present.device), len(self.present) - 1)
        return np.where(self.present.device[rows] == present.device, self.marks[rows], NO_MEMBERSHIP)
