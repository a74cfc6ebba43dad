"""The errors that users meet. Each says what was wrong, where, and what to type instead."""

import importlib
import sys
import traceback
from types import ModuleType

_NOT_THEIRS = {"dense", "dense_components", "__main__", *sys.stdlib_module_names}
COMPONENT_FAULTS = (Exception, SystemExit)  # a component that calls `sys.exit` has failed, and ends nothing else


class DenseError(Exception):
    """A failure that the user can act on. The command prints it without a traceback."""


class InputError(DenseError, ValueError):
    """A file, setting or argument that cannot be used as given."""


class NewerFormat(DenseError, ValueError):
    """Something was stored or sent by a newer version, in a form that this one does not know."""

    def __init__(self, what: str) -> None:
        super().__init__(f"This version of DENSE does not know {what}, which a newer one wrote. Upgrade it.")


class StepFailed(DenseError):
    """A step raised while a period was closing."""

    def __init__(self, step: str, reason: str) -> None:
        super().__init__(reason)
        self.step = step  # its key

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return StepFailed, (self.step, str(self))


def describe_error(error: BaseException) -> str:
    """Put an error in a line. One that is not ours comes with its type and, if a package raised it, with where."""
    if isinstance(error, DenseError):
        return str(error)[:500]
    frames = [(frame.f_globals.get("__name__", ""), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    theirs = (f" (in {module}, line {line})" for module, line in frames if module.partition(".")[0] not in _NOT_THEIRS)
    return f"{type(error).__name__}: {error}"[:500] + next(theirs, "")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DenseError(
            f"This needs {module}, which comes with the '{extra}' extra. "
            f"In a checkout of DENSE, run: pip install '.[{extra}]'"
        ) from None
