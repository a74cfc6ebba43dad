"""`dense.run`: any application's graph on a recorded trace, with no node."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from typing import Any

from dense.core.errors import InputError
from dense.events.output.features import history_note
from dense.graph.component import Component
from dense.graph.draft import TRACKER
from dense.graph.graph import Graph, Port, Role
from dense.graph.local import CheckedGraph, check_graph
from dense.graph.registry import takes_points
from dense.period import StepChain
from dense.replay.detection import Detection, new_results, summarise, title_of, to_publish
from dense.replay.local import LocalReplay
from dense.replay.readings import TraceReadings
from dense.replay.sinks import Sinks
from dense.replay.time_zone import zone_note
from dense.replay.tracker_files import TrackerFiles
from dense.traces.formats.frames import is_frame
from dense.traces.options import ReadOptions
from dense.traces.sensor_values import read_sensor
from dense.traces.trace import paths_of, read_trace


def run(
    graph: str | os.PathLike[str],
    source: Any,
    *,
    components: Mapping[str, type[Component]] | None = None,
    columns: str | Sequence[str] | Mapping[str, str] | None = None,
    tz: str | tzinfo | None = None,
    time_format: str | None = None,
    where: str | None = None,
    crs: object = None,
    keep_strays: bool = False,
    points: bool = False,
    members: bool = False,
    progress: Callable[[str, float], None] = lambda step, share: None,
) -> Detection:
    """Run an application on a trace, which stands in for its ingests and sources. No sink is called.

    The result is that of `dense.detect`, with `.estimates` and `.notices` too.

    graph: the path of the application's YAML file.
    components: classes by the names that the graph uses for them, so that they need not be installed.
    tz: the zone of times that carry none. UTC unless given. A graph with no `tz` takes its zone as `detect` does.

    The other arguments are those of `dense.detect`.
    """
    checked = check_graph(graph, components)
    app = checked.graph
    if not app.giving(Port.EVENTS):
        raise InputError(f"{app.name} has no component that gives events, so it would have no results. Add one.")
    chain, source = StepChain.of(app, checked.load), source if is_frame(source) else paths_of(source)
    options = options_for(
        app, ReadOptions.of(columns, tz, where, time_format, crs=crs, keep_strays=keep_strays, points=points)
    )
    sensors, notes = _sensors(checked, source, options)
    trace = read_trace(source, options, period_us=chain.slot_us, progress=partial(progress, "Reading"))
    with closing(LocalReplay(trace)) as replay:
        if tz or replay.stats.zoneless:
            replay.state.central.tz = options.tz
        for files in filter(None, (TrackerFiles.read(part.settings) for part in app.parts if part.use == TRACKER)):
            notes += replay.inspect(files.check_area)
        results, sinks = new_results(replay.stats, replay.ids), Sinks(app)
        results.notices = [] if app.having(Role.SINK) else None
        for closed in replay.periods(chain, lambda closed: closed, partial(progress, "Finding events")):
            if sinks.graph.auto_tz and (zone := replay.state.central.tz):
                app = sinks.graph = app.in_zone(zone)
                notes.append("" if tz else zone_note(replay.stats, zone))
            results.add(*to_publish(closed, members=members))
            estimates = [row for sensor in sensors for row in sensor.estimates(closed)]
            results.add_estimates(estimates)
            if results.notices is not None:
                results.notices += sinks.notices(closed, estimates)
        if results.notices is not None:
            results.notices += sinks.last_messages()
    results.backdrop = replay.backdrop
    summary = summarise(replay.stats, replay.ids, options, results, app.described(), chosen=[])
    notes = [*replay.stats.notes, *notes, *_left_out(app), replay.stats.inaccuracy_note(results.inaccurate)]
    if summary["clusters"]:
        notes.append(history_note(results.chronicle.history_needed_us))
    else:
        kept = ", or the filters dropped their fixes" if chain.filters else ""
        notes.append(
            f"No cluster was found: too few devices were near each other{kept}. `dense tune` suggests settings."
        )
    return Detection(summary, [*filter(None, notes)], title_of(source), replay.stats, results, chain, replay.state)


def options_for(graph: Graph, options: ReadOptions) -> ReadOptions:
    """Complete the options for a trace that stands in for a graph's ingests."""
    return replace(options, points_unless_ids=takes_points(graph), selections=(graph.where,))


def _left_out(graph: Graph) -> list[str]:
    """Say whose events and representatives the tables hold, where the graph has several."""
    trackers = [part for part in graph.giving(Port.EVENTS) if graph.part(part.inputs[0]).output == Port.CLUSTERS]
    return [
        f"The tables hold the {what} of {parts[0].name}, and not of {', '.join(part.name for part in parts[1:])}."
        for what, parts in (("clusters and events", trackers), ("representatives", graph.samplers))
        if len(parts) > 1
    ]


def _sensors(checked: CheckedGraph, source: Any, options: ReadOptions) -> tuple[list[TraceReadings], list[str]]:
    """Read the column of each sampler's sensor, and note what a replay cannot do as a node would."""
    graph, sensors, notes, columns = checked.graph, [], [], {}
    for sampler in graph.samplers:
        if budget := graph.budget_of(sampler):
            notes.append(
                f"With no nodes to allocate a rate, {sampler.name} takes its minimum of {budget.settings['min']}."
            )
        if (name := sampler.settings["sensor"]) is None or not graph.fed_by(sampler):
            continue
        if name not in columns:
            columns[name] = read_sensor(source, options, name)
        if (values := columns[name]) is None or not len(values.hashes):
            lack = f"no column named {name}" if values is None else f"no number in its column {name}"
            notes.append(f"The trace has {lack}, so the devices that {sampler.name} chose gave no reading.")
        else:
            sensors.append(TraceReadings(graph, sampler, values, checked.load))
    return sensors, notes
