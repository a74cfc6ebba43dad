"""An application's counters, kept so that they never fall when a node restarts or another leads."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dense.core import codec
from dense.node import records
from dense.node.readings.request_scheduler import SamplerTotals
from dense_overlay.table import Table

LEADER = ""  # the source whose counts start from nothing with each leader


@codec.storable("runtime.Counters")
@dataclass
class Counters:
    """The values that were last shown. The leader stores them before it shows them."""

    shown: dict[str, float] = field(default_factory=dict)
    sources: dict[str, dict[str, int]] = field(default_factory=dict)  # by counter: each source's last count
    samplers: dict[str, SamplerTotals] = field(default_factory=dict)

    @classmethod
    def read(cls, table: Table, app: str) -> "Counters":
        packed = table.get(records.counters_key(app))
        counters: Counters = codec.unpack(packed) if packed else cls()
        for counts in counters.sources.values():
            counts.pop(LEADER, None)
        return counters

    def add_up(self, name: str, counts: Mapping[str, int], weight: float = 1) -> int:
        """Add what each source has counted since it was last asked. One whose count has fallen has started again."""
        last = self.sources.setdefault(name, {})
        for source, count in counts.items():
            new = count - last.get(source, 0) if count >= last.get(source, 0) else count
            self.shown[name], last[source] = self.shown.get(name, 0) + new * weight, count
        return round(self.shown.get(name, 0))

    def highest(self, name: str, count: int) -> int:
        """Return the greatest value so far of a count that may lag for a while."""
        self.shown[name] = max(self.shown.get(name, 0), count)
        return round(self.shown[name])
