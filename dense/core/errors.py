"""The errors that users meet. Each says what was wrong, where, and what to type instead."""

import importlib
from types import ModuleType


class DenseError(Exception):
    """A failure that the user can act on. The command prints it without a traceback."""


class InputError(DenseError, ValueError):
    """A file, setting or argument that cannot be used as given."""


class StepFailed(DenseError):
    """A step raised while a period was closing."""

    def __init__(self, step: str, reason: str) -> None:
        super().__init__(reason)
        self.step = step  # its key

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return StepFailed, (self.step, str(self))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DenseError(
            f"This needs {module}, which comes with the '{extra}' extra. "
            f"In a checkout of DENSE, run: pip install '.[{extra}]'"
        ) from None
