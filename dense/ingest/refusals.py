"""Why a node may turn fixes away. Nothing that is refused counts as acknowledged."""

from dense.core.errors import DenseError


class UnknownStream(DenseError):
    def __init__(self, stream: str) -> None:
        super().__init__(f"No application reads the stream {stream!r}. Submit one first: dense submit app.yaml")


class Unavailable(DenseError):
    """The fixes cannot be stored safely just now."""

    retry_after_s = 1


class Overloaded(DenseError):
    """Fixes come faster than they can be stored or clustered."""

    retry_after_s = 1
