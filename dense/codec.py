"""Values as bytes, for links and disks: msgpack, plus NumPy arrays and the dataclasses marked `@storable`.

Tuples come back as lists. A field added to a stored class needs a default, so that older data still opens.
"""

import dataclasses
from typing import Any, TypeVar

import msgpack
import numpy as np

T = TypeVar("T", bound=type)

_TAG = "\0"
_classes: dict[str, type] = {}


def storable(cls: T) -> T:
    """Let a dataclass be packed. Its name is part of the stored format."""
    if _classes.setdefault(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"Two storable classes are named {cls.__name__}")
    return cls


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=_plain)
    return packed


def unpack(data: bytes) -> Any:
    """The reverse of `pack`. Arrays are writable, since kernels are compiled for writable arrays."""
    return msgpack.unpackb(data, object_hook=_rich, strict_map_key=False)


def _plain(value: Any) -> object:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return {_TAG: value.dtype.str, "shape": value.shape, "data": np.ascontiguousarray(value).ravel().data.cast("B")}
    if isinstance(value, np.generic):
        return value.item()
    if _classes.get(type(value).__name__) is type(value):
        names = (field.name for field in dataclasses.fields(value) if field.init)
        return {_TAG: type(value).__name__, **{name: getattr(value, name) for name in names}}
    raise TypeError(f"A {type(value).__name__} cannot be stored or sent. Use plain values, arrays or @storable.")


def _rich(fields: dict[Any, Any]) -> object:
    tag = fields.pop(_TAG, None)
    if tag is None:
        return fields
    if tag in _classes:
        return _classes[tag](**fields)
    return np.frombuffer(fields["data"], np.dtype(tag)).reshape(fields["shape"]).copy()
