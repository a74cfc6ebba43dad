"""Sending a recorded trace to an application, as fast as it is accepted or at a chosen pace."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import TYPE_CHECKING, Self

import numpy as np

from dense.client.client import Client, app_path
from dense.core.errors import DenseError, InputError
from dense.core.fixes import Fixes, Tally
from dense.core.units import SECOND_US
from dense.ingest import limits, wire

if TYPE_CHECKING:
    from dense.traces.trace import Trace

BATCH_FIXES = 1 << 17
PATIENCE_S = 120.0  # long enough for a lone node to restart
LONGEST_SILENCE_S = 60.0  # at a chosen pace, a longer gap in the trace is cut to this

_FIX_BYTES = 44  # packed, without its id
_IN_FLIGHT = 4
_LEAD_FIXES = 1_500_000  # that a replay may be ahead of what is published
_TICK_S = 0.1


@dataclass(frozen=True)
class AppInput:
    """An application, as a sender sees it."""

    stream: str
    replay: bool
    period_us: int
    ttl_us: int
    future_us: int  # the node drops fixes after this time
    points: bool = False  # rows with no id are each a point of their own
    selections: Sequence[str | None] = ()  # the `where` of each application that gets the fixes, this one's first
    takes_zone: bool = False  # its graph leaves its time zone to the data

    @classmethod
    async def of(cls, client: Client, app: str) -> Self:
        return cls(**await client.call("GET", f"{app_path(app)}/input"))


async def send_trace(
    client: Client,
    target: AppInput,
    trace: "Trace",
    *,
    speed: float | None = None,
    tz: str | None = None,
    progress: Callable[[str, float], None] = lambda step, share: None,
    warn: Callable[[str], None] = lambda text: None,
) -> Tally:
    """Send a trace, and return once every fix is stored and, in a replay, the last period is published.

    Several batches are in flight at once. A period is declared complete only when all batches before its end are
    acknowledged. With `speed` and a wall clock, each fix is dated at the moment that it is due to be sent.
    `tz` is the zone that the user gave. A replay with none takes that, or UTC if the times carry none, as on files.
    """
    client.patience_s = PATIENCE_S
    in_flight: deque[tuple[asyncio.Task[Tally], int | None]] = deque()  # each batch, and its last time that counts
    total, last_us, declared_us = Tally(), None, None
    lead = _Lead(client, target)
    dropped: Mapping[str, int] = trace.stats.reasons()
    goal: dict[str, object] = {"last_us": _last_time(trace, target.future_us)}
    if target.takes_zone and (tz or trace.stats.zoneless):
        goal["tz"] = tz or "UTC"

    async def await_oldest() -> None:
        nonlocal total, last_us, declared_us
        total += await in_flight[0][0]
        time_us = in_flight.popleft()[1]
        last_us = last_us if time_us is None else time_us
        progress("Sending", total.received / trace.stats.received)
        if target.replay and last_us is not None and declared_us != last_us - last_us % target.period_us:
            declared_us = last_us - last_us % target.period_us
            await client.call("POST", f"/v1/complete/{target.stream}", {"until_us": declared_us, **goal})
            await lead.keep(declared_us, total.accepted)

    try:
        size = _batch_size(trace)
        blocks = trace.blocks(size * 15 // 16)  # their sizes are rough, and one just too large would need two batches
        batches = _batches(blocks, size, points=trace.stats.points)
        async for fixes in batches if speed is None else _paced(batches, speed, target):
            body = await asyncio.to_thread(_packed, fixes, trace, target.selections, dropped)
            kept = np.searchsorted(fixes.time_us, target.future_us, "right")
            posting = asyncio.create_task(_post(client, target, body))
            in_flight.append((posting, int(fixes.time_us[kept - 1]) if kept else None))
            dropped = {}
            while in_flight and (len(in_flight) >= _IN_FLIGHT or in_flight[0][0].done() or speed is not None):
                await await_oldest()
        while in_flight:
            await await_oldest()
    finally:
        for task, _ in in_flight:
            task.cancel()
        await asyncio.gather(*(task for task, _ in in_flight), return_exceptions=True)
    if target.replay and declared_us is not None:
        progress("Waiting for the last periods", 1.0)
        await _publish(client, target, declared_us + target.period_us, warn)
    return total


class _Lead:
    """Keeps a replay from running far ahead, where it would fill the node's disk and take the CPU from its periods."""

    def __init__(self, client: Client, target: AppInput) -> None:
        self._client, self._target = client, target
        self._declared: deque[tuple[int, int]] = deque()  # each time, and how many fixes had been accepted by then
        self._stalled = False

    async def keep(self, declared_us: int, accepted: int) -> None:
        """Wait for the periods of long ago. Once one takes seconds, send on regardless, so that all gets stored."""
        self._declared.append((declared_us, accepted))
        while not self._stalled and self._declared[0][1] < accepted - _LEAD_FIXES:
            until = {"until_us": self._declared.popleft()[0]}
            state = await self._client.call("POST", f"/v1/published/{self._target.stream}", until)
            self._stalled = not state["published"]


