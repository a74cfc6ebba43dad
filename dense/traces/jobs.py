"""Reading, cut into jobs. Making a job reads bytes in order; running it parses them, on any thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from io import BytesIO
from itertools import groupby
from typing import BinaryIO, NamedTuple

import polars as pl

from dense.core.errors import InputError
from dense.core.fixes import Drop, Fixes
from dense.presence.latest import greatest_rows
from dense.traces.choices import POINTS_OFFER, listed
from dense.traces.conversion import ConvertedRows, from_columns, wanted_columns
from dense.traces.file_devices import escaped_name
from dense.traces.file_ranges import FileRange, Format
from dense.traces.formats import frames, json_documents
from dense.traces.formats.csv_layout import HEAD_BYTES, Layout, plt_layout, sniff
from dense.traces.formats.csv_text import all_columns, read_text
from dense.traces.formats.frames import Table
from dense.traces.formats.lines import line_blocks
from dense.traces.headerless import guess_columns
from dense.traces.ids import DeviceIds
from dense.traces.opener import Opener, read_whole
from dense.traces.options import ReadOptions
from dense.traces.positions import WGS84
from dense.traces.read_stats import ReadStats
from dense.traces.roles import UNDECLARED, Declared, NotATrace, Roles, find_roles
from dense.traces.runs import in_time_order
from dense.traces.sources import TASK_BYTES

_BATCH_ROWS = 1 << 18
_OFTEN_NO_TRACE = (Format.PLT, Format.WORKBOOK, Format.LAYERS)
_GEOLIFE = Declared(crs=WGS84, utc=("time",), device_rule="Each of GeoLife's people, or lone .plt file, is one device.")


class _TextBlock(NamedTuple):
    """Unparsed rows of a delimited file, with what is needed to parse them."""

    layout: Layout
    roles: Roles
    part: FileRange
    block: bytes


_Convert = Callable[[ReadStats], Iterable[ConvertedRows]]
_Pieces = Iterator[tuple[int, _TextBlock | _Convert]]  # each with its rough size in bytes


@dataclass
class _JobInput:
    """One job's work. Blocks of text stay apart from the rest, so that those of many small files parse as one."""

    texts: list[_TextBlock] = field(default_factory=list)
    tables: list[_Convert] = field(default_factory=list)
    size: int = 0
    stored_bytes: int = 0
    stats: ReadStats = field(default_factory=ReadStats)

    def add(self, size: int, piece: _TextBlock | _Convert) -> None:
        self.size += size
        if isinstance(piece, _TextBlock):
            self.texts.append(piece)
        else:
            self.tables.append(piece)


@dataclass(frozen=True)
class JobResult:
    """The fixes, ids and counts that one job read."""

    fixes: Fixes  # in time order
    ids: pl.DataFrame
    stats: ReadStats
    stored_bytes: int
    sensor: list[pl.DataFrame]


