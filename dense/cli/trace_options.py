"""The options of every command that reads a trace."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dense.traces.options import ReadOptions
    from dense.traces.trace import Trace

Paths = Annotated[
    list[str],
    typer.Argument(
        metavar="PATH", help="Files, folders, zips or globs of text, Parquet, JSON, GPX, workbooks or map layers."
    ),
]


def _option(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Reading")


_COLUMNS = "By position, with - to skip one (id,time,lon,lat), or by header (id=MMSI). Common headers need neither."
_LOCAL_ZONE = (
    "The local zone, such as Asia/Shanghai. Unless given, it is taken from the position, or is UTC if the "
    "times carry none."
)
_TIME_FORMAT = "For ambiguous times: day-first, month-first, s, ms, us, ns, spreadsheet, or a strftime pattern."
_WHERE = 'Keep matching rows, as in "SOG > 0.5". Its times are in --tz, or else UTC.'
_CRS = "For coordinates that are not WGS 84 degrees, such as EPSG:32633, if the file does not say."


@dataclass(frozen=True)
class TraceOptions:
    """How to read a trace. The fields are keywords of `dense.detect` and `dense.run`."""

    columns: Annotated[str | None, _option("--columns", _COLUMNS, "NAMES")] = None
    tz: Annotated[str | None, _option("--tz", "The zone of times that carry none. UTC unless given.", "ZONE")] = None
    time_format: Annotated[str | None, _option("--time-format", _TIME_FORMAT, "FORMAT")] = None
    where: Annotated[str | None, _option("--where", _WHERE, "SQL")] = None
    crs: Annotated[str | None, _option("--crs", _CRS, "SYSTEM")] = None
    keep_strays: Annotated[bool, _option("--keep-strays", "Keep the few rows dated far from all the rest.")] = False
    points: Annotated[
        bool, _option("--points", "Each row is a one-off with no device, such as a trip's end or a check-in.")
    ] = False

    def read_options(self) -> "ReadOptions":
        from dense.traces.options import ReadOptions

        return ReadOptions.of(**vars(self))

    def words(self) -> list[str]:
        """Spell the options that were given, for another command."""
        given = {f"--{name.replace('_', '-')}": value for name, value in vars(self).items() if value}
        return [word for option, value in given.items() for word in ([option] if value is True else [option, value])]


@dataclass(frozen=True)
class LocalTraceOptions(TraceOptions):
    """The same, for a command whose --tz is also the zone of the routine."""

    tz: Annotated[str | None, _option("--tz", _LOCAL_ZONE, "ZONE")] = None


def open_trace(paths: list[str], options: "ReadOptions") -> "Trace":
    """Read a trace behind a progress bar, and say what was read. Use the result in a `with` block."""
    from dense.cli.console import progress_bar, say
    from dense.traces.trace import read_trace

    with progress_bar() as progress:
        trace = read_trace(paths, options, progress=lambda share: progress("Reading", share))
    say(trace.stats.sentence(trace.ids.count), *trace.stats.notes)
    return trace
