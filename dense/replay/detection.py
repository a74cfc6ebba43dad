"""What a replay found."""

import html
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from dense.core.errors import InputError
from dense.core.fixes import Fixes
from dense.core.gazetteer import CREDIT
from dense.events.members import member_rows
from dense.events.output.features import features
from dense.events.published import Kind, Period, Samples
from dense.graph.graph import Port
from dense.ingest.device_keys import key_names
from dense.period import StepChain
from dense.replay.periods import ClosedPeriod, ReplayState
from dense.results.tables import Membership, Results
from dense.traces.file_devices import escaped_name
from dense.traces.ids import DeviceIds
from dense.traces.options import ReadOptions
from dense.traces.read_stats import ReadStats, counted

_SHOWN = ("place", "pattern", "id", "kind", "peak", "peak_size", "expected", "score", "lat", "lon")
_FRAME = (
    'title="Map of the events" style="width: 100%; height: 620px; border: 1px solid #8884; border-radius: 8px" '
    'sandbox="allow-scripts allow-forms allow-downloads allow-popups allow-popups-to-escape-sandbox"'
)


@dataclass(frozen=True, repr=False, eq=False)
class Detection:
    """The tables are Polars frames with the columns of the files of the same names. `write` saves those files."""

    summary: dict[str, Any]  # the content of summary.json
    notes: list[str]  # what was assumed or chosen, how much history is needed, and why nothing was found
    title: str
    stats: ReadStats
    results: Results
    chain: StepChain
    state: ReplayState  # after the last period

    @cached_property
    def clusters(self) -> pl.DataFrame:
        return self.results.clusters()

    @cached_property
    def events(self) -> pl.DataFrame:
        """Unusual events first, each kind by falling score. `geometry` is the outline as GeoJSON text."""
        return self.results.events()

    @cached_property
    def samples(self) -> pl.DataFrame:
        return pl.concat(self.results.samples())

    @cached_property
    def members(self) -> pl.DataFrame | None:
        """None, unless members were asked for."""
        tables = list(self.results.members())
        return pl.concat(tables) if tables else None

    @cached_property
    def estimates(self) -> pl.DataFrame:
        """From `dense.run`: each estimate, beside its `true_value` over all the event's members."""
        return self.results.estimates_table()

    @property
    def notices(self) -> list[dict[str, Any]]:
        """From `dense.run`: the CloudEvents that sinks would get, in order, each with the name of its `sink`."""
        return self.results.notices or []

    def accuracy(self) -> pl.DataFrame:
        """From `dense.run`: each aggregate's errors against the truth, and how often its bounds hold the truth."""
        table = self.estimates if self.results.estimate_count else self.estimates.with_columns(true_value=0.0)
        truth, slack = pl.col("true_value"), pl.col("true_value").abs() * 1e-9
        held = (pl.col("low") <= truth + slack).fill_null(True) & (pl.col("high") >= truth - slack).fill_null(True)
        bounded = pl.col("low").is_not_null() | pl.col("high").is_not_null()
        return table.group_by("component", maintain_order=True).agg(
            pl.len().alias("estimates"),
            pl.sum("asked", "size"),
            mean_error=(pl.col("value") - truth).abs().mean(),
            worst_error=(pl.col("value") - truth).abs().max(),
            within_bounds=held.filter(bounded).mean(),
        )

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The content of events.geojson, so `geopandas.GeoDataFrame.from_features(result, crs=4326)` works."""
        return {
            "type": "FeatureCollection",
            "attribution": CREDIT,
            "features": features(self.results.chronicle.events()),
        }

    def write(self, out: str | os.PathLike[str]) -> Path:
        """Write the result files into a folder, and return the report's path."""
        folder = Path(out).expanduser()
        self.results.write(folder, summary=self.summary, title=self.title, notes=self.notes)
        return folder / "report.html"

    def save_routine(self, path: str | os.PathLike[str]) -> None:
        """Save what was learnt of the routine, for `load_routine` in a later replay or for a live application."""
        from dense.traces.formats.routine_file import write_routine

        if (routine := self.state.learnt(self.chain)) is None:
            raise InputError("There is no routine to save, since it was switched off or nobody was ever present.")
        write_routine(Path(path), routine)

    def overview(self) -> list[str]:
        """The input, the settings and the findings, a line each."""
        summary, settings = self.summary, self.summary["settings"]
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in summary["events"].items() if count)
        clusters, periods = counted(summary["clusters"], "cluster"), counted(summary["periods"], "period")
        options = (f"--{name.replace('_', '-')} {settings[name]}" for name in ("eps", "min_points", "period", "ttl"))
        return [
            self.stats.sentence(summary["devices"]),
            f"Settings: {' '.join(options)}" + (" (chosen from the data where not given)" * bool(summary["chosen"])),
            f"Found {clusters} in {periods}. Events: {kinds or 'none'}.",
        ]

    def __repr__(self) -> str:
        top = [str(self.events.select(_SHOWN).head(5)), CREDIT] if len(self.events) else []
        return "\n".join([*self.overview(), *self.notes, *top])

    def _repr_html_(self) -> str:
        """Show the report in a notebook. Notebooks get shared with their outputs, so it names no device."""
        top = self.events.select(*_SHOWN, "description").head(10)._repr_html_() + CREDIT if len(self.events) else ""
        words, notes = (f"<p>{'<br>'.join(map(html.escape, lines))}</p>" for lines in (self.overview(), self.notes))
        page = self.results.report(summary=self.summary, title=self.title, notes=self.notes, named=False)
        return f'{words}<iframe {_FRAME} srcdoc="{html.escape(page)}"></iframe>{top}{notes}'


