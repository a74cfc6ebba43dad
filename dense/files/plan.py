"""What is settled before any job runs: the files, their tasks, and the columns of files that have no header."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from dense.errors import InputError
from dense.files.jobs import Reader
from dense.files.layout import HEAD_BYTES, sniff
from dense.files.options import Reading
from dense.files.roles import guess_columns
from dense.files.sources import Format, Part, deal, find_files, opened
from dense.files.tally import Tally
from dense.files.text import all_columns

_FILES_TO_GUESS_FROM = 20


def plan_reading(paths: list[str], reading: Reading) -> tuple[Reader, list[list[Part]], Tally]:
    """How to read the files, the tasks to do it in, and the notes made so far."""
    tally = Tally()
    files = find_files(paths, tally)
    if not reading.columns and (guess := _guess(files, reading)):
        tally.note(f"There is no header, so the columns were read as --columns {guess}")
        reading = replace(reading, guessed_columns=guess)
    reader = Reader(reading, several_files=len(files) > 1)
    for part, head in islice(_heads(files), 1):
        reader = replace(reader, usual_layout=reader.layout(head, part, Tally()))
    return reader, deal(files), tally


def _heads(files: Sequence[Part]) -> Iterator[tuple[Part, bytes]]:
    for part in files:
        if part.size and part.format is Format.TEXT:
            with opened(part) as (file, _):
                head = file.read(HEAD_BYTES)
            yield part, head


def _guess(files: Sequence[Part], reading: Reading) -> str | None:
    """The columns of the first text file that shows them clearly, unless one with a header comes first."""
    doubts = []
    for part, head in islice(_heads(files), _FILES_TO_GUESS_FROM):
        layout = sniff(head, part.path)
        if layout and layout.header:
            break
        if layout:
            sample, _ = all_columns(head[layout.start :], layout)
            try:
                return guess_columns(sample, reading, part.path, several_files=len(files) > 1)
            except InputError as doubt:
                doubts.append(doubt)
    if doubts:
        raise doubts[0]
    return None
