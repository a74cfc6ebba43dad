"""From a graph's file to a `Graph`: first its form, then, once its components are known, its wiring."""

import graphlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import AfterValidator, BaseModel, ByteSize, ConfigDict, Field, ValidationError

from dense.core.errors import InputError
from dense.core.times import check_zone
from dense.core.units import parse_duration_us
from dense.graph.component import Step
from dense.graph.document import MAX_GRAPH_BYTES, Document, Problem, explain, read_document, suggest
from dense.graph.graph import INGESTS, ComponentInfo, ComponentSpec, Graph, Port, Role
from dense.graph.registry import Examined, installed, is_built_in, load_component
from dense.graph.settings import Attachment, Duration, Name, check_name, read_limited

MAX_COMPONENTS = 64
TRACKER = "event-tracking"

_MOST_KEPT = 10**10
_KEPT = {"wall": 256 * 10**6, "replay": _MOST_KEPT}  # a replay ends by itself, and is wanted whole


def _check_grace(text: str) -> str:
    spelt = "0s" if text == "0" else text
    parse_duration_us(spelt, allow_zero=True)
    return spelt


class Study(BaseModel):
    """What the phone page and the poster tell participants about an application."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True, str_min_length=1)

    name: str = Field(max_length=100)
    run_by: str = Field(max_length=200)
    purpose: str = Field(max_length=1000)
    contact: str = Field(max_length=200)


class Header(BaseModel):
    """The top level of a graph's file."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: Name = Field(description="It names the application in every command")
    period: Duration = "1m"
    tz: Annotated[str, AfterValidator(check_zone)] | None = None
    grace: Annotated[str, AfterValidator(_check_grace)] = "2s"
    clock: Literal["wall", "replay"] = "wall"
    deadline: Duration = "2s"
    keep: Duration = "30d"
    keep_size: ByteSize | None = Field(None, ge=10**4, le=_MOST_KEPT)
    study: Study | None = None
    components: dict[str, Any] = Field(description="Start with an ingest; `dense components` lists them")


@dataclass(frozen=True)
class DraftComponent:
    """One component as it was typed."""

    use: str
    inputs: list[str]
    settings: dict[str, Any]


