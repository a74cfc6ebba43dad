"""The components that choose representatives, and decide how many."""

from typing import Any

from dense.graph.component import Allocation, Sampler, StepContext
from dense.sampling.design import METHODS, Method


class RateAllocation(Allocation):
    """Sets each period's k to the application's fair share of what the nodes can process within its deadline."""


class KSampling(Sampler):
    """Chooses k representatives of the events, and asks them for a reading."""

    method: Method = "balanced"

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        from dense.sampling.estimates import estimate

        estimate("mean", values=[0], weights=[1], lat=[0], lon=[0])
        return [{"k": 10, "sensor": "any", "method": method} for method in METHODS]

    def _chooser(self, context: StepContext) -> None:
        """Use the `method`'s kernels, which take all of a region's events at once, and find stand-ins too."""
