"""DENSE finds real-world events in a crowd's GPS streams.

    fixes → presence → clusters → events → representatives → requests → readings → estimates

The names below load on first use, so that importing `dense` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dense.core.errors import DenseError as DenseError
from dense.core.errors import InputError as InputError

if TYPE_CHECKING:
    from dense.clustering.dbscan import DBSCAN as DBSCAN
    from dense.clustering.dbscan import cluster as cluster
    from dense.clustering.incremental.dynamic import DynamicClustering as DynamicClustering
    from dense.clustering.optics.model import OPTICS as OPTICS
    from dense.online.algorithms import DenStream as DenStream
    from dense.online.algorithms import DStream as DStream
    from dense.online.algorithms import RTDBStream as RTDBStream
    from dense.replay.detect import detect as detect
    from dense.replay.run import run as run
    from dense.sampling.sample import sample as sample

_HOMES = {
    "DBSCAN": "clustering.dbscan",
    "OPTICS": "clustering.optics.model",
    "DStream": "online.algorithms",
    "DenStream": "online.algorithms",
    "DynamicClustering": "clustering.incremental.dynamic",
    "RTDBStream": "online.algorithms",
    "cluster": "clustering.dbscan",
    "detect": "replay.detect",
    "run": "replay.run",
    "sample": "sampling.sample",
}
__all__ = sorted([*_HOMES, "DenseError", "InputError"])


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'dense' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"dense.{_HOMES[name]}"), name)
        return globals()[name]
