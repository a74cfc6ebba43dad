"""Finding the files behind paths, folders, globs and URLs, and splitting them into tasks of similar size."""

import glob
import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

from dense.core.errors import InputError, import_extra
from dense.core.result_files import RESULT_FILES
from dense.traces.file_devices import device_names
from dense.traces.read_stats import ReadStats

if TYPE_CHECKING:
    from zipfile import ZipFile

TASK_BYTES = 1 << 22
LARGEST_WHOLE = 1 << 29  # of a file that cannot be read in pieces


class Format(Enum):
    """The kinds of trace file, which are told apart by their extensions."""

    TEXT = auto()
    PARQUET = auto()
    JSON_LINES = auto()
    JSON = auto()
    GPX = auto()
    PLT = auto()
    WORKBOOK = auto()
    LAYERS = auto()
    ZIP = auto()


_FORMATS = {
    **dict.fromkeys(("csv", "tsv", "txt", "tab", "dat", "psv"), Format.TEXT),
    **dict.fromkeys(("parquet", "pq", "geoparquet"), Format.PARQUET),
    **dict.fromkeys(("jsonl", "ndjson", "geojsonl", "geojsons"), Format.JSON_LINES),
    **dict.fromkeys(("json", "geojson"), Format.JSON),
    **dict.fromkeys(("xlsx", "xlsm", "xlsb", "xls", "ods"), Format.WORKBOOK),
    **dict.fromkeys(("gpkg", "shp"), Format.LAYERS),
    "gpx": Format.GPX,
    "plt": Format.PLT,
    "zip": Format.ZIP,
}
_SHAPEFILE_PARTS = (".dbf", ".shx", ".prj", ".cpg")
_DIVISIBLE = (Format.TEXT, Format.PARQUET, Format.JSON_LINES)
_UNREAD = {
    (".7z", ".rar", ".tar", ".tar.gz", ".tgz", ".bz2", ".xz", ".zst", ".zip.gz"): "Unpack it first",
    (".kml", ".kmz", ".tcx", ".fit", ".nmea", ".igc"): "Convert it to GPX, which GPSBabel can do",
    (".dbf", ".shx", ".prj"): "Give the .shp file beside it",
}


class FileRange(NamedTuple):
    """The rows of a file that start from byte `start` to byte `stop`."""

    path: str
    size: int
    start: int
    stop: int
    device: str = ""  # the id of its rows, if it has no id column
    archive: str = ""  # the zip that holds it, which `path` then begins with
    named: bool = True  # the user named it, and not just its folder or archive

    @property
    def member(self) -> str:
        return self.path[len(self.archive) + 1 :]

    @property
    def packed(self) -> bool:
        """Whether it can only be read from its start."""
        return self.gzipped or bool(self.archive)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def gzipped(self) -> bool:
        return self.path.lower().endswith(".gz")

    @property
    def format(self) -> Format:
        return _known_format(self.path) or Format.TEXT