@dataclass(frozen=True)
class Reader:
    """Cuts files or a frame into jobs, each of which parses a few megabytes into fixes."""

    options: ReadOptions
    period_us: int = 0  # if set, only each device's greatest fix in each period need be kept
    several_files: bool = False
    usual_layout: Layout | None = None  # tried on each text file before sniffing it

    def keeping(self, period_us: int) -> "Reader":
        """This reader, told that only each device's greatest fix in a period matters. Of points, every one does."""
        return replace(self, period_us=period_us if self.options.needs_ids else 0)

    def jobs(self, task: Sequence[FileRange]) -> Iterator[Callable[[], JobResult]]:
        """Read a task's bytes, and yield jobs that parse them. The same task always gives the same jobs."""
        work, layout, notes = _JobInput(), self.usual_layout, ReadStats()
        roles: Roles | None = None  # of `layout`
        with Opener() as opener:
            for part in task:
                reported = part.start
                with opener.open(part) as (file, stored), self._passing_over(part, notes):
                    if part.format is Format.TEXT:
                        head = file.read(part.size if HEAD_BYTES < part.size <= TASK_BYTES else HEAD_BYTES)
                        own = layout if layout and layout.fits(head) else self.layout(head, part, work.stats)
                        if own and (own is not layout or roles is None):
                            layout, roles = own, self._text_roles(own, part)
                        pieces = _text(file, part, head, own, roles) if own and roles else iter(())
                    else:
                        pieces = self._pieces(file, part, notes)
                    for size, piece in pieces:
                        if work.size and work.size + size > TASK_BYTES * 1.1:
                            reached = min(stored.tell(), part.stop) if part.packed else reported
                            work.stored_bytes, reported = work.stored_bytes + reached - reported, reached
                            yield partial(self._run, work)
                            work = _JobInput()
                        work.add(size, piece)
                work.stored_bytes += part.stop - reported
        work.stats.add(notes)
        yield partial(self._run, work)

    @contextmanager
    def _passing_over(self, part: FileRange, stats: ReadStats) -> Iterator[None]:
        """Pass over a file that is no trace, and was found in a zip or has an extension with other uses.

        Any other is an error, since it more likely needs --columns.
        """
        try:
            yield
        except NotATrace as refusal:
            if part.named or not self.several_files or not (part.archive or part.format in _OFTEN_NO_TRACE):
                raise
            stats.note(f"Passed over a table. {refusal}")

    def frame_jobs(self, frame: Table) -> Iterator[Callable[[], JobResult]]:
        for _, convert in self._typed(frame, "the frame", None):
            yield partial(self._run, _JobInput(tables=[convert]))

    def _run(self, work: _JobInput) -> JobResult:
        batches = [batch for convert in work.tables for batch in convert(work.stats)]
        for (layout, roles), blocks in groupby(work.texts, lambda text: text[:2]):
            named = [(text.part, text.block) for text in blocks]
            batches += read_text(named, layout, roles, self.options, work.stats, self.period_us)
        reduced = len(batches) == 1 and batches[0].reduced
        fixes = batches[0].fixes if reduced else Fixes.concat([batch.fixes for batch in batches] or [Fixes.of()])
        if self.period_us and not reduced:
            fixes = fixes.take(greatest_rows(fixes, self.period_us))
        ids = pl.concat([batch.ids for batch in batches] or [DeviceIds().table()])
        sensor = [batch.sensor for batch in batches if batch.sensor is not None]
        return JobResult(in_time_order(fixes), ids, work.stats, work.stored_bytes, sensor)

    def layout(self, head: bytes, part: FileRange, stats: ReadStats) -> Layout | None:
        given = self.options.by_position(has_header=False)
        layout = sniff(head[:HEAD_BYTES], part.path, split_clock="date" in given)
        if layout is None:
            if len(head) >= HEAD_BYTES:
                raise InputError(f"{part.path} does not start with a table of times and positions.")
            lines = [line for line in head.splitlines() if line.strip()]
            has_header = bool(lines) and b"lat" in lines[0].lower()
            stats.drop(Drop.MALFORMED, len(lines) - has_header)
        elif layout.header is None and len(given) > layout.width:
            stats.note(f"--columns names {len(given)} columns, but the rows of {part.name} have {layout.width}.")
            return replace(layout, width=len(given))
        return layout

    def _text_roles(self, layout: Layout, part: FileRange, declared: Declared = UNDECLARED) -> Roles:
        return self._roles(layout.header, layout.width, part.path, declared, in_file=True)

    def _pieces(self, file: BinaryIO, part: FileRange, stats: ReadStats) -> _Pieces:
        """Cut up a file that is not plain text. Fields of JSON and GPX have no positions for --columns to name."""
        if not part.size:
            return
        match part.format:
            case Format.PARQUET:
                try:
                    yield from self._typed(frames.scan_parquet(file, part), part.path, part.device)
                except pl.exceptions.PolarsError as error:
                    raise InputError(f"{part.path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None
            case Format.GPX:
                from dense.traces.formats.gpx import gpx_tables

                content = read_whole(file, part, "Save it as CSV")
                for table in gpx_tables(content, part, self.options.sensor, alone=not self.several_files):
                    yield from self._by_name._typed(table, part.path, part.device)
            case Format.PLT:
                head, fixed = file.read(HEAD_BYTES), replace(self, options=replace(self.options, columns="id=-"))
                layout = plt_layout(head, part.path)
                yield from _text(file, part, head, layout, fixed._text_roles(layout, part, _GEOLIFE))
            case Format.WORKBOOK | Format.LAYERS:
                yield from self._tables(file, part, stats)
            case _:
                yield from self._by_name._json(file, part)

    @property
    def _by_name(self) -> "Reader":
        return self if self.options.by_name else replace(self, options=replace(self.options, columns=None))

    def _tables(self, file: BinaryIO, part: FileRange, stats: ReadStats) -> _Pieces:
        """Cut up the sheets or layers that are traces. Raises if there are none."""
        refusals, read = [], False
        for pieces in self._sheets(file, part) if part.format is Format.WORKBOOK else self._layers(file, part):
            try:
                yield from pieces
                read = True
            except NotATrace as error:
                refusals.append(error)
        if refusals and not read:
            raise refusals[0]
        for refusal in refusals:
            stats.note(f"Passed over a table. {refusal}")

    def _sheets(self, file: BinaryIO, part: FileRange) -> list[_Pieces]:
        from dense.traces.formats.workbooks import sheets_as_text

        sheets = dict(sheets_as_text(read_whole(file, part, "Save it as CSV"), part.path))
        return [self._sheet(text, _inner(part, name, len(sheets), len(text))) for name, text in sheets.items()]

    def _sheet(self, text: bytes, part: FileRange) -> _Pieces:
        if (layout := sniff(text[:HEAD_BYTES], part.path)) is None:
            raise NotATrace(f"{part.path} has no times and positions.")
        reader = self
        if layout.header is None and not self.options.columns:
            sample, _ = all_columns(text[layout.start : HEAD_BYTES], layout)
            guess = guess_columns(sample, self.options, part.path, several_files=self.several_files)
            reader = replace(self, options=replace(self.options, guessed_columns=guess))
        content = BytesIO(text)
        yield from _text(content, part, content.read(HEAD_BYTES), layout, reader._text_roles(layout, part))

    def _layers(self, file: BinaryIO, part: FileRange) -> list[_Pieces]:
        from dense.traces.formats.layers import point_layers

        def pieces(tables: Iterator[Table], inner: FileRange) -> _Pieces:
            return (piece for table in tables for piece in self._by_name._typed(table, inner.path, inner.device))

        layers = point_layers(file, part)
        return [pieces(tables, _inner(part, name, len(layers))) for name, tables in layers.items()]

    def _json(self, file: BinaryIO, part: FileRange) -> _Pieces:
        head = file.read(4 * HEAD_BYTES)
        one_list = head.lstrip().startswith(b"[") and part.stop - part.start == part.size
        if json_documents.is_json_lines(head) or (part.format is Format.JSON_LINES and not one_list):
            keys, flat = json_documents.line_keys(head)
            if not keys and head.strip():
                raise InputError(f"{part.path} does not start with JSON objects, one to a line.")
            if not keys:
                return
            for block in line_blocks(file, part, head, None):
                yield len(block), partial(self._json_lines, block, keys, flat, part)
        else:
            content = read_whole(file, part, "Save it as JSON Lines")
            yield len(content), partial(self._json_document, content, part)

    def _json_document(self, content: bytes, part: FileRange, stats: ReadStats) -> Iterator[ConvertedRows]:
        with self._passing_over(part, stats):
            for table in json_documents.json_tables(content, part.path, stats):
                for _, convert in self._typed(Table(table.lazy()), part.path, part.device):
                    yield from convert(stats)

    def _json_lines(
        self, block: bytes, keys: list[str], flat: bool, part: FileRange, stats: ReadStats
    ) -> Iterable[ConvertedRows]:
        roles = self._roles(tuple(keys), len(keys), part.path, UNDECLARED, in_file=True)
        wanted = wanted_columns(roles, self.options, part.path)
        table = json_documents.json_lines_table(block, [keys[column] for column in wanted], flat, stats)
        return self._convert(table, wanted, roles, part.path, part.device, stats)

    def _typed(self, table: Table, where: str, device: str | None) -> Iterator[tuple[int, _Convert]]:
        names = tuple(table.rows.collect_schema().names())
        roles = self._roles(names, len(names), where, table.declared, in_file=device is not None)
        wanted = wanted_columns(roles, self.options, where)
        for rows in table.rows.select(pl.nth(wanted)).collect_batches(chunk_size=_BATCH_ROWS):
            yield 32 * len(rows), partial(self._convert, rows, wanted, roles, where, device)

    def _convert(
        self, rows: pl.DataFrame, wanted: list[int], roles: Roles, where: str, device: str | None, stats: ReadStats
    ) -> Iterable[ConvertedRows]:
        columns = dict(zip(wanted, rows.get_columns(), strict=True))
        devices = columns[roles.at["id"]] if "id" in roles.at else pl.repeat(device or "points", len(rows), eager=True)
        files = pl.repeat(escaped_name(where), len(rows), eager=True)
        return [from_columns(columns, roles, devices, self.options, stats, where, files)]

    def _roles(
        self, header: tuple[str, ...] | None, width: int, where: str, declared: Declared, *, in_file: bool
    ) -> Roles:
        known = _known_roles(header, width, self.options, declared)
        roles = known or find_roles(header, width, self.options, where, declared)
        uncertain = roles.id_uncertain and not self.several_files
        if "id" not in roles.at and self.options.needs_ids and (uncertain or not in_file):
            alone = ", or --columns id=- if the file is one device" if in_file else ""
            raise InputError(
                f"No column of {where} is named like a device id. It has {listed(roles.names)}. "
                f"Point one out with --columns id=NAME{alone}. {POINTS_OFFER}"
            )
        return roles


def _text(file: BinaryIO, part: FileRange, head: bytes, layout: Layout, roles: Roles) -> _Pieces:
    for block in line_blocks(file, part, head, layout):
        yield len(block), _TextBlock(layout, roles, part, block)


def _inner(part: FileRange, name: str, among: int, size: int = 0) -> FileRange:
    """Describe a sheet or layer as a file. With no id column, each of several is a device of its own."""
    return FileRange(f"{part.path} [{name}]", size, 0, size, part.device + f"/{name}" * (among > 1))


@lru_cache(64)
def _known_roles(header: tuple[str, ...] | None, width: int, options: ReadOptions, declared: Declared) -> Roles | None:
    """Cache the roles for files that share a header. On None, the caller asks again, to name its file in the error."""
    try:
        return find_roles(header, width, options, "", declared)
    except InputError:
        return None