async def _post(client: Client, target: AppInput, body: bytes) -> Tally:
    clock = "replay" if target.replay else "wall"
    receipt = await client.call("POST", f"/v1/fixes/{target.stream}", body, requests="no", clock=clock)
    return Tally(receipt["accepted"], receipt["late"], receipt["dropped"])


async def _publish(client: Client, target: AppInput, until_us: int, warn: Callable[[str], None]) -> None:
    until = {"until_us": until_us}
    await client.call("POST", f"/v1/complete/{target.stream}", until)
    healthy_at, warned = time.monotonic(), False
    while not (state := await client.call("POST", f"/v1/published/{target.stream}", until))["published"]:
        if state["error"] is None:
            healthy_at = time.monotonic()
        elif time.monotonic() - healthy_at > PATIENCE_S:
            raise DenseError(f"Every fix is stored, but periods are not closing: {state['error']}")
        elif not warned:
            warn(f"Periods are not closing. Waiting up to {PATIENCE_S:.0f} s for this to pass: {state['error']}")
            warned = True


def _last_time(trace: "Trace", future_us: int) -> int:
    """The time of the last fix that the node will take."""
    if trace.span_us[1] <= future_us:
        return trace.span_us[1]
    return max(int(block.time_us.max(where=block.time_us <= future_us, initial=-(2**62))) for block in trace.blocks())


def _packed(fixes: Fixes, trace: "Trace", selections: Sequence[str | None], dropped: Mapping[str, int]) -> bytes:
    """Pack a batch. The trace was judged by each `where` as it was read, so the verdicts go in place of its fields."""
    devices, index = np.unique(fixes.device, return_inverse=True)
    bits = trace.ids(devices, "selected").to_numpy()[index] if selections[1:] else np.ones(len(fixes), np.int64)
    selected = {where: (bits >> at & 1).astype(np.bool_) for at, where in enumerate(selections) if where}
    if trace.stats.points:
        return wire.pack_batch(fixes, None, dropped, selected)
    ids = trace.ids(devices).to_list()
    if max(map(len, ids)) > limits.ID_CHARS:  # a node keeps only a hash anyway
        ids = [blake2b(name.encode()).hexdigest() if len(name) > limits.ID_CHARS else name for name in ids]
    return wire.pack_batch(replace(fixes, device=index), ids, dropped, selected)


def _batch_size(trace: "Trace") -> int:
    """How many fixes fit in one body, given the length of the trace's ids."""
    longest = int(trace.ids.table()["name"].str.len_bytes().to_numpy().max())
    return min(BATCH_FIXES, limits.BODY_BYTES // 2 // (_FIX_BYTES + min(longest, 4 * limits.ID_CHARS)))


async def _batches(blocks: Iterator[Fixes], size: int, *, points: bool) -> AsyncIterator[Fixes]:
    """Cut blocks into batches. Equal points stay together, since they count as two only within a batch."""
    while (block := await asyncio.to_thread(next, blocks, None)) is not None:
        if len(block) > size and points:
            block = block.take(np.lexsort((block.lon, block.lat, block.time_us)))
        while len(block) > size:
            cut = _first_equal(block, size) if points else size
            yield block.take(slice(cut))
            block = block.take(slice(cut, None))
        yield block


def _first_equal(points: Fixes, row: int) -> int:
    """Find the first of the sorted points that equals the one in `row`. It may not be the very first."""
    same = [column[: row + 1] == column[row] for column in (points.time_us, points.lat, points.lon)]
    if not (first := int(np.logical_and.reduce(same).argmax())):
        raise InputError(f"Over {row:,} points have one time and place, which is the limit. Drop them with --where.")
    return first


async def _paced(batches: AsyncIterator[Fixes], speed: float, target: AppInput) -> AsyncIterator[Fixes]:
    """Yield each fix when it is due, in batches a tick apart."""
    previous_us, previous_due = None, time.time()
    async for batch in batches:
        gaps_us = np.diff(batch.time_us, prepend=batch.time_us[0] if previous_us is None else previous_us)
        due = previous_due + np.cumsum(np.minimum(gaps_us / (speed * SECOND_US), LONGEST_SILENCE_S))
        previous_us, previous_due = batch.time_us[-1], due[-1]
        fixes = batch if target.replay else replace(batch, time_us=np.rint(due * SECOND_US).astype(np.int64))
        sent = 0
        while sent < len(fixes):
            if (wait_s := due[sent] - time.time()) > 0:
                await asyncio.sleep(max(wait_s, _TICK_S))
            ready = max(sent + 1, int(np.searchsorted(due, time.time(), "right")))
            yield fixes.take(slice(sent, ready))
            sent = ready
