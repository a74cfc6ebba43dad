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
from dense.events.output.features import features
from dense.events.published import Kind
from dense.replay.periods import ReplayState
from dense.replay.settings import DetectSettings
from dense.results.tables import Results
from dense.traces.read_stats import ReadStats, counted

_SHOWN = ("id", "kind", "peak", "peak_size", "expected", "score", "lat", "lon")


@dataclass(frozen=True, repr=False, eq=False)
class Detection:
    """The tables are Polars frames with the columns of the files of the same names. `write` saves those files."""

    summary: dict[str, Any]  # the content of summary.json
    notes: list[str]  # what was assumed or chosen, how much history is needed, and why nothing was found
    title: str
    stats: ReadStats
    results: Results
    settings: DetectSettings
    fold: ReplayState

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

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The content of events.geojson, so `geopandas.GeoDataFrame.from_features(result, crs=4326)` works."""
        return {"type": "FeatureCollection", "features": features(self.results.chronicle.events())}

    def write(self, out: str | os.PathLike[str]) -> Path:
        """Write the result files into a folder, and return the report's path."""
        folder = Path(out).expanduser()
        self.results.write(folder, summary=self.summary, title=self.title, notes=self.notes)
        return folder / "report.html"

    def save_routine(self, path: str | os.PathLike[str]) -> None:
        """Save what was learnt of the routine, for `load_routine` in a later replay or for a live application."""
        from dense.events.state import export_routine
        from dense.traces.formats.routine_file import write_routine

        if not self.settings.tracking.routine:
            raise InputError("There is no routine to save, since it was switched off.")
        write_routine(Path(path), export_routine(self.settings.tracking, [self.fold.local], self.fold.shared))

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
        top = [str(self.events.select(_SHOWN).head(5))] if len(self.events) else []
        return "\n".join([*self.overview(), *self.notes, *top])

    def _repr_html_(self) -> str:
        top = self.events.select(*_SHOWN, "description").head(10)._repr_html_() if len(self.events) else ""
        return "".join(f"<p>{html.escape(line)}</p>" for line in [*self.overview(), *self.notes]) + top


def count_kinds(results: Results) -> dict[str, int]:
    counts = np.bincount(results.chronicle.events().kind, minlength=len(Kind))
    return {kind.name.lower(): int(counts[kind]) for kind in (Kind.UNUSUAL, Kind.ROUTINE, Kind.UNKNOWN)}