@dataclass(frozen=True)
class Draft:
    """A graph that is well formed, and whose components have yet to be checked."""

    document: Document
    header: Header
    entries: dict[str, DraftComponent]  # inputs first

    def stream(self) -> str:
        """The stream that the graph names, before its components are checked."""
        starts = [entry.settings.get("stream") for entry in self.entries.values() if not entry.inputs]
        return str(next(filter(None, starts), self.header.name))

    def with_learnt(self, files: Collection[str]) -> "Draft":
        """Give each tracker, as its `saved_routine`, the routine that was learnt for it and sent along."""
        learnt = {
            name: replace(entry, settings={"saved_routine": learnt_file(name)} | entry.settings)
            for name, entry in self.entries.items()
            if learnt_file(name) in files
        }
        return replace(self, entries=self.entries | learnt)

    def up_to(self, use: str) -> "Draft":
        """Keep only the components of one kind, all that feed them, and the ingests that are installed here."""
        if not (last := [name for name, entry in self.entries.items() if entry.use == use]):
            raise self.document.refuse([(["components"], f"The graph has no {use}. Add one.")])
        here = [name for name, entry in self.entries.items() if not entry.inputs and entry.use in installed()]
        ingests = [name for name in here if load_component(self.entries[name].use).role in INGESTS]
        kept = set(ingests).union(*map(self._upstream, last))
        return replace(self, entries={name: entry for name, entry in self.entries.items() if name in kept})

    def wire(self, examined: Mapping[str, Examined]) -> Graph:
        """Check each component's settings and ports, given what a node that has it said."""
        problems: list[Problem] = []
        parts = []
        for name, entry in self.entries.items():
            info, found = examined[name].info, list(examined[name].problems)
            if info is not None:
                infos = {source: examined[source].info for source in entry.inputs}
                inputs, faults = _connect(info, {source: given for source, given in infos.items() if given})
                found += [(["input"], fault) for fault in faults if all(infos.values())]
                settings = examined[name].settings
                parts.append(
                    ComponentSpec(name, info.use, info.role, inputs, info.output, settings, info.local_time, info.batch)
                )
            problems += [(["components", name, *place], message) for place, message in found]
        if problems or (problems := self._conflicts(parts)):
            raise self.document.refuse(problems)
        header = self.header
        built_in = [part for part in parts if part.role == Role.STEP and is_built_in(part.use)]
        steps = {part.name: cast(Step, load_component(part.use).model_validate(part.settings)) for part in built_in}
        tz = header.tz or next(filter(None, (step.learnt_zone() for step in steps.values())), None)
        graph = Graph(
            name=header.name,
            stream=self.stream(),
            period_us=parse_duration_us(header.period),
            ttl_us=parse_duration_us(self._agreed(parts, "ttl")[0][1]),
            grace_us=parse_duration_us(header.grace, allow_zero=True),
            deadline_us=parse_duration_us(header.deadline),
            replay=header.clock == "replay",
            tz=tz or "UTC",
            keep_us=parse_duration_us(header.keep),
            keep_bytes=int(header.keep_size or _KEPT[header.clock]),
            parts=[_with_stream(part, self.stream()) for part in parts],
            auto_tz=(tz is None and any(part.local_time for part in parts)) or None,
            study=header.study.model_dump() if header.study else None,
        )
        for part in built_in:
            try:
                steps[part.name].check_within(graph, part)
            except InputError as error:
                raise self.document.refuse([(["components", part.name], str(error))]) from None
        return graph

    def _agreed(self, parts: list[ComponentSpec], setting: str) -> list[tuple[str, Any]]:
        """The values that the graph's ingests were given for a setting or, if none was, the default."""
        values = [(part.name, part.settings[setting]) for part in parts if part.role in INGESTS]
        return [(name, value) for name, value in values if setting in self.entries[name].settings] or values[:1]

    def _upstream(self, name: str) -> set[str]:
        return {name}.union(*map(self._upstream, self.entries[name].inputs))

    def _conflicts(self, parts: list[ComponentSpec]) -> list[Problem]:
        problems: list[Problem] = []
        for setting in ("stream", "ttl"):
            (first, value), *others = self._agreed(parts, setting)
            message = f"An application has one {setting}, and {first} has set it to {value}."
            problems += [(["components", name, setting], message) for name, other in others if other != value]
        (first, where), *others = [(part.name, part.settings.get("where")) for part in parts if part.role in INGESTS]
        message = f"An application has one where, for its whole stream. Give this ingest the same as {first}."
        problems += [(["components", name, "where"], message) for name, other in others if other != where]
        filters = {part.name for part in parts if part.role == Role.STEP and part.output == Port.FIXES}
        for clusterer in (part.name for part in parts if part.output == Port.CLUSTERS):
            if skipped := sorted(filters - self._upstream(clusterer)):
                message = (
                    f"An application has one presence, so {skipped[0]} would drop fixes for {clusterer} too. "
                    f"Put it on the way to {clusterer}, or in an application of its own."
                )
                problems.append((["components", clusterer, "input"], message))
        for budget in (part.name for part in parts if part.role == Role.BUDGET):
            users = [part.name for part in parts if budget in part.inputs]
            if len(users) != 1:
                message = f"A budget is the input of exactly one sampler, and {budget} is the input of {len(users)}."
                problems.append((["components", budget], message))
            elif "k" in self.entries[users[0]].settings:
                problems.append((["components", users[0], "k"], f"{budget} decides k here. Remove one of the two."))
        return problems


def learnt_file(tracker: str) -> str:
    """Name the file in which a tracker's routine is sent with its graph."""
    return f"{tracker} (learnt)"


