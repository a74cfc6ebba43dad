"""Messages as capped frames on one connection, and the window that paces them."""

import asyncio
import struct
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple, cast

from dense_overlay.transport import MAX_BODY_BYTES, Lane, Traffic

MIN_WINDOW_BYTES = 16 << 10
FIRST_WINDOW_BYTES = 64 << 10
NEARBY_WINDOW_BYTES = 1 << 20  # the most on a link with no delay
MAX_WINDOW_BYTES = 8 << 20
TOP_BYTES_PER_S = 200e6
QUEUE_S = 0.08
"""The most that bulk may add to a link's round trip, and so to a heartbeat's."""
BANDWIDTH_MEMORY_S = 2.0
HEADER = struct.Struct("!BI")
"""The kind of frame, and the length of what follows."""
CREDIT_FIELDS = struct.Struct("!Q?")
HELLO, CREDIT, HEAD, PART, LAST = range(0, 0x50, 0x10)
"""A message is a HEAD, any PARTs and a LAST, each with the lane in the low bits of its kind."""
LANES = tuple(Lane)
MAX_FRAME_BYTES = 256 << 10
CREDIT_EVERY_BYTES = MIN_WINDOW_BYTES // 4
SILENT_TICKS = 6


class SentFrame(NamedTuple):
    """A frame that is not yet credited: the byte count at its end, and when it was queued and sent."""

    end: int
    queued: float
    sent: float


