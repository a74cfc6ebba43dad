"""Counting what becomes of fixes."""

from collections import Counter
from dataclasses import dataclass, field

from dense.core.codec import storable


@storable("runtime.Tally")
@dataclass(frozen=True)
class Tally:
    """How many rows were accepted, late or dropped."""

    accepted: int = 0
    late: int = 0  # of those accepted: their period was sealed, so they apply from the next open one
    dropped: dict[str, int] = field(default_factory=dict)
    heard_at: float = 0.0  # the wall clock when a fix was last accepted

    @property
    def received(self) -> int:
        return self.accepted + sum(self.dropped.values())

    def __add__(self, other: "Tally") -> "Tally":
        dropped = dict(Counter(self.dropped) + Counter(other.dropped)) if other.dropped else self.dropped
        heard_at = max(self.heard_at, other.heard_at)
        return Tally(self.accepted + other.accepted, self.late + other.late, dropped, heard_at)
