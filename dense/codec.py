"""Values as bytes, for links and disks: msgpack, plus NumPy arrays and the dataclasses marked `@storable`.

Tuples come back as lists. A field added to a stored class needs a default, so that older data still opens.
"""

import dataclasses
import pkgutil
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

import msgpack
import numpy as np

T = TypeVar("T", bound=type[Any])

_TAG = "\0"
_classes: dict[str, type] = {}
_layouts: dict[type, tuple[str, list[str]]] = {}  # each class's tag and fields


def storable(cls: T) -> T:
    """Let a dataclass be packed. Its package and name, such as `events.Period`, are part of the stored format."""
    tag = f"{cls.__module__.removeprefix('dense.').partition('.')[0]}.{cls.__name__}"
    if _classes.setdefault(tag, cls).__module__ != cls.__module__:
        raise TypeError(f"Two storable classes are named {tag}")
    _layouts[cls] = tag, [field.name for field in dataclasses.fields(cls) if field.init]
    return cls


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=_plain)
    return packed


def pack_view(value: object) -> memoryview:
    """Like `pack`, without the last copy. For large values."""
    packer = msgpack.Packer(default=_plain, autoreset=False)
    packer.pack(value)
    view: memoryview = packer.getbuffer()
    return view


def unpack(data: bytes) -> Any:
    """The reverse of `pack`. Arrays are writable, since kernels are compiled for writable arrays."""
    return msgpack.unpackb(data, object_hook=_rich, strict_map_key=False)


def _plain(value: Any) -> object:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return {_TAG: value.dtype.str, "shape": value.shape, "data": np.ascontiguousarray(value).ravel().data.cast("B")}
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in _layouts:
        tag, names = _layouts[type(value)]
        return {_TAG: tag, **{name: getattr(value, name) for name in names}}
    raise TypeError(f"A {type(value).__name__} cannot be stored or sent. Use plain values, arrays or @storable.")


def _rich(fields: dict[Any, Any]) -> object:
    tag = fields.pop(_TAG, None)
    if tag is None:
        return fields
    if "." in tag:
        return (_classes.get(tag) or _import_class(tag))(**fields)
    return np.frombuffer(fields["data"], np.dtype(tag)).reshape(fields["shape"]).copy()


def _import_class(tag: str) -> type:
    """Most of DENSE is imported on first use, so a stored class may come up before its module has."""
    package = f"dense.{tag.partition('.')[0]}"
    with suppress(ModuleNotFoundError):
        for module in pkgutil.walk_packages(getattr(import_module(package), "__path__", []), f"{package}."):
            if tag not in _classes:
                import_module(module.name)
    if tag not in _classes:
        raise ValueError(f"This version of DENSE does not know the stored class {tag!r}")
    return _classes[tag]
