"""The devices that have left lately, which are asked for nothing that they were chosen for before."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dense.core.arrays import Bools, Ints
from dense.core.units import SECOND_US
from dense.ingest.limits import FUTURE_S
from dense.node import records, roster
from dense.node.calls import Call, clock
from dense_overlay.peer import Peer

_REMEMBER_S = FUTURE_S + 60  # until the periods before a leave have surely been published
_MOST_MESSAGES = 10_000

_LEFT = Call[[str, Ints, Ints], None]("readings.left", 5)


class _Leaves(NamedTuple):
    """The leaves of one message."""

    stream: str
    devices: Ints
    times_us: Ints
    heard_at: float


class Leavers:
    """Tells every node of leaves, since a device may be asked at any, and remembers them for rounds yet to open."""

    def __init__(self, peer: Peer, on_leaves: Callable[[str, Ints], None]) -> None:
        self._peer, self._on_leaves = peer, on_leaves
        self._recent: deque[_Leaves] = deque(maxlen=_MOST_MESSAGES)
        _LEFT.serve(peer, self._hear)

    def announce(self, stream: str, devices: Ints, times_us: Ints) -> None:
        """Take leaves that this node has stored. Other nodes are told without delaying the sender's answer."""
        graphs = [app.graph for app in records.running(self._peer.table) if app.graph.stream == stream]
        if not any(graph.samplers for graph in graphs):
            return
        if not any(graph.replay for graph in graphs):  # a late leave applies from the first open period
            times_us = np.maximum(times_us, round(self._peer.now() * SECOND_US))
        self._note(stream, devices, times_us)
        others = [node for node in roster.working(self._peer) if node != self._peer.id]
        self._peer.spawn(_LEFT.ask_each(self._peer, others, stream, devices, times_us))

    def left_since(self, stream: str, devices: Ints, end_us: int) -> Bools:
        """Say which of the devices that a period chose have left since it ended."""
        while self._recent and self._recent[0].heard_at < clock() - _REMEMBER_S:
            self._recent.popleft()
        gone = [each.devices[each.times_us >= end_us] for each in self._recent if each.stream == stream]
        return np.isin(devices, np.concatenate(gone)) if gone else np.zeros(len(devices), np.bool_)

    async def _hear(self, stream: str, devices: Ints, times_us: Ints) -> None:
        self._note(stream, devices, times_us)

    def _note(self, stream: str, devices: Ints, times_us: Ints) -> None:
        self._recent.append(_Leaves(stream, devices, times_us, clock()))
        self._on_leaves(stream, devices)
