import base64
import zlib

import numpy as np

from dense.regions.plan import DEPTH, codes
from dense.results.report.backdrop import Backdrop


def column(packed):
    planes = np.frombuffer(zlib.decompress(base64.b64decode(packed["data"])), np.uint8)
    return planes.reshape(np.dtype(packed["type"]).itemsize, -1).T.copy().view(packed["type"]).ravel()


def test_counts_are_exact_and_bounded_however_the_positions_arrive():
    lat, lon = np.random.default_rng(0).normal(40, 0.01, (2, 20_000))
    whole, in_parts = Backdrop(500), Backdrop(500)
    whole.add(lat=lat, lon=lon)
    for rows in np.array_split(np.arange(20_000), 50):
        in_parts.add(lat=lat[rows], lon=lon[rows])
    packed = whole.packed()
    assert in_parts.packed() == packed

    cells, counts = np.unique(codes(lat=lat, lon=lon) >> 2 * (DEPTH - packed["depth"]), return_counts=True)
    assert 125 < len(cells) <= 500
    np.testing.assert_equal(np.cumsum(column(packed["steps"])), cells)
    np.testing.assert_equal(column(packed["counts"]), counts)
