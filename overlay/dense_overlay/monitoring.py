"""Each node's load, gathered at the leader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dense_overlay.machine import Machine
from dense_overlay.routing import Origin, Router
from dense_overlay.transport import Traffic

REPORT_EVERY_S = 1.0
FORGET_AFTER_S = 5.0


@dataclass(frozen=True)
class Load:
    """What a node last reported of its own work."""

    cpu: float
    """Cores in use by the node's process."""
    memory_bytes: int
    sent_bytes: int
    received_bytes: int
    gauges: dict[str, float]


@dataclass(frozen=True)
class LinkStats:
    """The measured link to another node. A figure is None until there has been traffic to measure it by."""

    delay_s: float | None
    """One way: half of the smoothed round trip."""
    bytes_per_s: float | None
    relay: str | None


class Monitor:
    """Reports this node's load to the leader each second, and on the leader keeps every node's."""

    def __init__(self, machine: Machine, router: Router, traffic: Traffic) -> None:
        self.gauges: dict[str, float] = {}
        self._machine, self._router, self._traffic = machine, router, traffic
        self._reports: dict[str, tuple[float, Load]] = {}
        self._due = 0.0
        router.listen("load", self._on_report)

    @property
    def loads(self) -> dict[str, Load]:
        return {node_id: load for node_id, (_, load) in sorted(self._reports.items())}

    def tick(self, now: float, leader: str | None) -> None:
        if now < self._due:
            return
        self._due = now + REPORT_EVERY_S
        try:
            usage = self._machine.usage()
        except OSError as error:  # measuring opens a file, so it also shows whether any can be opened
            usage = (0.0, 0)
            self._machine.health.step_aside("open files", f"It cannot open a file: {error.strerror}.")
        else:
            self._machine.health.step_back("open files")
        fields = (*usage, self._traffic.sent, self._traffic.received, dict(self.gauges))
        self._reports = {node: report for node, report in self._reports.items() if now - report[0] < FORGET_AFTER_S}
        self._reports[self._router.id] = (now, Load(*fields))
        if leader and leader != self._router.id:
            self._router.send(leader, "load", fields)

    def _on_report(self, origin: Origin, fields: Sequence[Any], body: bytes) -> None:
        self._reports[origin.node_id] = (self._machine.awake(), Load(*fields))
