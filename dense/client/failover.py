"""Moving between a cluster's nodes, and reading their refusals. Devices use it, so it imports nothing numeric."""

import time
from collections.abc import Sequence
from email.utils import parsedate_to_datetime

from dense.core.errors import DenseError


class Refused(DenseError):
    """A node's answer that sending again would not change."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class TryLater(DenseError):
    """A failure that may pass. The message may or may not have arrived, and sending it again does no harm."""

    def __init__(self, message: str, pause_s: float = 0.0, code: str = "") -> None:
        super().__init__(message)
        self.pause_s, self.code = pause_s, code


class Failover:
    """Stays with one node, `url`, until it fails, and then takes the next in turn."""

    def __init__(self, urls: Sequence[str]) -> None:
        self.urls, self.url = list(dict.fromkeys(urls)), urls[0]

    def leave(self, url: str) -> bool:
        """Move on from a node, and say if it was still in use. Calls that fail together must not skip a node each."""
        if in_use := self.url == url:
            self.url = self.urls[(self.urls.index(url) + 1) % len(self.urls)]
        return in_use


def retry_after_s(header: str, absent: float = 0.0) -> float:
    """Read a Retry-After header, which is a number of seconds or a date."""
    try:
        return float(int(header[:12]))
    except ValueError:
        try:
            return parsedate_to_datetime(header).timestamp() - time.time()
        except (ValueError, OverflowError):
            return absent
