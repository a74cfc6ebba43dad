"""A device that reports its position and answers requests for readings."""

import asyncio
import inspect
import logging
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

from dense.client.failover import Refused, TryLater
from dense.core.errors import InputError
from dense.core.units import on_earth
from dense.device.connection import RequestMessage, StreamConnection
from dense.device.fix_queue import FIELDS, FixQueue, QueuedFix, flattened
from dense.ingest.own_fields import check_names
from dense_overlay.backoff import Backoff

log = logging.getLogger(__name__)

_BATCH = 2_000
_LONGEST_PAUSE_S = 30.0
_LAST_FLUSH_S = 5.0
_CLOCK_SLACK_S = 2.0
_API_FIELDS = frozenset(("id", "time", "lat", "lon", "speed", "battery", "accuracy", "heartbeat", "leave"))


class Device:
    """Sends positions in the background. Use it with `async with`, and call `report` with each position.

    `nodes` is one URL, or several with commas. `id` is needed only with a gateway's token. `sensors` gives, by name,
    functions that return a reading; they may be async, and plain ones run on a thread. With `leave_on_close=False`, the
    device stays present for `ttl` after the block, as one that sleeps between reports needs.
    """

    def __init__(
        self,
        nodes: str,
        *,
        stream: str,
        token: str,
        id: str | None = None,
        sensors: Mapping[str, Callable[[], Any]] | None = None,
        websocket: bool = True,
        moved_m: float = 10.0,
        heartbeat_s: float = 60.0,
        buffer: int = 10_000,
        leave_on_close: bool = True,
    ) -> None:
        self._urls = [url.strip() for url in nodes.split(",")]
        if not all(urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname for url in self._urls):
            raise InputError(f"{nodes!r} is not a node's address. Give one such as https://dense.example.org:8750")
        if not (moved_m >= 0 and heartbeat_s > 0 and buffer >= 1):
            raise InputError("moved_m must be at least 0, heartbeat_s above 0, and buffer at least 1.")
        self._stream, self._token, self._name = stream, token.strip(), {} if id is None else {"id": id}
        self._sensors, self._websocket, self._heartbeat_s = dict(sensors or {}), websocket, heartbeat_s
        self._fix_queue = FixQueue(moved_m=moved_m, most=buffer)
        self._leave_on_close = leave_on_close
        self._left = False
        self._counts = Counter[str]()
        self._asked: deque[str] = deque(maxlen=256)  # requests that are answered, or being answered
        self._wake, self._emptied = asyncio.Event(), asyncio.Event()
        self._broken = False
        self._clock_error_s = 0.0  # what this machine's clock lacks, once a node has dropped a fix for its time
        self._resent = False  # the last message made up for one that was dropped
        self._answering: set[asyncio.Task[None]] = set()
        self._sender: asyncio.Task[None] | None = None
        self.problem: str | None = None
        """Why fixes are waiting, while they cannot be sent."""

    async def __aenter__(self) -> Self:
        asked = self._on_request if self._sensors else None
        self._connection = StreamConnection(
            self._urls, self._stream, self._token, websocket=self._websocket, on_request=asked, on_break=self._on_break
        )
        self._sender = asyncio.create_task(self._keep_sending())
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        """Give the waiting fixes a few seconds to get out, unless the block failed, and then the leave as long."""
        try:
            if failure is None and not await self._flush_briefly():
                log.warning("%d fixes were not sent. %s", len(self._fix_queue.waiting), self.problem or "")
            if self._leave_on_close and (self._counts["accepted"] or self._fix_queue.waiting):
                await self._leave_before_closing()
        finally:
            tasks = [task for task in (self._sender, *self._answering) if task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._connection.close()

    @property
    def counts(self) -> dict[str, int]:
        """What became of positions (a heartbeat counts as one), and how many readings the nodes took."""
        queue = self._fix_queue
        own = {"skipped": queue.skipped, "waiting": len(queue.waiting), "forgotten": queue.forgotten}
        return {name: self._counts[name] for name in ("accepted", "dropped", "readings")} | own

    def report(
        self,
        *,
        lat: float,
        lon: float,
        at: float | None = None,
        speed: float | None = None,
        battery: float | None = None,
        accuracy: float | None = None,
        fields: Mapping[str, str | float | bool | None] | None = None,
    ) -> None:
        """Note a position, at Unix time `at` or now. It returns at once, and raises if the token has been refused.

        `fields` are the device's own, such as its route, for an application's `where`.
        """
        self._raise_if_refused()
        fix: QueuedFix = {"time": self._now() if at is None else at, "lat": lat, "lon": lon}
        fix |= {"speed": speed, "battery": battery, "accuracy": accuracy}
        numbers: QueuedFix = {name: None if value is None else float(value) for name, value in fix.items()}
        if not (on_earth(numbers["lat"], numbers["lon"]) and math.isfinite(numbers["time"])):
            raise InputError(f"lat={lat}, lon={lon} at {fix['time']} is not a place on Earth at a time.")
        self._left = False
        if self._fix_queue.observe(numbers | {FIELDS: _checked(fields)} if fields else numbers):
            self._wake.set()

    def lose_position(self) -> None:
        """Stop heartbeats until the next report, as when the receiver has no fix. Presence then lapses after `ttl`."""
        self._fix_queue.lose_position()

    def leave(self) -> None:
        """End the device's presence by the next period, and discard the fixes that wait. A report starts it again."""
        self._left = True
        self._fix_queue.leave(self._now())
        self._wake.set()

    async def flush(self) -> None:
        """Wait until a node has stored every position so far."""
        while self._fix_queue.waiting:
            self._raise_if_refused()
            self._emptied.clear()
            await self._emptied.wait()

    async def _flush_briefly(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.flush(), _LAST_FLUSH_S)
        return not self._fix_queue.waiting

    async def _leave_before_closing(self) -> None:
        if not self._left:
            self.leave()
        with suppress(Refused):  # a revocation has ended the presence, and any other refusal never let it begin
            if not await self._flush_briefly():
                log.warning("No node took the leave, so the device stays present until it lapses.")

    def _now(self) -> float:
        return time.time() + self._clock_error_s

    def _raise_if_refused(self) -> None:
        if self._sender is not None and self._sender.done() and not self._sender.cancelled():
            self._sender.result()

    def _on_break(self) -> None:
        self._broken = True
        self._wake.set()

    async def _keep_sending(self) -> None:
        backoff, beat_at = Backoff(0.25, _LONGEST_PAUSE_S), time.monotonic() + self._heartbeat_s
        try:
            while True:
                self._wake.clear()
                if time.monotonic() >= beat_at or (self._broken and not self._fix_queue.waiting):
                    self._fix_queue.beat(self._now(), after_break=self._broken)
                    beat_at = time.monotonic() + self._heartbeat_s
                self._broken = False
                if not self._fix_queue.waiting:
                    self._emptied.set()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._wake.wait(), beat_at - time.monotonic())
                    continue
                try:
                    await self._send(self._fix_queue.oldest(_BATCH))
                except TryLater as failure:
                    self.problem = str(failure)
                    await asyncio.sleep(max(failure.pause_s, backoff.next_pause_s()))
                else:
                    self._broken |= self.problem is not None
                    backoff.reset()
                    self.problem, beat_at = None, time.monotonic() + self._heartbeat_s
        finally:
            self._emptied.set()

    async def _send(self, fixes: list[QueuedFix]) -> None:
        sent_at = time.monotonic()
        receipt = await self._connection.send("fixes", [flattened(fix) | self._name for fix in fixes])
        self._counts.update(accepted=receipt["accepted"], dropped=sum(receipt["dropped"].values()))
        if receipt["dropped"].keys() - {"filtered"}:
            log.warning("The node dropped fixes: %s", receipt["dropped"])
        self._fix_queue.acknowledge(fixes)
        mistimed = receipt["dropped"].keys() & {"expired", "future"}
        if "future" in mistimed:
            self._fix_queue.forget_times()
        corrected = bool(mistimed) and self._correct_clock(receipt, time.monotonic() - sent_at)
        in_vain = bool(mistimed) or "not_present" in receipt["dropped"]
        self._resent = corrected or (in_vain and not self._resent)  # only once, unless the clock is better now
        if self._resent and self._left and not self._fix_queue.waiting:
            self._fix_queue.leave(self._now())
        elif self._resent:
            self._fix_queue.beat(self._now(), after_break=True)

    def _correct_clock(self, receipt: Mapping[str, Any], round_trip_s: float) -> bool:
        """Follow the node's clock, if ours is further from it than the delay explains. Returns whether it was."""
        error_s = receipt.get("now", self._now()) - self._now()
        if wrong := abs(error_s) > round_trip_s + _CLOCK_SLACK_S:
            self._clock_error_s += error_s
            self._fix_queue.forget_times()
            log.warning(
                "This clock is %+.0f s from the node's, so fixes are dated by the node's.", -self._clock_error_s
            )
        return bool(wrong)

    def _on_request(self, request: RequestMessage) -> None:
        if not self._left and request["sensor"] in self._sensors and request["request"] not in self._asked:
            self._asked.append(request["request"])
            self._answering.add(task := asyncio.create_task(self._answer(request["request"], request["sensor"])))
            task.add_done_callback(self._answering.discard)

    async def _answer(self, request: str, sensor: str) -> None:
        """Read a sensor and send the value. A failure costs only this reading; if it is lost, the node asks again."""
        try:
            value = await asyncio.to_thread(self._sensors[sensor])
            value = await value if inspect.isawaitable(value) else value
            if value is not None and not self._left:
                await self._connection.send("readings", {"request": request, "value": _plain(value)} | self._name)
                self._counts["readings"] += 1
        except TryLater:
            with suppress(ValueError):
                self._asked.remove(request)
        except Refused as refusal:
            log.warning("The node refused a reading of %s: %s", sensor, refusal)
        except Exception:
            log.exception("The sensor %s failed", sensor)


def _checked(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Copy a device's own fields, or raise for one that a node would refuse, since that would end the sending."""
    for name, value in fields.items():
        if not isinstance(name, str) or name in _API_FIELDS or not isinstance(value, str | int | float | None):
            raise InputError(f"{name!r} cannot be a field. Give text, a number or a boolean, under a name of your own.")
    check_names(fields, _API_FIELDS - {"id", "time", "lat", "lon"})
    return dict(fields)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(part) for name, part in value.items()}
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else float(value)
