"""Errors as answers: a status, a code for programs, and a sentence for people."""

import logging
from typing import NamedTuple

from dense.core.errors import DenseError, InputError
from dense.ingest.refusals import Overloaded, UnknownStream
from dense.node.failures import NoSuchApp
from dense.node.readings.devices import Unrequested
from dense.web.tokens import BadToken, Forbidden
from dense_overlay.errors import OverlayError, Refused

log = logging.getLogger(__name__)


class Failure(NamedTuple):
    status: int
    code: str
    error: str
    retry_after_s: int | None = None


class Rejection(DenseError):
    """An error that states its own answer."""

    def __init__(self, status: int, code: str, error: str) -> None:
        super().__init__(error)
        self.status, self.code = status, code


_ANSWERS: list[tuple[type[Exception], int, str]] = [
    (BadToken, 401, "bad_token"),
    (Forbidden, 403, "forbidden"),
    (UnknownStream, 404, "unknown_stream"),
    (NoSuchApp, 404, "unknown_app"),
    (Unrequested, 409, "unrequested"),
    (InputError, 400, "bad_request"),
    (Overloaded, 429, "overloaded"),
    (Refused, 409, "refused"),
    (DenseError, 503, "unavailable"),
    (OverlayError, 503, "unavailable"),
]


def failure_of(error: Exception) -> Failure:
    if isinstance(error, Rejection):
        status, code = error.status, error.code
    elif answer := next((answer for answer in _ANSWERS if isinstance(error, answer[0])), None):
        _, status, code = answer
    else:
        log.error("A request failed", exc_info=error)
        return Failure(500, "internal", "The node failed at this. Its log has the details.")
    return Failure(status, code, str(error), getattr(error, "retry_after_s", 1) if status in (429, 503) else None)
