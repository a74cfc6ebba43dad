"""Planning a read before any job runs: the files, their tasks, and the columns of files that have no header."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from dense.core.errors import InputError
from dense.traces.file_ranges import FileRange, Format
from dense.traces.formats.csv_layout import HEAD_BYTES, sniff
from dense.traces.formats.csv_text import all_columns
from dense.traces.headerless import guess_columns
from dense.traces.jobs import Reader
from dense.traces.opener import Opener
from dense.traces.options import ReadOptions
from dense.traces.read_stats import ReadStats
from dense.traces.roles import NotATrace
from dense.traces.sources import find_files, split_into_tasks

_FILES_TO_GUESS_FROM = 20


def plan_read(paths: list[str], options: ReadOptions) -> tuple[Reader, list[list[FileRange]], ReadStats]:
    """Find the files, and return their reader, the tasks to read them in, and the notes made so far."""
    stats = ReadStats()
    files = find_files(paths, stats)
    if not options.columns and (guess := _guess(files, options)):
        stats.note(f"There is no header, so the columns were read as --columns {guess}")
        options = replace(options, guessed_columns=guess)
    reader = Reader(options, several_files=len(files) > 1)
    for part, head in islice(_heads(files), 1):
        reader = replace(reader, usual_layout=reader.layout(head, part, ReadStats()))
    return reader, split_into_tasks(files), stats


def _heads(files: Sequence[FileRange]) -> Iterator[tuple[FileRange, bytes]]:
    with Opener() as opener:
        for part in files:
            if part.size and part.format is Format.TEXT:
                with opener.open(part) as (file, _):
                    head = file.read(HEAD_BYTES)
                yield part, head


def _guess(files: Sequence[FileRange], options: ReadOptions) -> str | None:
    """Guess the columns from the first text file that shows them clearly, unless one with a header comes first."""
    errors: list[InputError] = []
    for part, head in islice(_heads(files), _FILES_TO_GUESS_FROM):
        layout = sniff(head, part.path)
        if layout and layout.header:
            errors = [error for error in errors if not (part.archive and isinstance(error, NotATrace))]
            break
        if layout:
            whole_rows = head[: head.rfind(b"\n") + 1 or None] if len(head) >= HEAD_BYTES else head
            sample, _ = all_columns(whole_rows[layout.start :], layout)
            try:
                return guess_columns(sample, options, part.path, several_files=len(files) > 1)
            except InputError as error:
                errors.append(error)
    if errors:
        raise errors[0]
    return None