class SendWindow:
    """Limits the bytes in flight. It shrinks when credits lag, so that bulk waits here and not in the network."""

    def __init__(self) -> None:
        self.size = FIRST_WINDOW_BYTES
        self._sent = self._credited = 0
        self._in_flight: deque[SentFrame] = deque()
        self._fastest_s = float("inf")
        self._last_credit: tuple[SentFrame, float] | None = None
        self._busy_bytes = self._busy_s = 0.0

    @property
    def is_open(self) -> bool:
        return self._sent - self._credited < self.size

    @property
    def bytes_per_s(self) -> float | None:
        return self._busy_bytes / self._busy_s if self._busy_bytes >= MIN_WINDOW_BYTES and self._busy_s else None

    def spend(self, size: int, queued: float, now: float) -> None:
        self._sent += size
        self._in_flight.append(SentFrame(self._sent, queued, now))

    def credit(self, total: int, now: float, *, timely: bool) -> None:
        """Note that the other side has `total` bytes. A `timely` credit left as soon as the last of them arrived."""
        arrived, was_limiting = [], 2 * (self._sent - self._credited) >= self.size
        while self._in_flight and self._in_flight[0].end <= total:
            arrived.append(self._in_flight.popleft())
        gained, self._credited = total - self._credited, total
        if not (arrived and timely):
            return
        took_s = now - arrived[-1].sent
        self._fastest_s = min(self._fastest_s, took_s)
        if took_s > self._fastest_s + QUEUE_S:
            self.size = max(MIN_WINDOW_BYTES, self.size - gained // 2)
        elif was_limiting:
            self.size = min(
                self.size + gained, MAX_WINDOW_BYTES, NEARBY_WINDOW_BYTES + int(self._fastest_s * TOP_BYTES_PER_S)
            )
        self._measure(arrived[-1], now)

    def _measure(self, frame: SentFrame, now: float) -> None:
        """Update the bandwidth from bytes that waited behind others, since only they show what the link can carry."""
        if self._last_credit and frame.queued <= self._last_credit[0].sent:
            self._busy_bytes += frame.end - self._last_credit[0].end
            self._busy_s += now - self._last_credit[1]
            if self._busy_s > BANDWIDTH_MEMORY_S:
                self._busy_bytes, self._busy_s = self._busy_bytes / 2, self._busy_s / 2
        self._last_credit = (frame, now)


@dataclass(slots=True)
class Outgoing:
    """A queued message, or what is left of it to send."""

    head: bytes | None
    """None once it is sent."""
    rest: memoryview
    queued: float
    expires: float


class Link(asyncio.Protocol):
    """One connection to a node. Every lane but URGENT spends credits, which the other side returns as it reads."""

    def __init__(
        self,
        own_id: str,
        key: bytes,
        traffic: Traffic,
        on_open: Callable[["Link"], None],
        on_message: Callable[[str, Lane, bytes, bytes], None],
        on_close: Callable[["Link"], None],
    ) -> None:
        self.key = key
        self.node_id = ""
        """The other side's, once it has said hello."""
        self.settled = asyncio.Event()
        """Set on hello, or on closing without one."""
        self.window = SendWindow()
        self._own_id, self._traffic = own_id, traffic
        self._on_open, self._on_message, self._on_close = on_open, on_message, on_close
        self._transport: asyncio.Transport | None = None
        self._queues: list[deque[Outgoing]] = [deque() for _ in LANES]
        self._turns = deque(LANES[1:])
        self._pump_due = False
        self._unread = b""
        self._incoming: dict[int, tuple[bytes, BytesIO]] = {}
        self._received = self._credited = 0
        self._owes_keepalive = False
        self._unanswered_ticks: int | None = None

    def send(self, lane: Lane, message: Outgoing) -> None:
        self._queues[lane].append(message)
        if not self._pump_due:
            self._pump_due = True
            asyncio.get_running_loop().call_soon(self._pump)

    def tick(self) -> None:
        """Abort the link if it stays silent, which TCP would take minutes to notice. Call this once a second."""
        if self._owes_keepalive:
            self._send_credit(timely=False)
        if self._unanswered_ticks is not None:
            self._unanswered_ticks += 1
            if self._unanswered_ticks > SILENT_TICKS:
                self.abort()

    def close(self) -> None:
        self._pump()
        if self._transport:
            self._transport.close()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._write([HEADER.pack(HELLO, len(self._own_id)), self._own_id.encode()])

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self.settled.set()
        self._on_close(self)

    def data_received(self, data: bytes) -> None:
        self._traffic.received += len(data)
        self._unanswered_ticks = None
        view, at = memoryview(self._unread + data if self._unread else data), 0
        while len(view) - at >= HEADER.size:
            kind, length = HEADER.unpack_from(view, at)
            if length > MAX_FRAME_BYTES:
                raise ValueError(f"a frame of {length} bytes is over the limit")
            if (end := at + HEADER.size + length) > len(view):
                break
            self._on_frame(kind, view[at + HEADER.size : end])
            at = end
        self._unread = bytes(view[at:])
        if self._received - self._credited >= CREDIT_EVERY_BYTES:
            self._send_credit(timely=True)

    def _on_frame(self, kind: int, payload: memoryview) -> None:
        if kind == HELLO:
            self.node_id = str(payload, "ascii")
            self._on_open(self)
            self.settled.set()
        elif kind == CREDIT:
            total, timely = CREDIT_FIELDS.unpack(payload)
            self.window.credit(total, time.monotonic(), timely=timely)
            self._pump()
        else:
            self._on_piece(kind & 0xF0, LANES[kind & 0x0F], payload)

    def _on_piece(self, kind: int, lane: Lane, payload: memoryview) -> None:
        self._owes_keepalive = True
        if lane is not Lane.URGENT:
            self._received += len(payload)
        if kind == HEAD:
            self._incoming[lane] = (bytes(payload), BytesIO())
            return
        head, body = self._incoming[lane]
        if body.tell() + len(payload) > MAX_BODY_BYTES:
            raise ValueError("a message is over the limit")
        body.write(payload)
        if kind == LAST:
            del self._incoming[lane]
            self._on_message(self.node_id, lane, head, body.getvalue())

    def _send_credit(self, *, timely: bool) -> None:
        self._credited = self._received
        self._write([HEADER.pack(CREDIT, CREDIT_FIELDS.size), CREDIT_FIELDS.pack(self._received, timely)])

    def _pump(self) -> None:
        self._pump_due = False
        pieces: list[bytes | memoryview] = []
        now = time.monotonic()
        while self._queues[Lane.URGENT]:
            self._cut_frame(Lane.URGENT, pieces, now)
        while self.window.is_open and any(self._queues):
            self._turns.rotate(-1)
            if self._queues[self._turns[-1]]:
                self._cut_frame(self._turns[-1], pieces, now)
        if pieces:
            self._write(pieces)
            self._unanswered_ticks = self._unanswered_ticks or 0

    def _cut_frame(self, lane: Lane, pieces: list[bytes | memoryview], now: float) -> None:
        queue = self._queues[lane]
        message, spent = queue[0], 0
        if message.head is not None:
            if now > message.expires:
                queue.popleft()
                return
            pieces += (HEADER.pack(HEAD | lane, len(message.head)), message.head)
            spent, message.head = len(message.head), None
        size = min(MAX_FRAME_BYTES, self.window.size // 4)
        part, message.rest = message.rest[:size], message.rest[size:]
        pieces += (HEADER.pack((PART if message.rest else LAST) | lane, len(part)), part)
        if not message.rest:
            queue.popleft()
        if lane is not Lane.URGENT:
            self.window.spend(spent + len(part), message.queued, now)

    def _write(self, pieces: list[bytes | memoryview]) -> None:
        if self._transport and not self._transport.is_closing():
            data = b"".join(pieces)
            self._traffic.sent += len(data)
            self._owes_keepalive = False
            self._transport.write(data)
