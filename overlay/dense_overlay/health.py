"""Why a node cannot do its part just now."""

import logging
from collections.abc import Callable

log = logging.getLogger(__name__)


class Health:
    """Keeps the causes for which a node stands aside, and logs when each begins and ends."""

    def __init__(self) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._reasons: dict[str, str] = {}

    @property
    def aside(self) -> str | None:
        """Every reason that stands, or None if the node is well."""
        return " ".join(dict.fromkeys(self._reasons.values())) or None

    def step_aside(self, cause: str, reason: str) -> None:
        """Note a cause. Its first reason is kept until `step_back`, so this may be called again and again."""
        if cause not in self._reasons:
            if reason not in self._reasons.values():
                log.warning("This node steps aside. %s", reason)
            self._reasons[cause] = reason
            self.on_change()

    def step_back(self, cause: str) -> None:
        if self._reasons.pop(cause, None) is not None:
            log.info("The trouble with %s is over. %s", cause, self.aside or "This node is back at work.")
            self.on_change()