def read_draft(text: str, source: str) -> Draft:
    document = read_document(text, source)
    if not isinstance(document.value, dict):
        raise document.refuse([([], "This is not a graph. A graph has a `name:` and `components:`.")])
    try:
        header = Header.model_validate(_given(document.value))
    except ValidationError as error:
        raise document.refuse(explain(error, Header, "A graph")) from None
    if not 1 <= len(header.components) <= MAX_COMPONENTS:
        raise document.refuse([(["components"], f"A graph has between 1 and {MAX_COMPONENTS} components.")])
    if header.clock == "wall" and parse_duration_us(header.period) < 100_000:
        raise document.refuse([(["period"], "Under the wall clock, a period is at least 100ms.")])
    entries = {name: _entry(document, name, header.components) for name in header.components}
    try:
        order = list(graphlib.TopologicalSorter({name: entry.inputs for name, entry in entries.items()}).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        message = f"The inputs form a cycle: {' → '.join(cycle)}."
        raise document.refuse([(["components", cycle[0], "input"], message)]) from None
    return Draft(document, header, {name: entries[name] for name in order})


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    """A setting with nothing after its colon is absent."""
    return {name: value for name, value in fields.items() if value is not None}


def _entry(document: Document, name: str, components: dict[str, Any]) -> DraftComponent:
    def refuse(message: str, *inner: str) -> InputError:
        return document.refuse([(["components", name, *inner], message)])

    try:
        check_name(name)
    except InputError as error:
        raise refuse(str(error)) from None
    settings = _given(components[name]) if isinstance(components[name], dict) else {}
    use, inputs = settings.pop("use", None), settings.pop("input", [])
    if not isinstance(use, str) or len(use) > 100:
        raise refuse(
            f"Say which component {name} is, as in `{name}: {{use: NAME}}`. `dense components` lists them.", "use"
        )
    inputs = [str(source) for source in (inputs if isinstance(inputs, list) else [inputs])]
    for source in inputs:
        if source not in components:
            raise refuse(f"No component is named {source[:80]!r}. {suggest(source, set(components) - {name})}", "input")
    if len(set(inputs)) < len(inputs):
        raise refuse("An input is listed twice.", "input")
    return DraftComponent(use, inputs, settings)


def _connect(info: ComponentInfo, given: Mapping[str, ComponentInfo]) -> tuple[list[str], list[str]]:
    """The inputs in the order of the component's ports, and what is wrong with them."""
    ports = info.inputs + info.optional_inputs
    takes = (" or " if info.role == Role.SINK else " and ").join(ports) or "no input"
    faults = [
        f"{info.use} takes {takes}, but {name} gives {source.output or 'nothing'}."
        for name, source in given.items()
        if source.output not in ports
    ]
    if faults:
        return [], faults
    by_port = {port: [name for name, source in given.items() if source.output == port] for port in ports}
    if info.role == Role.SINK:
        return list(given), [] if given else [f"{info.use} needs an input that gives {takes}."]
    for port, names in by_port.items():
        if len(names) > 1:
            faults.append(f"{info.use} takes one input of {port}, not {' and '.join(names)}.")
        elif not names and port in info.inputs:
            faults.append(f"{info.use} needs an input that gives {port}.")
    return [name for names in by_port.values() for name in names], faults


def _with_stream(part: ComponentSpec, stream: str) -> ComponentSpec:
    return replace(part, settings=part.settings | {"stream": stream}) if part.role in INGESTS else part


MAX_ATTACHED_BYTES = 16 * 2**20


def read_submission(path: Path) -> tuple[str, dict[str, bytes]]:
    """The graph's text, and its files by the names that it gives them. Those are relative to the graph's folder."""
    try:
        text = read_limited(path, MAX_GRAPH_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    draft, files = read_draft(text, str(path)), {}
    for name, entry in draft.entries.items():
        fields = load_component(entry.use).model_fields if is_built_in(entry.use) else {}
        for setting, value in entry.settings.items():
            if setting in fields and Attachment in get_args(fields[setting].annotation) and isinstance(value, str):
                try:
                    files[value] = read_limited(path.parent / Path(value).expanduser(), MAX_ATTACHED_BYTES)
                except InputError as error:
                    raise draft.document.refuse([(["components", name, setting], str(error))]) from None
    check_size(files)
    return text, files


def check_size(files: dict[str, bytes]) -> None:
    if sum(map(len, files.values())) > MAX_ATTACHED_BYTES:
        raise InputError(f"The graph's files come to more than {MAX_ATTACHED_BYTES // 2**20} MB, which is the limit.")
