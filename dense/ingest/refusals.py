"""Why a node may turn away what is sent to it. Nothing that is refused counts as acknowledged."""

from dense.core.errors import DenseError, InputError


class Refusal(DenseError):
    """An error that has an HTTP status and a code of its own in the API."""

    status: int
    code: str


class Forbidden(Refusal):
    """The token is genuine, but does not allow this."""

    status, code = 403, "forbidden"


class UnknownStream(Refusal):
    """No application reads the stream."""

    status, code = 404, "unknown_stream"

    def __init__(self, stream: str) -> None:
        super().__init__(f"No application reads the stream {stream!r}. Submit one first: dense submit app.yaml")


class Unrequested(Refusal, InputError):
    """Nobody is waiting for the reading."""

    status, code = 409, "unrequested"


class Overloaded(Refusal):
    """Fixes come faster than they can be stored or clustered."""

    status, code = 429, "overloaded"


class Full(Overloaded):
    """There is no room, and no period is closing that would make some. A command does not wait for ever on this."""

    code = "full"


class Unavailable(DenseError):
    """The fixes cannot be stored safely just now."""


def status_and_code(error: Exception) -> tuple[int, str]:
    """How the API reports an expected error. One that is not the sender's fault is worth a retry."""
    if isinstance(error, Refusal):
        return error.status, error.code
    return (400, "bad_request") if isinstance(error, InputError) else (503, "unavailable")
