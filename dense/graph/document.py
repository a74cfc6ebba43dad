"""YAML as plain values that remember their place in the file, and saying what is wrong at such a place.

A value is a number only if that loses nothing of its spelling. So `no`, `1:30`, `007` and `1.10` stay text until a
setting's type says otherwise.
"""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from dense.core.errors import InputError

MAX_GRAPH_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 20_000  # with aliases written out

Place = tuple[str | int, ...]

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d{1,17})?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


@dataclass
class Document:
    """The values of a YAML file, and where each stands in it."""

    source: str
    value: Any = None
    positions: dict[Place, Any] = field(default_factory=dict)

    def where(self, place: Sequence[str | int]) -> str:
        """`file:line:column` of a value, or of the nearest one that holds it."""
        for length in range(len(place), -1, -1):
            if mark := self.positions.get(tuple(place[:length])):
                return _spell(self.source, mark)
        return self.source

    def refuse(self, problems: Sequence[tuple[Sequence[str | int], str]]) -> InputError:
        lines = [f"{self.where(place)}: {message}" for place, message in problems[:10]]
        return InputError("\n".join(lines + [f"... and {len(problems) - 10} more."] * (len(problems) > 10)))


def read_document(text: str, source: str) -> Document:
    if len(text) > MAX_GRAPH_BYTES or len(text.encode(errors="replace")) > MAX_GRAPH_BYTES:
        raise InputError(f"{source} is larger than {MAX_GRAPH_BYTES // 1024} KB, the limit for a graph.")
    text = text.removeprefix("\ufeff").replace("\u00a0", " ")  # web pages indent with no-break spaces
    document = Document(source)
    try:
        _Builder(document, yaml.parse(re.sub(r"(?<=\S)[ \t]*\t", " ", text), yaml.SafeLoader)).build()
    except yaml.MarkedYAMLError as error:
        tabs = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        where = _spell(source, error.problem_mark) if error.problem_mark else source
        raise InputError(f"{where}: This is not valid YAML: {error.problem}.{tabs}") from None
    except yaml.YAMLError:
        raise InputError(f"{source} holds control characters. Save it as UTF-8 text.") from None
    return document


def _spell(source: str, mark: Any) -> str:
    return f"{source}:{mark.line + 1}:{mark.column + 1}"


class _Builder:
    """Builds a document from the parser's events, and refuses one that is too large once its aliases are expanded."""

    def __init__(self, document: Document, events: Iterator[Any]) -> None:
        self.document = document
        self.events = events
        self.anchors: dict[str, tuple[Any, int, int, int]] = {}  # the value, and its values, characters and depth
        self.values = self.characters = self.deepest = 0

    def build(self) -> None:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.node(event, ())) is not None:
                if self.document.value is not None:
                    raise self.error(event, "A second graph starts here. Put each application in its own file.")
                self.document.value = value

    def error(self, event: Any, message: str) -> InputError:
        return InputError(f"{_spell(self.document.source, event.start_mark)}: {message}")

    def count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self.error(event, f"The graph nests more than {MAX_DEPTH} levels deep.")
        if self.values > MAX_VALUES or self.characters > MAX_GRAPH_BYTES:
            raise self.error(event, f"The graph holds more than {MAX_VALUES:,} values or 256 KB, aliases included.")

    def node(self, event: Any, place: Place) -> Any:
        self.document.positions.setdefault(place, event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"No &{event.anchor} is complete before this alias.")
            value, values, characters, depth = self.anchors[event.anchor]
            self.count(event, values, characters, len(place) + depth)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(event, "A graph holds plain values only. Remove the tag.")
        values, characters, deepest, self.deepest = self.values, self.characters, self.deepest, 0
        self.count(event, 1, len(getattr(event, "value", "")), len(place))
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        else:
            value = self.mapping(place) if isinstance(event, yaml.MappingStartEvent) else self.sequence(place)
        if event.anchor:
            size = self.values - values, self.characters - characters, self.deepest - len(place)
            self.anchors[event.anchor] = value, *size
        self.deepest = max(self.deepest, deepest)
        return value

    def sequence(self, place: Place) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.node(event, (*place, len(items))))
        return items

    def mapping(self, place: Place) -> dict[str, Any]:
        items: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "A name is expected here.")
            if event.value in items:
                raise self.error(event, f"{event.value!r} is given twice. Remove or rename one.")
            self.count(event, 0, len(event.value), 0)
            self.document.positions[*place, event.value] = event.start_mark
            items[event.value] = self.node(next(self.events), (*place, event.value))
        merged = items.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise self.document.refuse([((*place, "<<"), "Only settings can be merged with '<<'.")])
            items = base | items
        return items


def _scalar(event: Any) -> Any:
    if event.style or event.tag:
        return event.value
    if _NUMBER.fullmatch(event.value) and str(number := json.loads(event.value)) == event.value:
        return number
    return _WORDS.get(event.value.lower(), event.value)


Problem = tuple[list[str | int], str]  # a place in the file, and a sentence


def suggest(word: str, known: Iterable[str]) -> str:
    known = sorted(known)
    close = difflib.get_close_matches(word[:100].lower(), known, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."


def explain(error: ValidationError, model: type[BaseModel], owner: str) -> list[Problem]:
    problems: list[Problem] = []
    found = error.errors(include_url=False)
    strays = [str(each["loc"][0]) for each in found if each["type"] == "extra_forbidden"]
    meant = {suggest(stray, model.model_fields) for stray in strays}
    for each in found:
        place, name = list(each["loc"]), ".".join(map(str, each["loc"]))
        if each["type"] == "extra_forbidden" and len(place) == 1:
            problems.append((place, f"{owner} has no setting {name!r}. {suggest(name, model.model_fields)}"))
        elif each["type"] == "missing":
            about = getattr(model.model_fields.get(name), "description", None)
            if f"Did you mean {name}?" not in meant:
                problems.append((place, f"{owner} needs the setting {name!r}." + (f" {about}." if about else "")))
        else:
            message = each["msg"].removeprefix("Value error, ").replace("Input should", "This should").rstrip(".")
            problems.append((place, f"{name}: {message}." if name else f"{message}."))
    return problems
