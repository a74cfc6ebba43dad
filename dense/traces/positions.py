"""Positions as WGS 84 degrees, from one column or from another coordinate reference system."""

from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from dense.core.arrays import Floats
from dense.core.errors import InputError, import_extra
from dense.traces.values import degrees, texts

WGS84 = "EPSG:4326"
WKT_POINT = r"(?i)^\s*(SRID=\d+;)?\s*POINT"
HEX_WKB = r"(?i)^(\\x|0x)?0[01][0-9a-f]{40,}$"
PAIR = (
    r"^\s*[(\[{]?\s*([^\s,;()\[\]{}]+(?: [NSEW])?)\s*[,; ]\s*([^\s,;()\[\]{}]+(?: [NSEW])?)\s*(?:,[^,]*?)?[)\]}]?\s*$"
)


def read_points(column: pl.Series) -> tuple[Floats, Floats, str | None, bool]:
    """Read the two numbers of each point in the order written, with NaN for anything but a point.

    Also returns the reference system that the values name, and whether they are bare pairs, which have no set order.
    """
    stored = column.ext.storage() if isinstance(column.dtype, pl.BaseExtension) else column
    if isinstance(stored.dtype, pl.Struct) and {"x", "y"} <= {*stored.struct.fields}:
        return _floats(stored.struct["x"]), _floats(stored.struct["y"]), None, False
    if isinstance(stored.dtype, pl.List | pl.Array) and stored.dtype.inner.is_numeric():
        first, second = (stored.cast(pl.List(pl.Float64)).list.get(at, null_on_oob=True) for at in (0, 1))
        return _floats(first), _floats(second), None, True
    if stored.dtype != pl.Binary:
        stored = texts(stored)
        if not stored.str.contains(f"{WKT_POINT}|{HEX_WKB}").any():
            first, second = stored.str.extract_groups(PAIR).struct.unnest()
            return _floats(first), _floats(second), None, True
    return *_from_shapes(stored), False


def _floats(column: pl.Series) -> Floats:
    return degrees(column).to_numpy(writable=True)


def _from_shapes(column: pl.Series) -> tuple[Floats, Floats, str | None]:
    """Parse WKB, or WKT and hexadecimal WKB as PostGIS prints them."""
    import shapely

    with np.errstate(invalid="ignore"):
        if column.dtype == pl.Binary:
            shapes, srids = shapely.from_wkb(column.to_numpy(), on_invalid="ignore"), set()
        else:
            hexed = column.str.contains(HEX_WKB).fill_null(False).to_numpy()
            bare = column.str.replace(r"(?i)^\s*(SRID=\d+;|\\x|0x)", "").to_numpy()
            shapes = np.empty(len(column), object)
            shapes[hexed] = shapely.from_wkb(bare[hexed], on_invalid="ignore")
            shapes[~hexed] = shapely.from_wkt(bare[~hexed], on_invalid="ignore")
            srids = set(column.str.extract(r"(?i)^\s*SRID=(\d{1,9});").drop_nulls().unique().cast(int))
    srids = {srid for srid in srids | set(np.unique(shapely.get_srid(shapes)).tolist()) if srid > 0}
    if len(srids) > 1:
        raise InputError(f"The column {column.name!r} mixes the SRIDs {sorted(srids)}. Export it in one of them.")
    shapes[shapely.is_empty(shapes)] = None
    return shapely.get_x(shapes), shapely.get_y(shapes), f"EPSG:{srids.pop()}" if srids else None


def to_degrees(crs: str | None, *, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Convert eastings and northings to latitudes and longitudes. A missing position, or 0, 0, stays as it is."""
    if (convert := transformer(crs)) is None:
        return y, x
    real = np.isfinite(x + y) & ((x != 0) | (y != 0))
    source = convert.source_crs
    if source.is_projected and real.any() and (np.abs(x[real]) <= 180).all() and (np.abs(y[real]) <= 90).all():
        raise InputError(
            f"Positions such as {y[real][0]:g}, {x[real][0]:g} look like degrees, not like {source.name}. "
            "Leave out --crs, or correct the reference system that the file declares."
        )
    lon, lat = convert.transform(x, y)
    return np.where(real, lat, y), np.where(real, lon, x)


@lru_cache(16)
def transformer(crs: str | None) -> Any:
    """Make pyproj's transformer from a reference system to degrees. Returns None if there is nothing to convert."""
    if crs is None or crs.upper() in (WGS84, "OGC:CRS84", "4326"):
        return None
    pyproj = import_extra("pyproj", "geo")
    try:
        source = pyproj.CRS(crs)
        if source.is_projected or source.is_geographic:
            return pyproj.Transformer.from_crs(source, WGS84, always_xy=True)
    except pyproj.exceptions.ProjError:
        pass
    raise InputError(f"{crs[:80]!r} is not a reference system for maps. Give --crs as EPSG: and the system's number.")
