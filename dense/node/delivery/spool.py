"""A sink's stored notices, and what became of them.

n/APP/SINK/COUNT.BYTES.KIND  notices that wait, named by how many notices and bytes were stored before them
r/APP/SINK/COUNT             a notice that the receiver refused, with the reason
s/APP/SINK/made              how many notices and bytes have been stored, and what is known of the stream
s/APP/SINK/disabled          why the sink gets nothing until its application is submitted again
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from dense.core import codec
from dense.graph.component import Notice
from dense.graph.notices import is_advisory
from dense.node.records import REFUSED, SINK_STATE, WAITING
from dense_overlay.peer import Peer
from dense_overlay.table import Table

MAX_BYTES = 64 << 20  # compressed. Past this, notices wait in the history
REFUSALS_KEPT = 1000
_PER_ROW = 1000


def prefixes(app: str, sink: str | None = None) -> list[str]:
    """Return the prefixes of all that is kept for a sink, or for all of an application's."""
    return [f"{kind}{app}/{f'{sink}/' if sink else ''}" for kind in (WAITING, REFUSED, SINK_STATE)]


@dataclass(frozen=True)
class Bundle:
    """One stored row of notices. An advisory notice has a row to itself."""

    key: str
    packed: bytes

    @property
    def before(self) -> tuple[int, int]:
        """The notices and the bytes that were stored before it."""
        count, size, _ = self.key.rpartition("/")[2].split(".")
        return int(count, 16), int(size, 16)

    @property
    def advisory(self) -> bool:
        return self.key.endswith(".a")

    def notices(self) -> list[Notice]:
        return list(codec.unpack(zlib.decompress(self.packed)))


class Spool:
    """Reads and lays out one sink's rows."""

    def __init__(self, table: Table, app: str, sink: str) -> None:
        self._table = table
        self._waiting, self._refused, state = prefixes(app, sink)
        self.made_key, self.disabled_key = f"{state}made", f"{state}disabled"

    @property
    def disabled(self) -> str | None:
        reason = self._table.get(self.disabled_key)
        return None if reason is None else reason.decode()

    def first(self, after: str = "") -> Bundle | None:
        return next((Bundle(*row) for row in self._table.scan(self._waiting, after=after, limit=1)), None)

    def bundles(self, notices: list[Notice], count: int, size: int) -> Iterator[Bundle]:
        """Lay out notices that follow `count` others, of `size` bytes."""
        for advisory, run in groupby(notices, is_advisory):
            alike, step = list(run), 1 if advisory else _PER_ROW
            for part in (alike[start : start + step] for start in range(0, len(alike), step)):
                packed = zlib.compress(codec.pack(part), 1)
                yield Bundle(f"{self._waiting}{count:016x}.{size:016x}.{'a' if advisory else 'n'}", packed)
                count, size = count + len(part), size + len(packed)

    def last_refusal(self) -> tuple[int, dict[str, Any] | None]:
        """Return how many notices have been set aside, and the last."""
        for key, packed in self._table.scan(self._refused, limit=1, reverse=True):
            return int(key.removeprefix(self._refused), 16), codec.unpack(packed)
        return 0, None

    def refusal_key(self, number: int) -> str:
        return f"{self._refused}{max(number, 0):016x}"


async def refusals(peer: Peer, app: str) -> list[dict[str, Any]]:
    """Return the notices that an application's sinks have refused, each with its `sink` and `reason`."""
    return [codec.unpack(packed) for _, packed in await peer.read(f"{REFUSED}{app}/")]
