import numpy as np
import pytest

from dense.core.fixes import Fixes
from dense.presence.latest import greatest_rows
from dense.traces import runs


def as_rows(fixes):
    columns = fixes.time_us, fixes.device, fixes.lat, np.nan_to_num(fixes.speed, nan=-1)
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("memory_rows", [500, 10**6])
def test_any_span_comes_back_whole_from_memory_or_disk(monkeypatch, memory_rows):
    for name, value in {"MEMORY_ROWS": memory_rows, "BLOCK_ROWS": 64, "INDEX_ROWS": 8}.items():
        monkeypatch.setattr(runs, name, value)
    random, store, added = np.random.default_rng(0), runs.Runs(), []
    for size in random.integers(0, 300, 20):
        lat = random.random(size)
        times = np.sort(random.integers(-50, 200, size))
        speed = np.where(times > 100, lat, np.nan)  # so that only some runs on disk have the column
        added.append(Fixes.of(device=random.integers(0, 9, size), time_us=times, lat=lat, lon=lat, speed=speed))
        store.add(added[-1])
    whole = Fixes.concat(added)
    blocks = Fixes.concat([store.between(*window) for window in runs.windows(store.time_indexes, 100, 7)])
    assert as_rows(blocks) == as_rows(whole)
    assert (np.diff(blocks.time_us) >= 0).all()
    for start, stop in np.sort(random.integers(-60, 210, (20, 2))).tolist():
        inside = whole.take((whole.time_us >= start) & (whole.time_us < stop))
        assert as_rows(store.between(start, stop)) == as_rows(inside)
    shed = store.unsorted(-100, 300, 50)
    assert len(shed) < len(whole) / 3
    assert as_rows(shed.take(greatest_rows(shed, 50))) == as_rows(whole.take(greatest_rows(whole, 50)))
    store.close()
