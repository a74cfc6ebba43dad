"""`dense.detect`: from a recorded trace to clusters, events and representatives."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import timedelta, tzinfo
from functools import partial
from typing import Any

from dense.clustering.inputs import whole_number
from dense.core.errors import InputError
from dense.core.units import Budget, Radius, parse_duration_us
from dense.events.output.features import history_note
from dense.period import StepChain
from dense.presence.stops import slot_us
from dense.replay.base import Replay
from dense.replay.detection import Detection, new_results, summarise, title_of, to_publish
from dense.replay.explain import explain_nothing
from dense.replay.hindsight import with_hindsight
from dense.replay.local import LocalReplay
from dense.replay.settings import DetectOptions
from dense.replay.time_zone import find_zone, zone_note
from dense.replay.tracker_files import PathName, TrackerFiles, attach
from dense.sampling.design import parse_method
from dense.traces.formats.frames import is_frame
from dense.traces.options import ReadOptions
from dense.traces.trace import Progress, paths_of, read_trace


def detect(
    source: Any,
    *,
    eps: str | Radius | None = None,
    min_points: int | None = None,
    period: str | timedelta | None = None,
    ttl: str | timedelta | None = None,
    columns: str | Sequence[str] | Mapping[str, str] | None = None,
    tz: str | tzinfo | None = None,
    time_format: str | None = None,
    where: str | None = None,
    crs: object = None,
    keep_strays: bool = False,
    points: bool = False,
    routine: bool = True,
    load_routine: PathName | None = None,
    as_live: bool = False,
    sensitivity: float = 1.0,
    ignore: PathName | None = None,
    places: PathName | None = None,
    budget: str | int = "10%",
    method: str = "balanced",
    sample_all: bool = False,
    members: bool = False,
    client: Any = None,
    progress: Callable[[str, float], None] = lambda step, share: None,
) -> Detection:
    """Find the gatherings in a trace. The result has `.clusters`, `.events`, `.samples` and `.write(folder)`.

    source: a pandas, GeoPandas or Polars frame; or a file, folder, glob or URL, or a list of them.
    eps, min_points: a cluster's core has `min_points` devices within `eps`, such as "300m".
    period, ttl: how often to look, and how long a fix counts. Any of these four that is left out is chosen.
    columns: "id,time,lon,lat" by position, or {"id": "MMSI"} by name. Common headers need neither.
    tz: the zone of times that carry none, and of the routine. Unless given, it is the loaded routine's, or else that of
        the devices' position, or UTC if the times carry none.
    time_format: "day-first", "month-first", "s", "ms", "us", "ns", "spreadsheet" or a strftime pattern.
    where: an SQL condition that rows must meet. Its times are in `tz`, or else UTC.
    crs: the reference system of coordinates that are not WGS 84 degrees, such as "EPSG:32633", if the file has none.
    keep_strays: keep the few rows that are dated far from all the rest.
    points: each row is a one-off with no device, such as a trip's end or a check-in. Ids are not read.
    routine, load_routine, sensitivity: whether to tell unusual from routine, a saved start, and how readily.
    as_live: judge each period from its past alone, as a node does. So does a run from a saved routine. Otherwise each
        day is judged against the other days.
    ignore: a GeoJSON file of zones in which nothing is an event.
    places: a GeoJSON file of polygons and points with a `name`, to name events after.
    budget, method, sample_all: representatives per period (200 or "10%"), how to pick them, and whether routine
        events get some too.
    members: keep every member of every cluster, as `.members`.
    client: a `dask.distributed.Client`, to run on its cluster.
    progress: called with the name of a step and the share of it that is done.
    """
    if load_routine is not None and not routine:
        raise InputError("A routine cannot be both loaded and switched off. Leave out one of the two.")
    attached = attach(saved_routine=load_routine, zones=ignore, places=places)
    files = TrackerFiles.read(attached)
    zone_is_routines = files.routine is not None and not tz
    if (learnt := files.routine) is not None:
        eps, min_points, tz = eps or learnt.eps, min_points or learnt.min_points, tz or learnt.tz
        learnt.check_fits(Radius.parse(eps), str(tz))
    reading = ReadOptions.of(columns, tz, where, time_format, crs=crs, keep_strays=keep_strays, points=points)
    options = DetectOptions(
        eps=None if eps is None else Radius.parse(eps),
        min_points=None if min_points is None else whole_number(min_points, "min_points", most=10**9),
        period_us=None if period is None else parse_duration_us(period),
        ttl_us=None if ttl is None else parse_duration_us(ttl),
        tz=reading.tz,
        routine=routine,
        sensitivity=sensitivity,
        attached=attached,
        budget=Budget.parse(budget),
        method=parse_method(method),
        sample_all=sample_all,
    )
    source = source if is_frame(source) else paths_of(source)
    with closing(_read(source, reading, options, client, partial(progress, "Reading"))) as replay:
        if zone_is_routines and replay.stats.where_reads_instants and reading.tz != "UTC":
            raise InputError(
                f"The times in --where could be in UTC, or in the routine's zone. Give --tz {reading.tz} to mean that "
                "zone, as the routine needs. If they were UTC, convert them."
            )
        progress("Choosing settings", 0)
        unused_files = replay.inspect(files.check_area) if files else []
        settings = options.complete() or replay.inspect(partial(options.choose, total=replay.stats.accepted))
        zone = None if tz else find_zone(replay, settings.period_us, settings.ttl_us, settings.min_points)
        if zone and not replay.stats.zoneless:
            settings = replace(settings, options=replace(options, tz=zone))
        graph = settings.graph()
        chain, results = StepChain.of(graph), new_results(replay.stats, replay.ids)
        if routine and not as_live and learnt is None:
            learning = partial(progress, "Learning the routine")
            chain = with_hindsight(replay, chain, settings.eps, settings.min_points, learning) or chain
        keep = partial(to_publish, members=members)
        for published in replay.periods(chain, keep, partial(progress, "Finding events")):
            results.add(*published)
        summary = summarise(
            replay.stats, replay.ids, reading, results, settings.described(), chosen=list(settings.chosen)
        )
        whose_zone = f"The time zone is {tz}, in which the routine was learnt." if zone_is_routines else ""
        notes = [*replay.stats.notes, whose_zone or zone_note(replay.stats, zone), *settings.chosen.values()]
        notes += [replay.stats.inaccuracy_note(results.inaccurate), *unused_files]
        if any(summary["events"].values()):
            notes.append(history_note(results.chronicle.history_needed_us))
        elif summary["clusters"]:
            notes.append("Nothing was found: every cluster lies in a zone to ignore.")
        else:
            notes += replay.inspect(partial(explain_nothing, first_job=replay.first_job, settings=settings))
    results.backdrop = replay.backdrop
    return Detection(summary, [*filter(None, notes)], title_of(source), replay.stats, results, chain, replay.state)


def _read(source: Any, reading: ReadOptions, options: DetectOptions, client: Any, progress: Progress) -> Replay:
    """Read the trace. Only the fixes that can count are kept, unless all are needed to choose a period or `ttl`."""
    period_us = options.period_us if options.period_us and options.ttl_us else 0
    period_us = slot_us(period_us) if period_us and options.routine else period_us
    if client is None:
        return LocalReplay(read_trace(source, reading, period_us=period_us, progress=progress))
    if is_frame(source):
        raise InputError("On Dask, give paths that the workers can read. A frame in memory is faster without a client.")
    from dense.replay.on_dask import DaskReplay

    return DaskReplay(client, source, reading, period_us, progress)
