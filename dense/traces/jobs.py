"""Reading, cut into jobs. Making a job reads bytes in order; running it parses them, on any thread."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
import polars as pl

from dense.core.errors import InputError
from dense.core.fixes import Drop, Fixes
from dense.presence.latest import greatest_rows
from dense.traces.conversion import ConvertedRows, from_columns, wanted_columns
from dense.traces.formats import frames, json_documents
from dense.traces.formats.csv_layout import HEAD_BYTES, Layout, sniff
from dense.traces.formats.csv_text import read_text
from dense.traces.formats.lines import line_blocks
from dense.traces.options import ReadOptions
from dense.traces.read_stats import ReadStats
from dense.traces.roles import Roles, find_roles, listed
from dense.traces.sources import TASK_BYTES, FileRange, Format, opened, read_whole

T = TypeVar("T")

_BATCH_ROWS = 1 << 18
_KEPT_BYTES = 30 << 20
CORES = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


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

    def jobs(self, task: Sequence[FileRange]) -> Iterator[Callable[[], JobResult]]:
        """Read a task's bytes, and yield jobs that parse them. The same task always gives the same jobs."""
        work, layout = _JobInput(), self.usual_layout
        for part in task:
            with opened(part) as (file, stored):
                counted = part.start
                if part.format is Format.TEXT:
                    head = file.read(max(HEAD_BYTES, part.size * (part.size <= TASK_BYTES)))  # a small file at once
                    own = layout if layout and layout.fits(head) else self.layout(head, part, work.stats)
                    pieces, layout = self._text(file, part, head, own) if own else iter(()), own or layout
                else:
                    pieces = self._pieces(file, part)
                for size, piece in pieces:
                    if work.size and work.size + size > TASK_BYTES * 1.1:
                        reached = min(stored.tell(), part.stop) if part.gzipped else counted
                        work.stored_bytes, counted = work.stored_bytes + reached - counted, reached
                        yield partial(self._run, work)
                        work = _JobInput()
                    work.add(size, piece)
            work.stored_bytes += part.stop - counted
        yield partial(self._run, work)

    def frame_jobs(self, frame: pl.LazyFrame) -> Iterator[Callable[[], JobResult]]:
        for _, convert in self._typed(frame, "the frame", None):
            yield partial(self._run, _JobInput(tables=[convert]))

    def _run(self, work: _JobInput) -> JobResult:
        batches = [batch for convert in work.tables for batch in convert(work.stats)]
        for (layout, roles), blocks in groupby(work.texts, lambda text: text[:2]):
            named = [(text.part, text.block) for text in blocks]
            batches += read_text(named, layout, roles, self.options, work.stats, self.period_us)
        reduced = len(batches) == 1 and batches[0].reduced
        fixes = Fixes.concat([batch.fixes for batch in batches] or [Fixes.of()])
        if self.period_us and not reduced:
            fixes = fixes.take(greatest_rows(fixes, self.period_us))
        ids = pl.concat([batch.ids for batch in batches] or [pl.DataFrame(schema={"key": int, "name": str})])
        sensor = [batch.sensor for batch in batches if batch.sensor is not None]
        return JobResult(fixes.take(np.argsort(fixes.time_us)), ids, work.stats, work.stored_bytes, sensor)

    def layout(self, head: bytes, part: FileRange, stats: ReadStats) -> Layout | None:
        given = self.options.by_position(has_header=False)
        layout = sniff(head[:HEAD_BYTES], part.path, split_clock="date" in given)
        if layout is None:
            if len(head) >= HEAD_BYTES:
                raise InputError(f"{part.path} does not start with a table of times and positions.")
            lines = [line for line in head.splitlines() if line.strip()]
            stats.drop(Drop.MALFORMED, len(lines) - any(b"lat" in line.lower() for line in lines[:1]))
        elif layout.header is None and len(given) > layout.width:
            stats.note(f"--columns names {len(given)} columns, but the rows of {part.name} have {layout.width}.")
            return replace(layout, width=len(given))
        return layout

    def _text(self, file: BinaryIO, part: FileRange, head: bytes, layout: Layout) -> _Pieces:
        roles = self._roles(layout.header, layout.width, part.path, in_file=True)
        for block in line_blocks(file, part, head, layout):
            yield len(block), _TextBlock(layout, roles, part, block)

    def _pieces(self, file: BinaryIO, part: FileRange) -> _Pieces:
        """Cut up a Parquet, GPX or JSON file. Fields of JSON and GPX have no positions for --columns to name."""
        by_name = self if self.options.by_name else replace(self, options=replace(self.options, columns=None))
        if part.size and part.format is Format.PARQUET:
            try:
                yield from self._typed(frames.scan_parquet(file, part), part.path, part.device)
            except pl.exceptions.PolarsError as error:
                raise InputError(f"{part.path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None
        elif part.size and part.format is Format.GPX:
            from dense.traces.formats.gpx import gpx_tables

            content = read_whole(file, part, "Save it as CSV")
            for table in gpx_tables(content, part.device, part.path, self.options.sensor):
                yield from by_name._typed(table.lazy(), part.path, part.device)
        elif part.size:
            yield from by_name._json(file, part)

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
        for table in json_documents.json_tables(content, part.path, stats):
            for _, convert in self._typed(table.lazy(), part.path, part.device):
                yield from convert(stats)

    def _json_lines(
        self, block: bytes, keys: list[str], flat: bool, part: FileRange, stats: ReadStats
    ) -> Iterable[ConvertedRows]:
        roles = self._roles(tuple(keys), len(keys), part.path, in_file=True)
        wanted = wanted_columns(roles, self.options, part.path)
        table = json_documents.json_lines_table(block, [keys[column] for column in wanted], flat, stats)
        return self._convert(table, wanted, roles, part.path, part.device, stats)

    def _typed(self, table: pl.LazyFrame, where: str, device: str | None) -> Iterator[tuple[int, _Convert]]:
        names = tuple(table.collect_schema().names())
        roles = self._roles(names, len(names), where, in_file=device is not None)
        wanted = wanted_columns(roles, self.options, where)
        for rows in table.select(pl.nth(wanted)).collect_batches(chunk_size=_BATCH_ROWS):
            yield 32 * len(rows), partial(self._convert, rows, wanted, roles, where, device)

    def _convert(
        self, rows: pl.DataFrame, wanted: list[int], roles: Roles, where: str, device: str | None, stats: ReadStats
    ) -> Iterable[ConvertedRows]:
        columns = dict(zip(wanted, rows.get_columns(), strict=True))
        devices = columns[roles.at["id"]] if "id" in roles.at else pl.repeat(device or "points", len(rows), eager=True)
        return [from_columns(columns, roles, devices, self.options, stats, where)]

    def _roles(self, header: tuple[str, ...] | None, width: int, where: str, *, in_file: bool) -> Roles:
        known = _known_roles(header, width, self.options)
        roles = known or find_roles(header, width, self.options, where)
        uncertain = roles.id_uncertain and not (self.several_files or self.options.points)
        if "id" not in roles.at and (uncertain or not (in_file or self.options.points)):
            alone = ", or --columns id=- if the file is one device" if in_file else ""
            raise InputError(
                f"No column of {where} is named like a device id. It has {listed(roles.names)}. "
                f"Point one out with --columns id=NAME{alone}."
            )
        return roles


@lru_cache(64)
def _known_roles(header: tuple[str, ...] | None, width: int, options: ReadOptions) -> Roles | None:
    """Cache the roles for files that share a header. On None, the caller asks again, to name its file in the error."""
    try:
        return find_roles(header, width, options, "")
    except InputError:
        return None


def run_ahead(jobs: Iterable[Callable[[], T]], threads: int = CORES) -> Generator[T, None, None]:
    """Run jobs on other threads and yield their results in order. Only a few run ahead, which bounds memory."""
    bytes(_KEPT_BYTES)  # having freed one such block, glibc reuses smaller ones instead of mapping each afresh
    pool = ThreadPoolExecutor(threads, "dense")
    running: deque[Future[T]] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
