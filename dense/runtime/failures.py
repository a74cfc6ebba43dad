"""Errors that keep their kind on the way from a subprocess or another node."""

from typing import Any

from dense.errors import DenseError, InputError
from dense.graph.component import RetryLater
from dense.runtime.refusals import Unavailable


class NoSuchApp(InputError):
    """The name is not that of an application."""


class Unable(DenseError):
    """This node cannot run the component. Another may."""


_ERRORS = (NoSuchApp, InputError, Unable, Unavailable, DenseError)


def packed_error(error: DenseError) -> list[Any]:
    kind = next(index for index, known in enumerate(_ERRORS) if isinstance(error, known))
    return [kind, str(error), error.seconds if isinstance(error, RetryLater) else None]


def unpacked_error(kind: int, message: str, seconds: float | None) -> DenseError:
    return _ERRORS[kind](message) if seconds is None else RetryLater(seconds, message)
