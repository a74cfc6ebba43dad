"""Errors as answers: a status, a code for programs, and a sentence for people."""

import logging
from typing import NamedTuple

from dense.core.errors import DenseError
from dense.ingest.refusals import Refusal, status_and_code
from dense.node.failures import NoSuchApp
from dense.web.tokens import BadToken
from dense_overlay.errors import OverlayError, Refused

log = logging.getLogger(__name__)


class Failure(NamedTuple):
    status: int
    code: str
    error: str
    retry_after_s: int | None = None


class Rejection(Refusal):
    """A refusal that only one route or check makes, and so has no class of its own."""

    def __init__(self, status: int, code: str, error: str) -> None:
        super().__init__(error)
        self.status, self.code = status, code


_OTHER_CODES = {BadToken: (401, "bad_token"), NoSuchApp: (404, "unknown_app"), Refused: (409, "refused")}


def failure_of(error: Exception) -> Failure:
    """The answer to a request that raised. An unexpected error is logged, and its text is withheld."""
    if not isinstance(error, DenseError | OverlayError):
        log.error("A request failed", exc_info=error)
        return Failure(500, "internal", "The node failed at this. Its log has the details.")
    status, code = _OTHER_CODES.get(type(error)) or status_and_code(error)
    return Failure(status, code, str(error), 1 if status in (429, 503) else None)
