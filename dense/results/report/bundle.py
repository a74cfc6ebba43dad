"""The scripts and styles that pages are built from, and columns of numbers as those scripts read them."""

import base64
import zlib
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

BASE_MAP_ORIGIN = "https://tile.openstreetmap.org"  # the one host that a page may call, once its viewer asks for it

_LIBRARIES = ("leaflet", "uplot")
_SCRIPTS = ("vendor/leaflet.min.js", "vendor/uplot.min.js", "base.js", "backdrop.js", "map.js", "chart.js", "card.js")
_STYLES = ("vendor/leaflet.css", "vendor/uplot.min.css", "base.css")


def asset(name: str) -> str:
    return files("dense.results.report").joinpath("assets", name).read_text(encoding="utf-8")


def shared_script() -> str:
    """Join Leaflet and uPlot, with their licences, and the `Dense` object: maps, charts, cards and formats."""
    licences = [f"/*! {name}\n{asset(f'vendor/{name}.LICENSE')}*/" for name in _LIBRARIES]
    return "\n".join([*licences, *map(asset, _SCRIPTS)])


def shared_style() -> str:
    return "\n".join(map(asset, _STYLES))


def pack(columns: dict[str, NDArray[Any]], dtype: DTypeLike) -> dict[str, dict[str, str]]:
    """Encode columns as JSON for `Dense.unpack`. Bytes are grouped by significance, so small numbers compress."""
    packed = {}
    stored = np.dtype(dtype).newbyteorder("<")
    for name, column in columns.items():
        planes = np.ascontiguousarray(column, stored).reshape(-1, 1).view(np.uint8).T
        data = base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()
        packed[name] = {"type": stored.name, "data": data}
    return packed
