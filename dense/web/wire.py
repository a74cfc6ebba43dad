"""How messages are spelt on the wire: JSON, or msgpack in which a column may be one packed array."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgpack
import numpy as np
from pydantic_core import from_json, to_json

from dense.errors import InputError
from dense.fixes import Fixes
from dense.web import limits

JSON = "application/json"
MSGPACK = "application/msgpack"
KEEP_ALIVE_S = 5.0  # the longest silence in a live feed

PACKED = {
    "index": "<u4",
    "time": "<f8",
    "time_us": "<i8",
    "lat": "<f8",
    "lon": "<f8",
    "speed": "<f4",
    "accuracy": "<f4",
    "battery": "<f4",
    "heartbeat": "u1",
}


def decode(body: bytes | str, *, packed: bool) -> Any:
    """An empty list takes a byte to send and some sixty to hold, so their number is limited as well as the bytes."""
    try:
        if len(body) <= limits.CONTAINERS:
            return msgpack.unpackb(body) if packed else from_json(body, cache_strings="keys")
        count = _container_count()
        if packed:
            return msgpack.unpackb(body, list_hook=count, object_hook=count)
        text = body.encode() if isinstance(body, str) else body
        count(None, text.count(b"[") + text.count(b"{"))
        return from_json(text, cache_strings="keys")
    except InputError:
        raise
    except (ValueError, msgpack.UnpackException) as error:
        cause = "it is nested too deeply" if isinstance(error, msgpack.StackError) else error
        raise InputError(f"The body is not {'msgpack' if packed else 'JSON'}: {cause}") from None


def _container_count() -> Callable[..., object]:
    seen = 0

    def count(container: object, number: int = 1) -> object:
        nonlocal seen
        if (seen := seen + number) > limits.CONTAINERS:
            raise InputError(f"A body may hold {limits.CONTAINERS:,} lists and objects. Send it in parts.")
        return container

    return count


def encode(message: object, *, packed: bool) -> bytes:
    body: bytes = msgpack.packb(message) if packed else to_json(message, inf_nan_mode="null")
    return body


def pack_batch(fixes: Fixes, ids: Sequence[str] | None, dropped: Mapping[str, int] | None = None) -> bytes:
    """A batch in its fastest form. `fixes.device` indexes `ids`. With no ids, the fixes are anonymous points."""
    columns: dict[str, Any] = {"time_us": fixes.time_us, "lat": fixes.lat, "lon": fixes.lon}
    columns |= {} if ids is None else {"index": fixes.device}
    optional = {"speed": fixes.speed, "battery": fixes.battery}
    columns |= {name: column for name, column in optional.items() if not np.isnan(column).all()}
    arrays = {name: np.ascontiguousarray(column, PACKED[name]).data.cast("B") for name, column in columns.items()}
    return encode({"id": None if ids is None else list(ids), **arrays, "dropped": dict(dropped or {})}, packed=True)
