"""Finding the files behind paths, folders, globs and URLs, and splitting them into tasks of similar size."""

import glob
import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from dense.core.errors import InputError, import_extra
from dense.core.result_files import RESULT_FILES
from dense.traces.read_stats import ReadStats

TASK_BYTES = 1 << 22
LARGEST_WHOLE = 1 << 29  # of a file that cannot be read in pieces


class Format(Enum):
    """The kinds of trace file, which are told apart by their extensions."""

    TEXT = auto()
    PARQUET = auto()
    JSON_LINES = auto()
    JSON = auto()
    GPX = auto()


_FORMATS = {
    **dict.fromkeys(("csv", "tsv", "txt", "tab", "dat", "psv"), Format.TEXT),
    **dict.fromkeys(("parquet", "pq", "geoparquet"), Format.PARQUET),
    **dict.fromkeys(("jsonl", "ndjson", "geojsonl", "geojsons"), Format.JSON_LINES),
    **dict.fromkeys(("json", "geojson"), Format.JSON),
    "gpx": Format.GPX,
}
_UNREAD = (".zip", ".7z", ".rar", ".tar", ".tar.gz", ".tgz", ".bz2", ".xz", ".zst", ".xlsx", ".xls", ".shp", ".gpkg")


class FileRange(NamedTuple):
    """The rows of a file that start from byte `start` to byte `stop`."""

    path: str
    size: int
    start: int
    stop: int

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def gzipped(self) -> bool:
        return self.path.lower().endswith(".gz")

    @property
    def format(self) -> Format:
        return _known_format(self.path) or Format.TEXT

    @property
    def device(self) -> str:
        """The id of the rows of a file that has no id column: its name, less the extension."""
        name = self.name[:-3] if self.gzipped else self.name
        return os.fsencode(name.rpartition(".")[0] if _known_format(name) else name).decode(errors="backslashreplace")


def is_url(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    return path if is_url(path) else str(Path(path).expanduser().absolute())


def find_files(paths: Iterable[str], stats: ReadStats) -> list[FileRange]:
    """List each file once. In a folder, files that are hidden, not traces or our own results are passed over."""
    found: dict[tuple[str, str], FileRange] = {}
    whole_path = cache(absolute)
    for path in paths:
        if path.lower().endswith(_UNREAD):
            raise InputError(f"{path} cannot be read as it is. Unpack it, or save it as CSV, Parquet or GeoJSON.")
        files = _remote(path, stats) if is_url(path) else _local(str(Path(path).expanduser()), stats)
        if not files:
            kinds = "CSV, TSV, TXT, Parquet, JSON Lines, GeoJSON or GPX"
            raise InputError(f"Nothing to read at {path}. Give a file, or a folder or glob of {kinds} files.")
        for name, size in sorted(files.items()):
            folder, _, last = name.rpartition("/")
            found.setdefault((whole_path(folder or "."), last), FileRange(name, size, 0, size))
    return list(found.values())


def split_into_tasks(files: Sequence[FileRange]) -> list[list[FileRange]]:
    """Group small files, and cut large ones where the format allows."""
    tasks: list[list[FileRange]] = []
    room = 0
    for file in files:
        parts = [file]
        if file.size > TASK_BYTES and not file.gzipped and file.format not in (Format.JSON, Format.GPX):
            step = TASK_BYTES * (8 if file.format is Format.PARQUET else 1)
            parts = [file._replace(start=at, stop=min(at + step, file.size)) for at in range(0, file.size, step)]
        for part in parts:
            if not tasks or part.stop - part.start > room:
                tasks.append([])
                room = TASK_BYTES
            tasks[-1].append(part)
            room -= part.stop - part.start
    return tasks


@contextmanager
def opened(part: FileRange) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Open a file, and yield its content and the file as stored. The two differ under gzip."""
    with import_extra("fsspec", "dask").open(part.path) if is_url(part.path) else io.FileIO(part.path) as stored:
        try:
            yield (cast(BinaryIO, gzip.GzipFile(fileobj=stored)) if part.gzipped else stored), stored
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{part.path} is not a whole gzip file: {error}.") from None


def read_whole(file: BinaryIO, part: FileRange, advice: str) -> bytes:
    file.seek(0)
    content = io.BytesIO()
    while part.size <= LARGEST_WHOLE and content.tell() <= LARGEST_WHOLE and content.write(file.read(TASK_BYTES)):
        pass
    if max(part.size, content.tell()) > LARGEST_WHOLE:
        raise InputError(f"{part.path} holds over {LARGEST_WHOLE >> 20} MB. {advice}, which has no limit.")
    return content.getvalue()


def _known_format(path: str) -> Format | None:
    return _FORMATS.get(path.lower().removesuffix(".gz").rpartition(".")[2])


def _local(path: str, stats: ReadStats) -> dict[str, int]:
    files: dict[str, int] = {}
    for match in map(Path, [path] if Path(path).exists() else glob.glob(path, recursive=True)):  # noqa: PTH207
        if match.is_dir():
            files |= _trace_files(dict(_walk(str(match))), str(match), stats)
        elif match.is_file():
            files[str(match)] = match.stat().st_size
        else:
            raise InputError(f"{match} is not a regular file. Save its content to a file first.")
    return files


def _walk(folder: str) -> Iterator[tuple[str, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", "_")):
                yield from _walk(entry.path)
            elif entry.is_file():
                yield entry.path, entry.stat().st_size


def _remote(url: str, stats: ReadStats) -> dict[str, int]:
    try:
        system, path = import_extra("fsspec", "dask").core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise InputError(f"{url} cannot be opened: {error}") from None
    files: dict[str, int] = {}
    for match, facts in system.glob(path, detail=True).items():
        if facts["type"] == "directory":
            inside = {name: facts["size"] for name, facts in system.find(match, detail=True).items()}
            files |= _trace_files(inside, match, stats)
        else:
            files[match] = facts["size"]
    prefix = url.removesuffix(path) if url.endswith(path) else url.rstrip("/").removesuffix(path)
    return {(system.unstrip_protocol(name) if prefix == url else prefix + name): size for name, size in files.items()}


def _trace_files(files: dict[str, int], folder: str, stats: ReadStats) -> dict[str, int]:
    traces, others = {}, []
    for path, size in files.items():
        parent, _, name = path.rpartition("/")
        ours = name in RESULT_FILES and f"{parent}/summary.json" in files and f"{parent}/events.geojson" in files
        inner = path[len(folder) :]
        if ours or name.startswith(".") or "/." in inner:
            continue
        if _known_format(name) and "/_" not in inner and not name.lower().startswith(("readme", "license", "licence")):
            traces[path] = size
        else:
            others.append(name)
    if others:
        stats.note(f"Passed over {len(others):,} file(s) that do not look like traces, such as {min(others)}.")
    return traces