def to_publish(closed: ClosedPeriod, *, members: bool) -> tuple[Period, Samples | None, Membership | None]:
    """What the result files hold of a period: the first tracker's events, and the first sampler's representatives."""
    period, draw = closed.first(Port.EVENTS).period, closed.first(Port.READINGS)
    return period, draw and draw.samples, _membership(closed) if members else None


def _membership(closed: ClosedPeriod) -> Membership:
    tracked = closed.first(Port.EVENTS)
    rows, cluster, event = member_rows(closed.first_input(Port.EVENTS).labels, tracked.events, tracked.period)
    placed = Fixes.concat([closed.present.take(rows[cluster >= 0]), tracked.placed.take(rows[cluster < 0])])
    return Membership(cluster, event, placed.device, placed.lat, placed.lon)


def summarise(
    stats: ReadStats,
    ids: DeviceIds,
    options: ReadOptions,
    results: Results,
    settings: dict[str, Any],
    chosen: list[str],
) -> dict[str, Any]:
    """The content of summary.json."""
    given = {
        "columns": options.columns,
        "points": stats.points,
        "where": options.where,
        "time_format": options.time_format,
        "crs": options.crs,
        "keep_strays": options.keep_strays,
    }
    kinds = np.bincount(results.chronicle.events().kind, minlength=len(Kind))
    return {
        "received": stats.received,
        "accepted": stats.accepted,
        "dropped": stats.reasons(),
        "inaccurate": results.inaccurate,
        "settings": settings | {name: value for name, value in given.items() if value},
        "chosen": chosen,
        "devices": 0 if stats.points else ids.count,
        "periods": sum(int(np.count_nonzero(batch.timeline.online)) for batch in results.batches()),
        "clusters": sum(len(batch.clusters) for batch in results.batches()),
        "events": {kind.name.lower(): int(kinds[kind]) for kind in (Kind.UNUSUAL, Kind.ROUTINE, Kind.UNKNOWN)},
    }


def new_results(stats: ReadStats, ids: DeviceIds) -> Results:
    """Start a replay's results. Points have no ids, so they are named by their keys, as on a node."""
    return Results(key_names if stats.points else ids)


def title_of(source: Any) -> str:
    """The report's title, for a frame or a list of paths."""
    if not isinstance(source, list):
        return "Events"
    first = escaped_name(Path(source[0]).absolute().name)
    return first if len(source) == 1 else f"{first} and {len(source) - 1:,} more"
