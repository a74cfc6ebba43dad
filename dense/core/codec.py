"""Values as bytes, for links and disks: msgpack, plus NumPy arrays and the dataclasses marked `@storable`.

Tuples come back as lists. A field that is added to a stored class needs a default, so that older data still opens. If
the default is None, the field is left out while it is None, so that older nodes can read the value too.
"""

import dataclasses
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from itertools import chain
from typing import Any, TypeVar

import msgpack
import numpy as np

from dense.core.errors import NewerFormat

T = TypeVar("T", bound=type[Any])
Unused = Callable[[Any], bool]  # whether a field's value says nothing, so that it can be left out

_TAG = "\0"
_BIN_32 = b"\xc6"  # how msgpack starts 65,536 bytes or more
_classes: dict[str, tuple[type, dict[str, str]]] = {}  # by tag: the class, and its renamed fields by stored name
_layouts: dict[type, tuple[str, list[tuple[str, str, Unused | None]]]] = {}  # the tag, and each field's names and test
_PACKAGES = {"files": "results", "fixes": "core", "regions": "node", "runtime": "node"}  # that load a prefix's classes


def storable(
    tag: str, *, stored_as: Mapping[str, str] | None = None, unused: Mapping[str, Unused] | None = None
) -> Callable[[T], T]:
    """Let a dataclass be packed under a tag such as `events.Period`, which never changes when the class moves.

    `stored_as` gives the stored name of each field that has been renamed. A field in `unused` is left out while it
    passes its test there, and the class fills it in again.
    """

    def register(cls: T) -> T:
        if tag in _classes and _classes[tag][0].__module__ != cls.__module__:
            raise TypeError(f"Two storable classes have the tag {tag}")
        renamed = stored_as or {}
        fields = [field for field in dataclasses.fields(cls) if field.init]
        _classes[tag] = cls, {stored: name for name, stored in renamed.items()}
        tests = {each.name: _is_none for each in fields if each.default is None} | dict(unused or {})
        _layouts[cls] = tag, [(each.name, renamed.get(each.name, each.name), tests.get(each.name)) for each in fields]
        return cls

    return register


def _is_none(value: object) -> bool:
    return value is None


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=_encode)
    return packed


def pack_view(value: object) -> memoryview:
    """Like `pack`, without the last copy. For large values."""
    packer = msgpack.Packer(default=_encode, autoreset=False)
    packer.pack(value)
    view: memoryview = packer.getbuffer()
    return view


def pack_parts(value: object, part_bytes: int) -> list[bytes]:
    """Like `pack`, cut into parts. A huge value then fits in memory that has been freed, and is copied only once."""
    parts, pieces, room = [], list[bytes | memoryview](), part_bytes
    for piece in _pieces(value):
        while len(piece) > room:
            parts.append(b"".join([*pieces, piece[:room]]))
            piece, pieces, room = piece[room:], [], part_bytes
        pieces.append(piece)
        room -= len(piece)
    return [*parts, b"".join(pieces)]


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    """Yield a value's packed bytes, with views of its large arrays in place of copies."""
    if isinstance(value, np.ndarray) or type(value) in _layouts:
        value = _encode(value)
    if isinstance(value, dict):
        yield msgpack.Packer(buf_size=8).pack_map_header(len(value))
        yield from chain.from_iterable(map(_pieces, chain.from_iterable(value.items())))
    elif isinstance(value, list | tuple):
        yield msgpack.Packer(buf_size=8).pack_array_header(len(value))
        yield from chain.from_iterable(map(_pieces, value))
    elif isinstance(value, memoryview) and len(value) >> 16:
        yield from (_BIN_32 + len(value).to_bytes(4), value)
    else:
        yield pack(value)


def unpack(data: bytes) -> Any:
    """The reverse of `pack`. Arrays are writable, since kernels are compiled for writable arrays."""
    return msgpack.unpackb(data, object_hook=_decode, strict_map_key=False)


def peek(data: bytes) -> Any:
    """Unpack with each array and class replaced by its tag, which works even if the class has changed or is gone."""
    return msgpack.unpackb(data, object_hook=lambda fields: fields.get(_TAG, fields), strict_map_key=False)


def _encode(value: Any) -> object:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return {_TAG: value.dtype.str, "shape": value.shape, "data": np.ascontiguousarray(value).ravel().data.cast("B")}
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in _layouts:
        tag, layout = _layouts[type(value)]
        fields = {_TAG: tag}
        for name, stored, is_unused in layout:
            content = getattr(value, name)
            if not (is_unused and is_unused(content)):
                fields[stored] = content
        return fields
    raise TypeError(f"A {type(value).__name__} cannot be stored or sent. Use plain values, arrays or @storable.")


def _decode(fields: dict[Any, Any]) -> object:
    tag = fields.pop(_TAG, None)
    if tag is None:
        return fields
    if "." in tag:
        cls, renamed = _classes.get(tag) or _import_class(tag)
        try:
            return cls(**({renamed.get(name, name): value for name, value in fields.items()} if renamed else fields))
        except TypeError:
            if unknown := fields.keys() - {stored for _, stored, _ in _layouts[cls][1]}:
                raise NewerFormat(f"the field {min(unknown)!r} of the stored class {tag!r}") from None
            raise
    return np.frombuffer(fields["data"], np.dtype(tag)).reshape(fields["shape"]).copy()


def _import_class(tag: str) -> tuple[type, dict[str, str]]:
    """Import a stored class whose module has not been used yet."""
    prefix = tag.partition(".")[0]
    package = f"dense.{_PACKAGES.get(prefix, prefix)}"
    with suppress(ModuleNotFoundError):
        for module in pkgutil.walk_packages(getattr(import_module(package), "__path__", []), f"{package}."):
            if tag not in _classes:
                import_module(module.name)
    if tag not in _classes:
        raise NewerFormat(f"the stored class {tag!r}")
    return _classes[tag]
