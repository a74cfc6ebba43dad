"""The leader's stage of an erasure: taking devices out of every application's history."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dense.core import codec
from dense.core.arrays import Ints, distinct
from dense.events.members import KeptIds, MemberList
from dense.graph.ports import Draw
from dense.node import records, revocations
from dense.node.apps.leader_loop import LeaderLoop
from dense.node.closing.orders import read_progress
from dense.node.erasures import ASKED, CLEARED, Erasures, erasure_key, number_at
from dense.node.flow import Result, members_prefix, results_prefix
from dense.node.history import rows_after
from dense.node.shared_results import output_key
from dense.node.time_budget import TimeBudget
from dense.presence.forgotten import Forgotten, tag_of
from dense_overlay.errors import Conflict, OverlayError
from dense_overlay.peer import Peer
from dense_overlay.table import Row

_PAGE_BYTES = 2 << 20
_POLL_S = 0.05


class Clearing:
    """Rewrites the rows that hold a forgotten device. A new leader starts a pass again, which is harmless."""

    def __init__(self, peer: Peer, leader_loop: LeaderLoop, no_submission: asyncio.Lock) -> None:
        self._peer, self._leader_loop, self._no_submission = peer, leader_loop, no_submission
        self._erasures = Erasures(peer)
        self._passes = TimeBudget(share=0.1, burst_s=10)

    async def run(self) -> None:
        peer = self._peer
        while True:
            if not peer.leading or number_at(peer.table, ASKED) == number_at(peer.table, CLEARED):
                await peer.changed()
                continue
            asked, cleared = number_at(peer.table, ASKED), number_at(peer.table, CLEARED)
            streams = sorted({app.graph.stream for app in records.everything(peer.table)})
            forgotten = {stream: gone for stream in streams if (gone := self._erasures.forgotten(stream, cleared))}
            latest = {stream: self._erasures.latest(stream) for stream in forgotten}
            while peer.leading and self._may_be_published(latest):  # noqa: ASYNC110 (progress fires no signal)
                await asyncio.sleep(_POLL_S)
            with self._passes.spending(), suppress(OverlayError):
                if peer.leading and await self._clear(forgotten):
                    await peer.commit({CLEARED: b"%d" % asked}, expect={CLEARED: b"%d" % cleared if cleared else None})
            await asyncio.sleep(self._passes.wait_s + _POLL_S)

    def _may_be_published(self, latest: dict[str, int]) -> bool:
        """Whether some flow has yet to take the latest erasure of its stream out of its shards."""
        running = records.running(self._peer.table)
        return any(read_progress(self._peer, app.flow).erased < latest.get(app.graph.stream, 0) for app in running)

    async def _clear(self, forgotten: dict[str, Forgotten]) -> bool:
        """Make one pass. Return False if a submission has meanwhile copied a history to a name that it missed."""

        def histories() -> set[tuple[str, str]]:
            apps = records.everything(self._peer.table)
            return {(app.name, app.graph.stream) for app in apps if app.graph.stream in forgotten}

        for scheduler in self._leader_loop.schedulers:
            if gone := forgotten.get(scheduler.app.graph.stream):
                scheduler.forget(gone)
        for name, stream in sorted(passed := histories()):
            for prefix in (results_prefix(name), members_prefix(name), records.ids_prefix(name)):
                await self._clear_rows(prefix, stream, forgotten[stream])
        await revocations.hide_devices(self._peer)
        async with self._no_submission:
            return histories() <= passed

    async def _clear_rows(self, prefix: str, stream: str, forgotten: Forgotten) -> None:
        """Rewrite the rows under a prefix, and the outputs that they share."""
        page: list[Row] = []
        size = 0
        async for row in rows_after(self._peer, prefix, ""):
            rows = [row, *self._shared_by(row)]
            page += rows
            if (size := size + sum(len(packed) for _, packed in rows)) > _PAGE_BYTES:
                await self._rewrite(page, stream, forgotten)
                page, size = [], 0
        await self._rewrite(page, stream, forgotten)

    def _shared_by(self, row: Row) -> Iterator[Row]:
        if row[0].startswith(records.RESULTS) and b"claims" in row[1]:
            keys = map(output_key, (codec.unpack(row[1]).claims or {}).values())
            yield from ((key, packed) for key in keys if (packed := self._peer.table.get(key)))

    async def _rewrite(self, page: list[Row], stream: str, forgotten: Forgotten) -> None:
        """Commit a page's changes, and start again if a row is no longer as it was read.

        Retention may have deleted it, or a later leader may have taken out a device that this pass would put back.
        """
        while True:
            puts, devices = await self._peer.offload(_without, page, forgotten)
            if not puts:
                return None
            await self._note_seen(stream, set(map(tag_of, devices.tolist())))  # first, as a next pass would find none
            with suppress(Conflict):
                return await self._peer.commit(puts, expect={key: packed for key, packed in page if key in puts})
            page = [(key, packed) for key, _ in page if (packed := self._peer.table.get(key))]

    async def _note_seen(self, stream: str, tags: set[int]) -> None:
        unseen = {
            erasure_key(stream, tag): each
            for tag, each in self._erasures.of(stream).items()
            if tag in tags and not each.seen
        }
        if unseen:
            puts = {key: codec.pack(replace(each, seen=True)) for key, each in unseen.items()}
            await self._peer.commit(puts, expect={key: self._peer.table.get(key) for key in puts})


def _without(page: list[Row], forgotten: Forgotten) -> tuple[dict[str, bytes], Ints]:
    """Return the rows that change, and the forgotten devices that were in them."""
    values = {key: codec.unpack(packed) for key, packed in page}
    held = {key: _devices_in(value) for key, value in values.items()}
    devices = distinct(np.concatenate([np.zeros(0, np.int64), *held.values()]))
    gone = devices[forgotten.among(devices)]
    changed = [key for key in values if len(gone) and np.isin(held[key], gone).any()]
    return {key: codec.pack(_erased(values[key], gone)) for key in changed}, gone


def _devices_in(value: object) -> Ints:
    match value:
        case Result():
            return np.concatenate([np.zeros(0, np.int64), *map(_devices_in, value.outputs.values())])
        case Draw():
            return np.concatenate([value.samples.device, value.stand_in])
        case MemberList() | KeptIds():
            return value.device
    return np.zeros(0, np.int64)


def _erased(value: Any, gone: Ints) -> Any:
    match value:
        case Result():
            return replace(value, outputs={name: _erased(output, gone) for name, output in value.outputs.items()})
        case Draw():
            return value.erased(gone)
        case MemberList() | KeptIds():
            return value.without(np.isin(value.device, gone))
    return value
