"""Recognising fixes that are sent again, so that they are counted once. They are always stored, which is harmless."""

import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from dense.core.errors import DenseError
from dense.core.fixes import Fixes, Tally
from dense.node import roster
from dense.node.calls import Call
from dense.node.intake.batches import Copy, OriginTally
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

BATCHES_KEPT = 50_000  # of all the flows that it hears of
SINGLES_KEPT = 100_000  # of this node
_NEWS_KEPT = 5000  # for a node that is slow to hear

_News = tuple[str, str, int, OriginTally]  # a flow, a batch's digest, its accepted fixes, and the tally that has them

COUNTED = Call[[str, list[_News]], None]("batches.counted", 2)


@dataclass(frozen=True)
class Counted:
    """What a write adds to a flow's counts, and what is remembered of it."""

    added: Tally
    digest: str | None = None  # of a batch that is new
    singles: set[int] = field(default_factory=set)  # the keys of the single fixes that are new
    earlier: dict[str, OriginTally] = field(default_factory=dict)  # the tally that first counted a repeated batch


def digest_of(fixes: Fixes, dropped: Mapping[str, int]) -> str | None:
    """Name a batch by its content. One with only dropped rows has no name, since all such batches look alike."""
    if not len(fixes):
        return None
    columns = (
        zlib.crc32(np.ascontiguousarray(each).data) for each in (fixes.device, fixes.time_us, fixes.lat, fixes.lon)
    )
    return "".join(f"{crc:08x}" for crc in (*columns, zlib.crc32(repr(sorted(dropped.items())).encode())))


class Repeats:
    """Remembers what has been counted lately. A flow's origins tell each other of their batches, without waiting."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._batches: OrderedDict[str, tuple[str, int]] = OrderedDict()  # by flow and digest: origin, and accepted
        self._tallies: dict[str, dict[str, OriginTally]] = {}  # by flow and origin: the latest heard of
        self._singles: tuple[set[int], set[int]] = set(), set()  # the newer and the older
        self._unsent: dict[str, list[_News]] = {}  # by node, while a task is telling it
        COUNTED.serve(peer, self._hear)

    def count(self, flow: str, digest: str | None, accepted: Fixes, tally: Tally) -> Counted:
        """Return what a write adds to the counts, and remember it: a batch by its digest, and other fixes singly."""
        return self._count_singles(flow, accepted, tally) if digest is None else self._count_batch(flow, digest, tally)

    def _count_batch(self, flow: str, digest: str, tally: Tally) -> Counted:
        """Count a batch if it is new, or fares better than before.

        A repeat adds nothing. The tally that first counted it is returned to be stored, since its node may be lost.
        """
        origin, accepted = self._batches.get(flow + digest, ("", -1))
        if tally.accepted <= accepted:
            earlier = {node: each for node, each in self._tallies.get(flow, {}).items() if node == origin}
            return Counted(Tally(), earlier=earlier)
        self._remember(flow + digest, self._peer.id, tally.accepted)
        return Counted(tally, digest)

    def _count_singles(self, flow: str, accepted: Fixes, tally: Tally) -> Counted:
        located = np.isfinite(accepted.lat)
        keys = np.full(len(accepted), zlib.crc32(flow.encode()), np.uint64)
        for column in (accepted.device, accepted.time_us, accepted.lat, accepted.lon):
            keys = (keys ^ keys >> np.uint64(29) ^ column.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        new = set(keys[located].tolist()) - self._singles[0] - self._singles[1]
        if len(self._singles[0]) >= SINGLES_KEPT:
            self._singles = set(), self._singles[0]
        self._singles[0].update(new)
        count = tally.accepted - int(located.sum()) + len(new)
        return Counted(replace(tally, accepted=count, late=min(tally.late, count)), singles=new)

    def take_back(self, flow: str, counted: Counted) -> None:
        """Forget what was counted for a write that failed."""
        if counted.digest is not None:
            self._batches.pop(flow + counted.digest, None)
        for known in self._singles:
            known -= counted.singles

    def announce(self, counted: Counted, copy: Copy, origins: Collection[str]) -> None:
        """Tell the flow's other origins, and the standbys, of a new batch that has been stored."""
        if counted.digest is None:
            return
        me, working = self._peer.id, roster.working(self._peer)
        self._tallies.setdefault(copy.flow, {})[me] = copy.tallies[me]
        listeners = {*origins, *roster.standbys([me, *origins], working)} - {me}
        for node in working:
            if node in listeners and roster.engine_of(self._peer, node) >= roster.ENGINE:
                if node not in self._unsent:
                    self._unsent[node] = []
                    self._peer.spawn(self._tell(node))
                if len(self._unsent[node]) < _NEWS_KEPT:
                    self._unsent[node].append((copy.flow, counted.digest, counted.added.accepted, copy.tallies[me]))

    def pass_on(self, flow: str, newcomers: Sequence[str]) -> None:
        """Tell some nodes of all the batches of a flow that this one remembers."""
        tallies, by_origin = self._tallies.get(flow, {}), defaultdict[str, list[_News]](list)
        for key, (origin, accepted) in self._batches.items() if newcomers else ():
            if key.startswith(flow) and origin in tallies:
                by_origin[origin].append((flow, key.removeprefix(flow), accepted, tallies[origin]))
        for origin, news in by_origin.items():
            self._peer.spawn(COUNTED.ask_each(self._peer, newcomers, origin, news))

    def forget(self, flow: str) -> None:
        self._tallies.pop(flow, None)

    async def _tell(self, node: str) -> None:
        try:
            while news := self._unsent[node]:
                self._unsent[node] = []
                with suppress(OverlayError, DenseError):
                    await COUNTED.ask(self._peer, node, self._peer.id, news)
        finally:
            del self._unsent[node]

    async def _hear(self, origin: str, news: list[_News]) -> None:
        for flow, digest, accepted, tally in news:
            self._remember(flow + digest, origin, accepted)
            known = self._tallies.setdefault(flow, {})
            known[origin] = max(known.get(origin, tally), tally, key=lambda each: each.seq)

    def _remember(self, key: str, origin: str, accepted: int) -> None:
        self._batches[key] = origin, accepted
        if len(self._batches) > BATCHES_KEPT:
            self._batches.popitem(last=False)
