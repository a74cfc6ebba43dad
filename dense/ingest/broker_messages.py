"""What the sources share: reading the messages that they fetch, and storing their fixes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dense.core.errors import DenseError, InputError
from dense.core.fixes import Drop
from dense.graph.component import Context
from dense.ingest import limits, tracking_apps, wire
from dense.ingest.bodies import Batch, is_one_fix, read_batch, read_fix
from dense.ingest.device_keys import DeviceKeys
from dense.ingest.refusals import Overloaded
from dense.ingest.tracking_apps import Report
from dense.presence.settle import Reach

Item = Report | Drop | Batch

_BYTES_ON_LOOP = 32_000  # more than this is read on a thread
_PAUSE_S, _TRIES = 0.5, 20
_WRITES_AT_ONCE = 64


class BrokerMessage(NamedTuple):
    """One message from a broker."""

    body: bytes
    time_us: int  # of fixes that give none
    sender: str | None = None  # the only device that it may speak for, if any


def decode(body: bytes) -> Any:
    """JSON, or msgpack, whose maps and arrays start with bytes that no JSON does."""
    if len(body) > limits.BODY_BYTES:
        raise InputError("The message is too large.")
    return wire.decode(body, packed=b"\x80" <= body[:1] <= b"\xdf")


def own_format(letter: BrokerMessage, keys: DeviceKeys) -> Sequence[Item]:
    """The body of `POST /v1/fixes`. One that is misshapen, or speaks for another device, is one malformed row."""
    sender = letter.sender
    if sender is not None and not 0 < len(sender) <= limits.ID_CHARS:
        return [Drop.NO_DEVICE]
    try:
        message = decode(letter.body)
        if is_one_fix(message) and (sender or "id" in message):
            fix = read_fix(message, now_us=letter.time_us)
            if isinstance(fix, Drop) or sender is None:
                return [fix]
            return [fix._replace(id=sender) if fix.id in (None, sender) else Drop.MALFORMED]
        rows = [message] if is_one_fix(message) else message
        batch = read_batch(rows, keys, now_us=letter.time_us, device=keys.one(sender) if sender else None)
        return [batch if sender is None or set(batch.ids) <= {sender} else Drop.MALFORMED]
    except InputError:
        return [Drop.MALFORMED]


def owntracks(letter: BrokerMessage, keys: DeviceKeys) -> Sequence[Item]:
    """The sender is `user/device`. The body's own `topic` is never believed."""
    return tracking_apps.owntracks(
        tracking_apps.Message(letter.body, letter.time_us), topic=f"owntracks/{letter.sender}"
    )


async def store_messages(
    context: Context,
    letters: Sequence[BrokerMessage],
    read: Callable[[BrokerMessage, DeviceKeys], Sequence[Item]] = own_format,
    reach: Reach = Reach.NONE,
) -> None:
    """An empty message, which brokers use to delete an earlier one, is no fix."""

    def read_all() -> list[Item]:
        return [item for letter in letters if letter.body for item in read(letter, context.inlet.keys)]

    small = sum(len(letter.body) for letter in letters) < _BYTES_ON_LOOP
    await store(context, read_all() if small else await asyncio.to_thread(read_all), reach)


async def store(context: Context, items: Sequence[Item], reach: Reach = Reach.NONE) -> None:
    """Return once all are safe. The lone fixes go in one write."""
    inlet, lone = context.inlet, [item for item in items if not isinstance(item, Batch)]
    writes = [partial(inlet.store, context.stream, item, reach=reach) for item in items if isinstance(item, Batch)]
    writes += [partial(inlet.store_reports, context.stream, lone, reach=reach)] if lone else []
    for first in range(0, len(writes), _WRITES_AT_ONCE):
        outcomes = await asyncio.gather(*map(_patiently, writes[first:][:_WRITES_AT_ONCE]), return_exceptions=True)
        if failure := next((outcome for outcome in outcomes if outcome is not None), None):
            raise failure


async def _patiently(write: Callable[[], Awaitable[object]]) -> None:
    """Wait out overload, and a failover. A longer failure is raised, so that the status shows it."""
    failures = 0
    while True:
        try:
            await write()
            return
        except DenseError as error:
            failures += not isinstance(error, Overloaded)
            if failures >= _TRIES:
                raise
        await asyncio.sleep(_PAUSE_S)
