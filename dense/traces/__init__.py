"""Reading recorded traces, as people save them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dense.traces.sensor_values import SensorValues, read_sensor

__all__ = ["SensorValues", "read_sensor"]


def __getattr__(name: str) -> object:
    """Import these names on first use, so that a node can read a routine or zones without loading Polars."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("dense.traces.sensor_values"), name)
