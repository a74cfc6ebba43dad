"""A piece of a trace file, and the format that its name shows."""

from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple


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


FORMATS = {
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
        return known_format(self.path) or Format.TEXT


def is_url(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    return path if is_url(path) or not path.strip() else Path(path).expanduser().absolute().as_posix()


def known_format(path: str) -> Format | None:
    return FORMATS.get(path.lower().removesuffix(".gz").rpartition(".")[2])
