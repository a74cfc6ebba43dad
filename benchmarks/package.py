"""A package's components for the benchmarks, whose own work is small, so that what is timed is DENSE's."""

from collections.abc import Mapping
from pathlib import Path

import dense
from dense.core.arrays import Floats, Ints
from dense.graph.component import Clusterer


class Rented(Clusterer):
    """The built-in clustering, as a package would offer its own."""

    def labels(self, *, lat: Floats, lon: Floats) -> Ints:
        return dense.cluster(lat=lat, lon=lon, eps=self.eps, min_points=self.min_points)


def install(site: Path, components: Mapping[str, type]) -> dict[str, str]:
    """Make components a package in a folder, and return the environment in which a process finds it."""
    (info := site / "benchmarks-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: benchmarks\nVersion: 1\n")
    points = (f"{use} = {each.__module__}:{each.__name__}" for use, each in components.items())
    (info / "entry_points.txt").write_text("\n".join(["[dense.components]", *points]))
    return {"PYTHONPATH": f"{site}:{Path(__file__).parents[1]}"}
