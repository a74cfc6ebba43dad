"""Counting a component's successes and failures."""

from dataclasses import dataclass, field

from dense.core.codec import storable


@storable("runtime.Health")
@dataclass
class Health:
    """How one component of one application is doing on one node."""

    handled: int = 0  # readings, estimates or notices
    failures: int = 0
    streak: int = 0  # failures since the last success
    restarts: int = 0
    backlog: int = 0
    error: str | None = None  # cleared by the next success
    nodes: list[str] = field(default_factory=list)

    def fail(self, error: Exception | str) -> None:
        self.failures, self.streak, self.error = self.failures + 1, self.streak + 1, str(error)

    def succeed(self, count: int) -> None:
        self.handled, self.streak, self.error = self.handled + count, 0, None
