"""Checking a decoded message against its declared shape."""

from typing import TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from dense.core.errors import InputError
from dense.ingest import limits

T = TypeVar("T")

STRICT = ConfigDict(extra="forbid", strict=True)


def checked(shape: TypeAdapter[T], message: object) -> T:
    """Validate a decoded message, or name its fault and the place."""
    for part in [message, *message.values()] if isinstance(message, dict) else message if type(message) is list else ():
        if type(part) is dict and len(part) > limits.FIELDS:  # pydantic would describe every unknown field
            raise InputError(f"An object may have {limits.FIELDS:,} fields. See /openapi.json.")
    try:
        return shape.validate_python(message)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
        fault = max(faults, key=lambda one: (one["type"] in ("extra_forbidden", "too_long"), len(one["loc"])))
        place = [str(part)[:40] for part in fault["loc"] if isinstance(part, int) or _is_field(part, fault["loc"])]
        what = "there is no such field" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise InputError(f"In {'.'.join(place) or 'the body'}: {what}. See /openapi.json.") from None


def _is_field(part: str, place: tuple[int | str, ...]) -> bool:
    """Pydantic's place of a fault also names the branches of unions."""
    return part == place[0] or not ("[" in part or "-" in part or part in ("bytes", "float", "int", "str"))
