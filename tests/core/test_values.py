import subprocess
import sys
from datetime import timedelta

import msgpack
import numpy as np
import pytest

from dense import InputError
from dense.core import codec
from dense.core.fixes import Fixes
from dense.core.units import Budget, Radius, format_duration, parse_duration_us
from dense.events.state import TrackingState


@pytest.mark.parametrize(("text", "spelt"), [("300m", "300m"), ("1.5 KM", "1.5km"), ("0.01deg", "0.01deg")])
def test_lengths(text, spelt):
    assert str(Radius.parse(text)) == spelt


@pytest.mark.parametrize(
    ("text", "spelt"), [("90s", "90s"), ("1h30m", "90m"), ("24 H", "1d"), (timedelta(0, 60), "1m")]
)
def test_durations(text, spelt):
    assert format_duration(parse_duration_us(text)) == spelt


@pytest.mark.parametrize(("text", "k"), [("200", 200), (0, 0), ("10%", 4), ("100 %", 31)])
def test_budgets(text, k):
    assert Budget.parse(text).k(31) == k


@pytest.mark.parametrize("parse", [Radius.parse, parse_duration_us, Budget.parse])
@pytest.mark.parametrize("text", ["", "1.5", "-3m", "0m", "1e999m", "nan", "101%", "3 parsecs"])
def test_nonsense_is_refused(parse, text):
    with pytest.raises(InputError):
        parse(text)


def test_values_come_back_whole_and_writable():
    fixes = Fixes.of(device=[-1], time_us=[2], lat=[3], lon=[4])
    back, grid, empty = codec.unpack(codec.pack([fixes, np.eye(3)[::2], np.zeros((0, 2), bool)]))
    assert back.lon.tolist() == [4] and back.speed.dtype == np.float32 and back.lon.flags.writeable
    assert grid.tolist() == [[1, 0, 0], [0, 0, 1]] and empty.shape == (0, 2)


def test_a_stored_class_opens_before_its_module_is_imported():
    program = "import sys; from dense.core import codec; print(type(codec.unpack(sys.stdin.buffer.read())).__name__)"
    assert (
        subprocess.check_output([sys.executable, "-c", program], input=codec.pack(TrackingState()))
        == b"TrackingState\n"
    )


@pytest.mark.parametrize("tag", ["os.system", "fixes.Drop", "|O"])
def test_nothing_but_storable_classes_and_plain_arrays_is_made(tag):
    with pytest.raises(ValueError):
        codec.unpack(msgpack.packb({"\0": tag, "shape": [1], "data": bytes(8)}))


@pytest.mark.parametrize("part_bytes", [7, 1 << 16, 1 << 30])
def test_parts_are_the_packed_bytes_cut_evenly(part_bytes):
    crowd = Fixes.of(device=np.arange(9000), time_us=np.arange(9000), lat=np.ones(9000), lon=np.ones(9000))
    value = [None, {1: crowd, "a": (np.zeros((0, 3)), np.int64(4), np.ones(2**16 - 1, "u1"), np.ones(2**16, "u1"))}]
    parts = codec.pack_parts(value, part_bytes)
    assert b"".join(parts) == codec.pack(value)
    assert {len(part) for part in parts[:-1]} <= {part_bytes} and 0 < len(parts[-1]) <= part_bytes
