"""Finding the files behind paths, folders, globs and URLs, and splitting them into tasks of similar size."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from dense.core.errors import InputError, import_extra
from dense.core.result_files import RESULT_FILES
from dense.traces.file_devices import device_names
from dense.traces.file_ranges import FORMATS, FileRange, Format, is_url, known_format
from dense.traces.opener import Opener
from dense.traces.read_stats import ReadStats

TASK_BYTES = 1 << 22

_SHAPEFILE_PARTS = (".dbf", ".shx", ".prj", ".cpg")
_DIVISIBLE = (Format.TEXT, Format.PARQUET, Format.JSON_LINES)
_UNREAD = {
    (".7z", ".rar", ".tar", ".tar.gz", ".tgz", ".bz2", ".xz", ".zst", ".zip.gz"): "Unpack it first",
    (".kml", ".kmz", ".tcx", ".fit", ".nmea", ".igc"): "Convert it to GPX, which GPSBabel can do",
    (".dbf", ".shx", ".prj"): "Give the .shp file beside it",
}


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
    return [file._replace(device=name) for file, name in zip(found.values(), names, strict=True)]


def _whole(path: str, size: int) -> FileRange:
    return FileRange(path, size, 0, size)


def _owner(folder: str, name: str) -> tuple[str, str]:
    """Give the folder and the name of a file's device. In GeoLife, a folder is a person and a file a trip."""
    if folder.endswith("/Trajectory") and known_format(name) is Format.PLT:
        above, _, person = folder.removesuffix("/Trajectory").rpartition("/")
        return above, person
    stem, _, extension = name.rpartition(".")
    if extension.lower() == "gz":
        return _owner(folder, stem)
    return folder, stem if extension.lower() in FORMATS else name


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
        if known_format(name) and "/_" not in inner and not about:
            traces[path] = FileRange(path, size, 0, size, named=False)
        else:
            others.append(name)
    if others:
        stats.note(f"Passed over {len(others):,} file(s) that do not look like traces, such as {min(others)}.")
    return traces
