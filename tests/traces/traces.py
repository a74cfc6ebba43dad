"""Small traces, and reading them back as plain rows."""

import re
from datetime import UTC, datetime

import pytest

from dense import InputError
from dense.traces.options import ReadOptions
from dense.traces.trace import read_trace

NOON = int(datetime(2021, 3, 20, 12, tzinfo=UTC).timestamp())
ROWS = [("a", NOON, 39.9, 116.4), ("b", NOON + 60, -33.5, 151.25), ("007", NOON + 3600, 40.125, -104.5)]


def clock(seconds, pattern="%Y-%m-%d %H:%M:%S"):
    return datetime.fromtimestamp(seconds, UTC).strftime(pattern)


def table(row="{id},{time},{lat},{lon}\n", header="id,time,lat,lon\n", rows=ROWS):
    return header + "".join(row.format(id=id, time=clock(t), unix=t, lat=lat, lon=lon) for id, t, lat, lon in rows)


def read(source, **options):
    """The accepted rows as (id, Unix seconds, lat, lon), in order of time, and the stats."""
    with read_trace(source, ReadOptions(**options)) as trace:
        rows = [
            row
            for block in trace.blocks()
            for row in zip(
                trace.ids(block.device),
                (block.time_us / 1e6).tolist(),
                block.lat.tolist(),
                block.lon.tolist(),
                strict=True,
            )
        ]
    return sorted(rows, key=lambda row: (row[1], row)), trace.stats


def suggestions(source, **options):
    """The values of --columns that a refusal offers, each with its meaning."""
    with pytest.raises(InputError) as refusal:
        read(source, **options)
    return dict(re.findall(r'^  --columns "?(.*?)"?  +(.*)', str(refusal.value), re.MULTILINE))
