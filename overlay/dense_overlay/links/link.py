"""Messages as capped frames on one connection."""

import asyncio
import struct
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import cast

from dense_overlay.links.window import SMALLEST, Window
from dense_overlay.transport import MAX_BODY_BYTES, Lane, Traffic

HEADER = struct.Struct("!BI")
"""The kind of frame, and the length of what follows."""
CREDIT_FIELDS = struct.Struct("!Q?")
HELLO, CREDIT, HEAD, PART, LAST = range(0, 0x50, 0x10)
"""A message is a HEAD, any PARTs and a LAST, each with the lane in the low bits of its kind."""
LANES = tuple(Lane)
MAX_FRAME_BYTES = 256 << 10
CREDIT_EVERY_BYTES = SMALLEST // 4
SILENT_TICKS = 6


@dataclass(slots=True)
class Outgoing:
    head: bytes | None
    """None once it is sent."""
    rest: memoryview
    queued: float
    expires: float

    @classmethod
    def of(cls, head: bytes, body: bytes, ttl_s: float) -> "Outgoing":
        now = time.monotonic()
        return cls(head, memoryview(body), now, now + ttl_s)


class Link(asyncio.Protocol):
    """Every lane but URGENT spends credits, which the other side returns as it reads."""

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
        self.window = Window()
        self._own_id, self._traffic = own_id, traffic
        self._on_open, self._on_message, self._on_close = on_open, on_message, on_close
        self._transport: asyncio.Transport | None = None
        self._queues: list[deque[Outgoing]] = [deque() for _ in LANES]
        self._turns = deque(LANES[1:])
        self._pump_due = False
        self._unread = b""
        self._incoming: dict[int, tuple[bytes, BytesIO]] = {}
        self._received = self._credited = 0
        self._owes_sign_of_life = False
        self._unanswered_ticks: int | None = None

    def send(self, lane: Lane, message: Outgoing) -> None:
        self._queues[lane].append(message)
        if not self._pump_due:
            self._pump_due = True
            asyncio.get_running_loop().call_soon(self._pump)

    def tick(self) -> None:
        """Once a second. To TCP, a frozen or cut-off peer looks healthy for minutes."""
        if self._owes_sign_of_life:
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
        self._owes_sign_of_life = True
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
            self._owes_sign_of_life = False
            self._transport.write(data)
