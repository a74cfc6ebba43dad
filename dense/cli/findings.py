"""A replay's findings on the console."""

import shutil
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from dense.cli.console import print_table, say
from dense.core.units import SECOND_US, format_duration

if TYPE_CHECKING:
    from dense.replay.detection import Detection

TOP = 10
_WIDE = 90  # columns that the whole table needs


def print_findings(found: "Detection") -> None:
    """Print what was read, the settings, the notes, and a table of the top events."""
    from dense.events.published import Kind, event_name

    read, settings, totals = found.overview()
    say(read, settings, *(f"  {note}" for note in found.notes), totals)
    top, tz = found.results.chronicle.events().take(slice(TOP)), found.summary["settings"]["tz"]
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    rows = [
        [
            event_name(top.event[row]),
            Kind(top.kind[row]).name.lower(),
            f"{(epoch + timedelta(microseconds=int(top.peak_us[row]))).astimezone(ZoneInfo(tz)):%Y-%m-%d %H:%M}",
            _lasted(int(top.end_us[row] - top.start_us[row]) + found.chain.period_us),
            f"{top.peak_size[row]:,}",
            f"{top.expected[row]:,.0f}".replace("nan", "-"),
            f"{top.score[row]:.1f}",
            f"{top.lat[row]:.4f}, {top.lon[row]:.4f}",
        ]
        for row in range(len(top))
    ]
    if rows:
        table = [["Event", "Kind", "Peak", "Lasted", "Size", "Usual", "Score", "Lat, lon"], *rows]
        if shutil.get_terminal_size((_WIDE, 0)).columns < _WIDE:
            table = [row[:3] + row[4:] for row in table]
        say("", f"Top events, with times in {tz}:")
        print_table(table[0], table[1:])
        say("")


def _lasted(us: int) -> str:
    """Format a duration as hours and the rest: 17h35m rather than 1055m."""
    rest_us = us % (3600 * SECOND_US)
    return "".join(format_duration(part) for part in (us - rest_us, rest_us) if part)