def is_url(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    return path if is_url(path) or not path.strip() else Path(path).expanduser().absolute().as_posix()


def find_files(paths: Iterable[str], stats: ReadStats) -> list[FileRange]:
    """List each file once. In a folder or zip, files that are hidden, not traces or our results are passed over."""
    found: dict[tuple[str, str], FileRange] = {}
    whole_path = cache(lambda folder: folder if is_url(folder) else Path(folder or ".").resolve().as_posix())
    for path in paths:
        if not path.strip():
            raise InputError("A path is empty. To read the current folder, give a full stop.")
        for extensions, advice in _UNREAD.items():
            if path.lower().endswith(extensions) and not Path(path).is_dir():
                raise InputError(f"{path} cannot be read as it is. {advice}.")
        listing = _remote(path, stats) if is_url(path) else _local(str(Path(path).expanduser()), stats)
        if not (files := [file for name in sorted(listing) for file in _unzipped(listing[name], stats)]):
            kinds = "text, Parquet, JSON, GeoJSON, GPX, workbook, GeoPackage, Shapefile or .plt"
            advice = f"Give a file, or a folder, zip or glob of {kinds} files."
            raise InputError(" ".join([f"Nothing to read at {path}.", *stats.notes, advice]))
        for file in files:
            folder, _, name = file.path.rpartition("/")
            found.setdefault((whole_path(folder), name), file)
    if any(file.archive for file in found.values()):
        found = _without_unpacked_twins(found, stats)
    names = device_names([_owner(folder, name) for folder, name in found])
    return [FileRange(*file[:4], name, *file[5:]) for file, name in zip(found.values(), names, strict=True)]


def _whole(path: str, size: int) -> FileRange:
    return FileRange(path, size, 0, size)


def _owner(folder: str, name: str) -> tuple[str, str]:
    """Give the folder and the name of a file's device. In GeoLife, a folder is a person and a file a trip."""
    if folder.endswith("/Trajectory") and _known_format(name) is Format.PLT:
        above, _, person = folder.removesuffix("/Trajectory").rpartition("/")
        return above, person
    stem, _, extension = name.rpartition(".")
    if extension.lower() == "gz":
        return _owner(folder, stem)
    return folder, stem if extension.lower() in _FORMATS else name


def _unzipped(file: FileRange, stats: ReadStats) -> list[FileRange]:
    """List the traces in a zip. Any other file stands for itself."""
    if not file.path.lower().endswith(".zip"):
        return [file]
    with Opener() as opener:
        members = [member for member in opener.archive(file.path).infolist() if not member.is_dir()]
    traces = _trace_files({f"{file.path}/{each.filename}": each.file_size for each in members}, file.path, stats)
    if inner := [path for path in traces if traces[path].format is Format.ZIP]:
        raise InputError(f"{inner[0]} is a zip within a zip. Unpack {file.name}, and give the folder.")
    return [traces[path]._replace(archive=file.path) for path in sorted(traces)]


def _without_unpacked_twins(
    found: dict[tuple[str, str], FileRange], stats: ReadStats
) -> dict[tuple[str, str], FileRange]:
    """Leave out a zip's members that lie unpacked beside it, or in a folder of its name, lest they count twice."""
    sizes = {file.path: file.size for file in found.values() if not file.archive}

    def unpacked(file: FileRange) -> bool:
        folders = file.archive[: file.archive.rfind("/") + 1], file.archive[:-4] + "/"
        return any(sizes.get(folder + file.member) == file.size for folder in folders)

    kept = {key: file for key, file in found.items() if not (file.archive and unpacked(file))}
    if len(kept) < len(found):
        stats.note(f"Passed over {len(found) - len(kept):,} zipped file(s) that are also there unpacked.")
    return kept


def split_into_tasks(files: Sequence[FileRange]) -> list[list[FileRange]]:
    """Group small files, and cut large ones where the format allows."""
    tasks: list[list[FileRange]] = []
    room = 0
    for file in files:
        parts = [file]
        if file.size > TASK_BYTES and not file.packed and file.format in _DIVISIBLE:
            step = TASK_BYTES * (8 if file.format is Format.PARQUET else 1)
            parts = [file._replace(start=at, stop=min(at + step, file.size)) for at in range(0, file.size, step)]
        for part in parts:
            if not tasks or part.stop - part.start > room:
                tasks.append([])
                room = TASK_BYTES
            tasks[-1].append(part)
            room -= part.stop - part.start
    return tasks


class Opener(ExitStack):
    """Opens files. A zip stays open until the `with` block ends, since listing it for each member would be slow."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[str, ZipFile] = {}

    def archive(self, path: str) -> "ZipFile":
        from dense.traces.archives import open_archive

        if path not in self._archives:
            self._archives[path] = self.enter_context(open_archive(self.enter_context(_stored(path)), path))
        return self._archives[path]

    @contextmanager
    def open(self, part: FileRange) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """Open a file, and yield its content and the file as stored. The two differ under gzip."""
        with self._member(part) if part.archive else _stored(part.path) as stored:
            try:
                yield (cast(BinaryIO, gzip.GzipFile(fileobj=stored)) if part.gzipped else stored), stored
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                kind = "gzip" if part.gzipped else "zip"
                raise InputError(f"{part.path} is not a whole {kind} file: {error}.") from None

    @contextmanager
    def _member(self, part: FileRange) -> Iterator[BinaryIO]:
        from lzma import LZMAError
        from zipfile import BadZipFile

        try:
            with self.archive(part.archive).open(part.member) as member:
                yield cast(BinaryIO, member)
        except (BadZipFile, LZMAError, NotImplementedError) as error:
            raise InputError(f"{part.path} cannot be unzipped: {error}. Unpack it, and give the folder.") from None


def _stored(path: str) -> AbstractContextManager[BinaryIO]:
    return import_extra("fsspec", "dask").open(path) if is_url(path) else io.FileIO(path)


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


def _local(path: str, stats: ReadStats) -> dict[str, FileRange]:
    files: dict[str, FileRange] = {}
    for match in map(Path, [path] if Path(path).exists() else glob.glob(path, recursive=True)):  # noqa: PTH207
        if match.is_dir():
            files |= _trace_files(dict(_walk(match.as_posix())), match.as_posix(), stats)
        elif match.is_file():
            files[match.as_posix()] = _whole(match.as_posix(), match.stat().st_size)
        else:
            raise InputError(f"{match} is not a regular file. Save its content to a file first.")
    return files


def _walk(folder: str) -> Iterator[tuple[str, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", "_")):
                yield from _walk(f"{folder.rstrip('/')}/{entry.name}")
            elif entry.is_file():
                yield f"{folder.rstrip('/')}/{entry.name}", entry.stat().st_size


def _remote(url: str, stats: ReadStats) -> dict[str, FileRange]:
    try:
        system, path = import_extra("fsspec", "dask").core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise InputError(f"{url} cannot be opened: {error}") from None
    files: dict[str, FileRange] = {}
    for match, facts in system.glob(path, detail=True).items():
        if facts["type"] == "directory":
            inside = {name: facts["size"] for name, facts in system.find(match, detail=True).items()}
            files |= _trace_files(inside, match, stats)
        else:
            files[match] = _whole(match, facts["size"])
    prefix = url.removesuffix(path) if url.endswith(path) else url.rstrip("/").removesuffix(path)
    urls = {name: system.unstrip_protocol(name) if prefix == url else prefix + name for name in files}
    return {urls[name]: file._replace(path=urls[name]) for name, file in files.items()}


def _trace_files(files: dict[str, int], folder: str, stats: ReadStats) -> dict[str, FileRange]:
    traces, others = {}, []
    geolife = {path.rpartition("/Trajectory/")[0] for path in files if path.endswith(".plt")}
    for path, size in files.items():
        parent, _, name = path.rpartition("/")
        ours = name in RESULT_FILES and f"{parent}/summary.json" in files and f"{parent}/events.geojson" in files
        inner = path[len(folder) :]
        if ours or name.startswith((".", "~$")) or "/." in inner or name.lower().endswith(_SHAPEFILE_PARTS):
            continue
        about = name.lower().startswith(("readme", "license", "licence")) or (
            name == "labels.txt" and parent in geolife
        )
        if _known_format(name) and "/_" not in inner and not about:
            traces[path] = FileRange(path, size, 0, size, named=False)
        else:
            others.append(name)
    if others:
        stats.note(f"Passed over {len(others):,} file(s) that do not look like traces, such as {min(others)}.")
    return traces
