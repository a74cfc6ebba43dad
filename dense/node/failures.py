"""Errors that keep their kind on the way from a subprocess or another node."""

from typing import Any

from dense.core.errors import DenseError, InputError, StepFailed
from dense.graph.component import RetryLater
from dense.ingest.refusals import Unavailable


class NoSuchApp(InputError):
    """The name is not that of an application."""


class Unable(DenseError):
    """This node cannot run the component. Another may."""


_ERRORS = (NoSuchApp, InputError, Unable, Unavailable, DenseError)


def packed_error(error: DenseError) -> list[Any]:
    if isinstance(error, StepFailed):
        return ["step", str(error), error.step]
    kind = next(index for index, known in enumerate(_ERRORS) if isinstance(error, known))
    return [kind, str(error), error.seconds if isinstance(error, RetryLater) else None]


def unpacked_error(kind: int | str, message: str, detail: Any) -> DenseError:
    if isinstance(kind, str):
        return StepFailed(detail, message)
    return _ERRORS[kind](message) if detail is None else RetryLater(detail, message)
