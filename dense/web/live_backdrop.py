"""Where many devices have been: the dashboard's backdrop.

A cell is shown only once `FEWEST` different devices have been seen in it, so no one person's home or route appears.
A cell remembers only a mask, in which each device sets one of 64 bits: that can undercount, and never overcounts.
Nothing is stored, so the picture builds up again after a restart.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dense.core import codec
from dense.core.arrays import Ints
from dense.core.fixes import Fixes
from dense.node.calls import Call
from dense.node.flow_service import FlowService
from dense.regions.plan import DEPTH, codes
from dense.results.report.backdrop import Backdrop, merge_cells
from dense_overlay.peer import Peer

FEWEST = 5
_FINEST, _COARSEST = 20, 19  # cells of about 20 by 30 m, and twice that
_SHOWN = 0.3  # of all the visits to cells
_MOST_CELLS = 150_000
_DEVICES_AT_ONCE = 20_000
_EVERY_S = 1.0


@codec.storable("web.Footfall")
@dataclass(frozen=True, eq=False)
class LiveBackdrop:
    """Quadtree cells, which double in size whenever there are too many."""

    depth: int = _FINEST
    cells: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    masks: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def with_fixes(self, fixes: Fixes) -> "LiveBackdrop":
        return self.merged(LiveBackdrop(DEPTH, codes(lat=fixes.lat, lon=fixes.lon), 1 << (fixes.device & 63)))

    def merged(self, *others: "LiveBackdrop") -> "LiveBackdrop":
        layers = [(each.depth, each.cells, each.masks) for each in (self, *others)]
        return LiveBackdrop(*merge_cells(layers, np.bitwise_or, _MOST_CELLS))

    def crowded(self) -> "LiveBackdrop":
        """The cells that may be shown. While those hold little of what was seen, larger ones are tried."""
        devices = self._devices()
        enough = devices >= FEWEST
        if self.depth > _COARSEST and devices[enough].sum() < _SHOWN * devices.sum():
            return self.merged(LiveBackdrop(self.depth - 1)).crowded()
        return LiveBackdrop(self.depth, self.cells[enough], self.masks[enough])

    def packed(self) -> dict[str, Any]:
        """Pack the cells for backdrop.js. Counts go in steps of `FEWEST`, so one passer-by seldom shows."""
        shown, backdrop = self.crowded(), Backdrop()
        backdrop.add_cells(shown.cells, (shown._devices() // FEWEST) ** 2, shown.depth)
        return backdrop.packed() | {"cells": len(shown.cells), "blurred": True}

    def _devices(self) -> Ints:
        return np.bitwise_count(self.masks.view(np.uint64)).astype(np.int64)


_SEEN = Call[[str], LiveBackdrop]("footfall", 2)


def serve(peer: Peer, node: FlowService) -> None:
    """Look at some of this node's devices after each period, and answer for what has been seen."""
    seen: dict[str, LiveBackdrop] = {}  # by stream

    async def answer(stream: str) -> LiveBackdrop:
        return seen.get(stream, LiveBackdrop()).crowded()

    async def watch() -> None:
        looked_at: dict[str, int | None] = {}  # by stream: the period
        while True:
            await asyncio.sleep(_EVERY_S)
            for stream in seen.keys() - node.catalog.streams.keys():
                del seen[stream], looked_at[stream]
            for stream, (flow, *_) in list(node.catalog.streams.items()):
                if (end_us := node.intake.sealed_us.get(flow.id)) != looked_at.get(stream):
                    some = await node.some_present(flow.id, _DEVICES_AT_ONCE)
                    seen[stream] = await peer.offload(seen.get(stream, LiveBackdrop()).with_fixes, some)
                    looked_at[stream] = end_us

    _SEEN.serve(peer, answer)
    peer.keep_running(watch)


async def backdrop(peer: Peer, stream: str) -> dict[str, Any]:
    """Merge and pack what every node that answers has seen of a stream."""
    answers = await _SEEN.ask_each(peer, [node for node, member in peer.members.items() if member.alive], stream)
    return await asyncio.to_thread(lambda: LiveBackdrop().merged(*answers.values()).packed())
