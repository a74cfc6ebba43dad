"""Stored tags and field names outlive any move or renaming of their classes.

`tags.txt` lists each released tag with its fields. Remove a line only for a class that never reaches a disk.
"""

import subprocess
import sys
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import msgpack
import pytest

from dense.core import codec

RELEASED = [line.split() for line in Path(__file__).with_name("tags.txt").read_text().splitlines()]
LIST_FIELDS = """
import sys
from dense.core import codec
for tag in sys.argv[1:]:
    print(*(stored for _, stored, _ in codec._layouts[codec._import_class(tag)[0]][1]))
"""


@pytest.mark.parametrize(
    "classes", [pytest.param(list(rows), id=key) for key, rows in groupby(RELEASED, lambda row: row[0].split(".")[0])]
)
def test_a_fresh_process_knows_every_released_tag_and_field(classes):
    known = subprocess.check_output([sys.executable, "-c", LIST_FIELDS, *(tag for tag, *_ in classes)], text=True)
    for (tag, *fields), line in zip(classes, known.splitlines(), strict=True):
        assert set(fields) <= set(line.split()), tag


def test_a_renamed_field_keeps_its_stored_name_and_an_unused_new_one_is_left_out():
    @codec.storable("tests.Changed", stored_as={"after": "before"})
    @dataclass
    class Changed:
        after: int
        added: int | None = None

    assert msgpack.unpackb(codec.pack(Changed(1))) == {"\0": "tests.Changed", "before": 1}
    assert [codec.unpack(codec.pack(value)) for value in (Changed(1), Changed(1, 2))] == [Changed(1), Changed(1, 2)]
