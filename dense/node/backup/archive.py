"""The backup file: a gzipped run of msgpack records, each a list that starts with its kind.

begin    FORMAT, the Unix time, a fingerprint of the cluster's salt, the applications' names
batches  a packed `Copy` of fixes that wait for their period
shard    its flow, name, version and checkpoint, packed
rows     keys and values of the replicated table
failure  why the node gave up
end
"""

import gzip
import zlib
from collections.abc import AsyncIterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from dense.core.atomic import replacing
from dense.core.errors import DenseError, InputError
from dense_overlay.keys import Keys

FORMAT = 1
KEY_PURPOSE = b"dense.backup"
_LARGEST_RECORD = 1 << 30  # as large as a call between nodes

Record = list[Any]


@dataclass(frozen=True)
class Contents:
    """What a backup's first record says of it."""

    taken_at: float
    cluster: str
    apps: list[str]


def read(path: Path) -> tuple[Contents, Iterator[Record]]:
    """Open a backup. Its records raise InputError, at the latest after the last, unless the file is whole."""
    records = _records(path)
    match next(records, None):
        case ["begin", version, *fields] if version == FORMAT:
            return Contents(*fields), records
        case ["begin", version, *_]:
            raise InputError(f"{path} is a backup of format {version!r}, and this version reads format {FORMAT}.")
    raise InputError(f"{path} is not a backup. Make one with: dense backup FILE")


def check(path: Path) -> Contents:
    contents, records = read(path)
    for _ in records:
        pass
    return contents


def check_key(contents: Contents, keys: Keys) -> None:
    if contents.cluster != keys.fingerprint(KEY_PURPOSE):
        raise InputError("The backup is of a cluster with another key file. Name that one with --key.")


async def save(chunks: AsyncIterable[bytes], path: Path) -> Contents:
    """Write a backup that only its owner can read. It appears only if whole, and replaces only another backup."""
    _check_target(path)
    with replacing(path, private=True) as draft:
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=draft) as file:
            async for chunk in chunks:
                file.write(chunk)
        draft.flush()
        try:
            return check(Path(draft.name))
        except InputError:
            raise DenseError("The node broke off the backup. Nothing was saved; try again.") from None


def _check_target(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        try:
            read(path)
        except InputError:
            raise InputError(f"{path} exists and is not a backup. Choose another name.") from None


def _records(path: Path) -> Iterator[Record]:
    record = None
    try:
        with gzip.open(path) as file:
            for record in msgpack.Unpacker(file, max_buffer_size=_LARGEST_RECORD):
                if isinstance(record, list) and record[:1] == ["failure"]:
                    raise DenseError(f"The backup failed: {record[1]}")
                yield record
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, msgpack.UnpackException):
        raise InputError(f"{path} is damaged, or is not a backup.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if record != ["end"]:
        raise InputError(f"{path} is cut short, or is not a backup.")
