"""Scanning a JSON document one object at a time, since parsed whole it would take ten times its size."""

import json
import re
from collections.abc import Iterator
from typing import Any

DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # so that ids keep their spelling

_SPACE = re.compile(r"[ \t\r\n]*")


def json_objects(text: str) -> Iterator[Any]:
    """Yield a list's items, a collection's features, the items of an object's only list of objects, or the object.

    A moving feature is one object, though it may have a list of properties.
    """
    cursor = _Cursor(text)
    if cursor.accept("["):
        yield from (cursor.value() for _ in cursor.until("]"))
    else:
        cursor.expect("{", "a list or an object")
        yield from _objects_within(cursor)
    if cursor.at < len(text):
        raise json.JSONDecodeError("Extra data", text, cursor.at)


def _objects_within(cursor: "_Cursor") -> Iterator[Any]:
    members: dict[str, Any] = {}
    for _ in cursor.until("}"):
        key = str(cursor.value())
        cursor.expect(":", "':'")
        if key == "features":
            cursor.expect("[", "a list of features")
            yield from (cursor.value() for _ in cursor.until("]"))
        members[key] = None if key == "features" else cursor.value()
    if "features" not in members:
        lists = [value for value in members.values() if isinstance(value, list) and value and type(value[0]) is dict]
        yield from lists[0] if len(lists) == 1 and "temporalGeometry" not in members else [members]


class _Cursor:
    """A position in JSON text, which skips any white space after each step."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._move(0)

    def value(self) -> Any:
        value, end = DECODER.raw_decode(self._text, self.at)
        self._move(end)
        return value

    def accept(self, token: str) -> bool:
        if found := self._text.startswith(token, self.at):
            self._move(self.at + 1)
        return found

    def expect(self, token: str, name: str) -> None:
        if not self.accept(token):
            raise json.JSONDecodeError(f"Expecting {name}", self._text, self.at)

    def until(self, closing: str) -> Iterator[None]:
        """Yield once before each member of a list or object, for the caller to read that member."""
        if not self.accept(closing):
            yield
            while self.accept(","):
                yield
            self.expect(closing, f"',' or '{closing}'")

    def _move(self, to: int) -> None:
        space = _SPACE.match(self._text, to)
        self.at = space.end() if space else to
