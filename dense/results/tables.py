"""Published periods as tables and files, for a replay and for a live application alike."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from dense.core import codec
from dense.core.arrays import Columns, Floats, Ints
from dense.core.gazetteer import CREDIT
from dense.core.result_files import RESULT_FILES
from dense.core.times import iso_times
from dense.events.chronicle import Chronicle
from dense.events.mutes import Mute, mark_muted
from dense.events.output.features import FEATURES_AT_ONCE, features
from dense.events.published import Clusters, Period, Samples, Sightings, event_names
from dense.results.batches import OnDisk, PeriodBatch
from dense.results.event_table import as_inert_text, event_table, events_csv
from dense.results.folder import FORMAT, replacing_results
from dense.results.report.backdrop import Backdrop

DeviceNames = Callable[[Ints], pl.Series | Sequence[str]]

_NO_ENDS = np.empty(0, np.int64)
_NO_SAMPLES = Samples.zeros(0)
_UTC = pl.Datetime("us", "UTC")
_ROWS = 1 << 16  # in a table or a batch, give or take one period's
_ROWS_PER_PERIOD, _ROWS_PER_SIGHTING = 128, 10  # as many rows of samples take as much memory
_ESTIMATE_ROWS = 10_000
_ESTIMATE_TYPES: dict[str, Any] = {
    **dict.fromkeys(("period_end", "event", "component", "field", "statistic"), pl.String),
    **dict.fromkeys(("value", "low", "high"), pl.Float64),
    **dict.fromkeys(("answered", "asked", "size", "faulty"), pl.Int64),
}


@codec.storable("files.Membership")
@dataclass(frozen=True, eq=False)
class Membership(Columns):
    """Every member of every cluster and event of a period."""

    cluster: Ints  # -1 in the rows of a surge that is not a whole cluster
    event: Ints
    device: Ints
    lat: Floats
    lon: Floats


class Results:
    """Collects periods, in order, and gives them as tables or files. Members and estimates wait on disk."""

    def __init__(self, names: DeviceNames, *, on_disk: bool = False) -> None:
        """With `on_disk`, periods wait there too."""
        self.chronicle = Chronicle()
        self.backdrop = Backdrop()  # the report's map; feed it positions
        self.period_count = self.estimate_count = 0
        self.inaccurate = 0  # fixes too inaccurate to join a cluster. Only a device's latest in each period counts
        self.mutes: list[Mute] = []  # of a live application
        self.notices: list[dict[str, Any]] | None = None  # that sinks would get, in a replay of a graph that has any
        self._names = names
        self._batches: OnDisk[PeriodBatch] | list[PeriodBatch] = OnDisk() if on_disk else []
        self._periods: list[Period] = []  # that are in no batch yet
        self._samples: list[Samples] = []
        self._open_rows = 0
        self._members = OnDisk[tuple[int, Membership]]()
        self._estimates = OnDisk[list[dict[str, Any]]]()

    def add(self, period: Period, samples: Samples | None = None, members: Membership | None = None) -> None:
        """A period in which nobody was present and no event ended leaves no trace."""
        if not period.online and not len(period.ended):
            return
        self.chronicle.add(period)
        self._periods.append(period)
        self._samples.append(samples or _NO_SAMPLES)
        self.period_count += 1
        self.inaccurate += period.inaccurate or 0
        if members is not None:
            self.add_members(period.end_us, members)
        self._open_rows += _ROWS_PER_PERIOD + _ROWS_PER_SIGHTING * len(period.sightings) + len(self._samples[-1])
        if self._open_rows > _ROWS:
            self._end_batch()

    def add_members(self, end_us: int, members: Membership) -> None:
        self._members.append((end_us, members))

    def add_estimates(self, rows: list[dict[str, Any]]) -> None:
        """In a replay of a graph, the estimates have a `true_value` too."""
        if rows:
            self._estimates.append(rows)
            self.estimate_count += len(rows)

    def batches(self) -> Iterator[PeriodBatch]:
        self._end_batch()
        return iter(self._batches)

    def sightings(self) -> dict[int, Sightings]:
        """Each period's sightings, by its end."""
        found = {}
        for batch in self.batches():
            edges = [0, *batch.sightings_us.searchsorted(batch.timeline.end_us, "right").tolist()]
            for end_us, rows in zip(batch.timeline.end_us.tolist(), pairwise(edges), strict=True):
                found[end_us] = batch.sightings.take(slice(*rows))
        return found

    def clusters(self) -> pl.DataFrame:
        return pl.concat(self._clusters())

    def events(self) -> pl.DataFrame:
        """Tabulate the properties of events.geojson, with each outline as GeoJSON text."""
        return event_table(features(self.chronicle.events()))

    def samples(self) -> Iterator[pl.DataFrame]:
        return self._tables(((batch.samples_us, batch.samples) for batch in self.batches()), _NO_SAMPLES)

    def members(self) -> Iterator[pl.DataFrame]:
        """Yield the members as tables of bounded size, or no table if no members were added."""
        if self._members:
            rows = ((np.full(len(members), end_us), members) for end_us, members in self._members)
            for table in self._tables(rows, Membership.zeros(0)):
                yield table.with_columns(pl.col("lat", "lon").fill_nan(None))

    def estimates_table(self) -> pl.DataFrame:
        return pl.concat([*self._estimate_tables()] or [pl.DataFrame(schema=_ESTIMATE_TYPES)])

    def write(self, out: Path, *, summary: Mapping[str, Any], title: str, notes: Sequence[str] = ()) -> None:
        """Write every file. `summary` has `received`, `accepted`, `dropped`, `settings`, and any `gaps` to warn of."""
        with replacing_results(out) as draft:
            _write_csv(draft / "clusters.csv", self._clusters())
            _write_csv(draft / "samples.csv", self.samples())
            if self._members:
                _write_csv(draft / "members.csv", self.members())
            if self._estimates:
                self._write_estimates(draft / "estimates.csv")
            if self.notices is not None:
                (draft / "notices.jsonl").write_text("".join(json.dumps(notice) + "\n" for notice in self.notices))
            self._write_events(draft, summary.get("settings", {}).get("tz", "UTC"))
            page = self.report(summary=summary, title=title, notes=notes)
            (draft / "report.html").write_bytes(page.encode(errors="replace"))
            files = [name for name in RESULT_FILES if (draft / name).exists()] + ["summary.json"]
            whole = {"format": FORMAT, **summary, "notes": list(notes), "files": files}
            (draft / "summary.json").write_text(json.dumps(whole, indent=2) + "\n")

    def report(self, *, summary: Mapping[str, Any], title: str, notes: Sequence[str], named: bool = True) -> str:
        """Build report.html. Unless `named`, it holds no device's id."""
        from dense.results.report.page import report_page

        return report_page(
            chronicle=self.chronicle,
            batches=self.batches,
            estimates=self._estimates,
            mutes=self.mutes,
            summary=dict(summary),
            title=title,
            backdrop=self.backdrop,
            notes=notes,
            device_names=lambda keys: pl.Series(self._names(keys), dtype=pl.String).to_list() if named else [],
        )

    def _write_events(self, folder: Path, tz: str) -> None:
        events = self.chronicle.events()
        with (folder / "events.geojson").open("w") as geojson, (folder / "events.csv").open("wb") as table:
            geojson.write(f'{{"type":"FeatureCollection","attribution":"{CREDIT}","features":[\n')
            for first in range(0, max(len(events), 1), FEATURES_AT_ONCE):
                rows = events.take(slice(first, first + FEATURES_AT_ONCE))
                some = mark_muted(features(rows), rows, self.mutes)
                geojson.write(",\n" * bool(first) + ",\n".join(json.dumps(one, separators=(",", ":")) for one in some))
                table.write(events_csv(some, tz, header=not first).encode())
            geojson.write("\n]}\n")

    def _write_estimates(self, path: Path) -> None:
        with path.open("wb") as file:
            for index, table in enumerate(self._estimate_tables()):
                inert = map(as_inert_text, map(pl.col, ("field", "statistic")))
                table.with_columns(inert).write_csv(file, include_header=not index)

    def _end_batch(self) -> None:
        if self._periods:
            self._batches.append(PeriodBatch.of(self._periods, self._samples))
            self._periods, self._samples, self._open_rows = [], [], 0

    def _clusters(self) -> Iterator[pl.DataFrame]:
        rows = ((batch.clusters_us, batch.clusters) for batch in self.batches())
        number = pl.int_range(pl.len()).over("period_end").alias("cluster")
        for table in self._tables(rows, Clusters.zeros(0)):
            yield table.select("period_end", number, "event", "size", pl.col("lat", "lon").round(7))

    def _estimate_tables(self) -> Iterator[pl.DataFrame]:
        rows = chain.from_iterable(self._estimates)
        while some := list(islice(rows, _ESTIMATE_ROWS)):
            truth = {"true_value": pl.Float64} if "true_value" in some[0] else {}
            yield pl.DataFrame(some, schema=_ESTIMATE_TYPES | truth)

    def _tables(self, timed: Iterable[tuple[Ints, Columns]], empty: Columns) -> Iterator[pl.DataFrame]:
        """Join rows, each with its period's end, into one or more tables of bounded size, as users see them."""
        ends, parts, rows = [_NO_ENDS], [empty], 0
        for ends_us, part in timed:
            ends.append(ends_us)
            parts.append(part)
            rows += len(part)
            if rows > _ROWS:
                yield self._table(ends, parts)
                ends, parts, rows = [_NO_ENDS], [empty], 0
        yield self._table(ends, parts)

    def _table(self, ends: list[Ints], parts: list[Columns]) -> pl.DataFrame:
        columns: dict[str, Any] = dict(vars(type(parts[0]).concat(parts)))
        events, which = np.unique(columns["event"], return_inverse=True)
        columns["event"] = pl.Series(event_names(events), dtype=pl.String).gather(which)
        if "cluster" in columns:
            columns["cluster"] = pl.Series(columns["cluster"]).replace(-1, None)
        if "device" in columns:
            columns["device"] = pl.Series(self._names(columns["device"]), dtype=pl.String)
        return pl.DataFrame({"period_end": pl.Series(np.concatenate(ends)).cast(_UTC), **columns})


def _write_csv(path: Path, tables: Iterable[pl.DataFrame]) -> None:
    with path.open("wb") as file:
        for index, table in enumerate(tables):
            ends = table["period_end"].rle().struct.field("value").dt.epoch("us").to_numpy()
            texts = pl.Series(iso_times(ends), dtype=pl.String)
            table = table.with_columns(period_end=texts.gather(table["period_end"].rle_id()))
            if "device" in table.columns:
                table = table.with_columns(as_inert_text(pl.col("device")))
            table.write_csv(file, include_header=not index)
