"""A replay's findings on the console."""

import shutil
from typing import TYPE_CHECKING

from dense.cli.console import print_table, say
from dense.cli.figures import lasted, local_time

if TYPE_CHECKING:
    from dense.replay.detection import Detection

TOP = 10
_WIDE = 90  # columns that the whole table needs


def print_findings(found: "Detection") -> None:
    """Print what was read, the settings, the notes, and a table of the top events."""
    from dense.core.times import iso_time
    from dense.events.published import Kind, event_name

    read, settings, totals = found.overview()
    say(read, settings, *(f"  {note}" for note in found.notes), totals)
    top, tz = found.results.chronicle.events().take(slice(TOP)), found.summary["settings"]["tz"]
    rows = [
        [
            event_name(top.event[row]),
            Kind(top.kind[row]).name.lower(),
            local_time(iso_time(int(top.peak_us[row])), tz),
            lasted(int(top.end_us[row] - top.start_us[row])),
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
