"""How messages are spelt on the wire: JSON, or msgpack in which a column may be one packed array."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import numpy as np

from dense.errors import InputError
from dense.fixes import Fixes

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
    try:
        return msgpack.unpackb(body) if packed else json.loads(body)
    except (ValueError, RecursionError, msgpack.UnpackException) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError | msgpack.StackError) else error
        raise InputError(f"The body is not {'msgpack' if packed else 'JSON'}: {cause}") from None


def encode(message: object, *, packed: bool) -> bytes:
    body: bytes = msgpack.packb(message) if packed else json.dumps(message).encode()
    return body


def pack_batch(fixes: Fixes, ids: Sequence[str], dropped: Mapping[str, int] | None = None) -> bytes:
    """A batch in its fastest form. `fixes.device` indexes `ids`."""
    columns = {"index": fixes.device, "time_us": fixes.time_us, "lat": fixes.lat, "lon": fixes.lon}
    optional = {"speed": fixes.speed, "battery": fixes.battery}
    columns |= {name: column for name, column in optional.items() if not np.isnan(column).all()}
    arrays = {name: np.ascontiguousarray(column, PACKED[name]).data.cast("B") for name, column in columns.items()}
    return encode({"id": list(ids), **arrays, "dropped": dict(dropped or {})}, packed=True)
