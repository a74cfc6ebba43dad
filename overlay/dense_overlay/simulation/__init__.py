"""A whole cluster in one thread, on virtual time: the same seed gives the same run."""

from dense_overlay.simulation.world import SimulatedHost, World

__all__ = ["SimulatedHost", "World"]
