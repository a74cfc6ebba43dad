"""Which periods may close now."""

from collections.abc import Iterable
from dataclasses import dataclass

from dense.node.flow import Flow
from dense.presence.latest import period_end


@dataclass(frozen=True)
class Span:
    """The ends of the first and last periods that are ready. A new replay does not know its first."""

    first_us: int | None
    last_us: int
    period_us: int

    def skip_empty(self, dues_us: Iterable[int | None]) -> int:
        """With nobody present, the end worth closing: the first that a batch is due by, or else the last."""
        ends = (period_end(due_us - 1, self.period_us) for due_us in dues_us if due_us is not None)
        end_us = min([self.last_us, *ends])
        return end_us if self.first_us is None else max(self.first_us, end_us)


def next_end(flow: Flow, published_us: int | None) -> int | None:
    if published_us is None:
        return None if flow.replay else period_end(flow.created_us, flow.period_us)
    return period_end(published_us, flow.period_us)


def ready(flow: Flow, published_us: int | None, *, now_us: int, declared_us: int | None) -> Span | None:
    complete_us = declared_us if flow.replay else now_us - flow.grace_us
    if complete_us is None:
        return None
    first_us, last_us = next_end(flow, published_us), complete_us // flow.period_us * flow.period_us
    return Span(first_us, last_us, flow.period_us) if first_us is None or first_us <= last_us else None
