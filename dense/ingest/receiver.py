"""The one way in for fixes, whatever carried them. It replaces ids with keys, and returns once they are stored."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dense.core.fixes import Drop, Fixes
from dense.ingest.bodies import Batch, is_one_fix, read_batch, read_fix
from dense.ingest.device_keys import DeviceKeys
from dense.ingest.tally import Tally
from dense.ingest.tracking_apps import Report
from dense.node.intake.writer import Intake
from dense.presence.settle import Reach
from dense.web.tokens import Forbidden

_ROWS_ON_LOOP = 2_000  # a longer batch is read on a thread
_ACCEPTED = Tally(accepted=1)


def now_us() -> int:
    return time.time_ns() // 1000


@dataclass(frozen=True)
class Receiver:
    """`device`, where a method takes it, is the key of the only device that the sender may speak for."""

    intake: Intake
    keys: DeviceKeys

    async def read(self, message: object, device: int | None = None) -> Report | Drop | Batch:
        """Check a decoded message of our own API: one fix, a list of them, or columns."""
        if is_one_fix(message):
            if "id" in message or device is not None:
                return read_fix(message, now_us=now_us())
            message = [message]
        rows = message.get("id") or message.get("lat") if isinstance(message, dict) else message
        if isinstance(rows, list | bytes) and len(rows) > _ROWS_ON_LOOP:
            batch = await asyncio.to_thread(read_batch, message, self.keys, now_us=now_us(), device=device)
        else:
            batch = read_batch(message, self.keys, now_us=now_us(), device=device)
        for name in set(batch.ids) if device is not None else ():
            self.key(name, device)
        return batch

    def key(self, name: str | None, device: int | None = None) -> int | None:
        key = self.keys.one(name) if name else device
        if device is not None and key != device:
            raise Forbidden(f"This token is for another device, not for {name!r}.")
        return key

    async def store(
        self, stream: str, item: Report | Drop | Batch, *, device: int | None = None, reach: Reach = Reach.NONE
    ) -> Tally:
        if isinstance(item, Report) and (key := self.key(item.id, device)) is not None:
            fault = await self.intake.accept_one(stream, key, *item[1:], reach)
            return _ACCEPTED if fault is None else Tally(dropped={fault.value: 1})
        if isinstance(item, Batch):
            reach = Reach.NONE if device is None and not item.ids else reach
            return await self.intake.accept(
                stream, item.fixes, reach=reach, heartbeats=item.heartbeats, dropped=item.dropped
            )
        reason = item if isinstance(item, Drop) else Drop.NO_DEVICE
        await self.intake.drop_one(stream, reason)
        return Tally(dropped={reason.value: 1})

    async def store_reports(
        self, stream: str, reports: Sequence[Report | Drop], *, device: int | None = None, reach: Reach = Reach.NONE
    ) -> Tally:
        """Store what a parser of `dense.ingest.tracking_apps` found."""
        if len(reports) == 1:
            return await self.store(stream, reports[0], device=device, reach=reach)
        dropped: Counter[str] = Counter()
        fixes: list[tuple[int, Report]] = []
        heartbeats: list[tuple[int, Report]] = []
        for report in reports:
            if isinstance(report, Drop):
                dropped[report.value] += 1
            elif (key := self.key(report.id, device)) is None:
                dropped[Drop.NO_DEVICE.value] += 1
            else:
                (heartbeats if report.lat is None else fixes).append((key, report))
        return await self.intake.accept(
            stream,
            _columns(fixes),
            reach=reach,
            heartbeats=_columns(heartbeats) if heartbeats else None,
            dropped=dropped,
        )


def _columns(keyed: list[tuple[int, Report]]) -> Fixes:
    if not keyed:
        return Fixes.of()
    _, time_us, lat, lon, speed, battery = zip(*(report for _, report in keyed), strict=True)
    return Fixes.of(device=[key for key, _ in keyed], time_us=time_us, lat=lat, lon=lon, speed=speed, battery=battery)
