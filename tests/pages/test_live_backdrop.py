from collections import defaultdict

import numpy as np

from dense.core.fixes import Fixes
from dense.regions.plan import DEPTH, codes
from dense.web import live_backdrop
from dense.web.live_backdrop import FEWEST, LiveBackdrop


def fixes(device, lat, lon=13.4):
    return Fixes.of(device=device, time_us=np.zeros(len(device), int), lat=lat, lon=np.zeros(len(device)) + lon)


def test_a_household_is_never_shown_however_long_it_stays():
    seen = LiveBackdrop()
    for _ in range(50):
        seen = seen.with_fixes(fixes([-1, 1, 2, 3], [52.5] * 4))
    assert seen.packed()["cells"] == seen.merged(seen).packed()["cells"] == LiveBackdrop().packed()["cells"] == 0
    assert seen.with_fixes(fixes([4], [52.5])).packed()["cells"] == 1


def test_every_cell_shown_has_had_enough_devices_also_after_cells_grow(monkeypatch):
    monkeypatch.setattr(live_backdrop, "_MOST_CELLS", 300)
    random, seen, everything = np.random.default_rng(0), LiveBackdrop(), []
    keys = random.integers(-(2**63), 2**63 - 1, 200)
    for _ in range(10):
        everything.append(fixes(keys, *random.normal([[52.5], [13.4]], 0.003, (2, 200))))
        seen = seen.with_fixes(everything[-1])
    visitors, whole = defaultdict(set), Fixes.concat(everything)
    for cell, device in zip(codes(lat=whole.lat, lon=whole.lon) >> 2 * (DEPTH - seen.depth), whole.device, strict=True):
        visitors[cell].add(device)
    shown = set(seen.crowded().cells)
    assert len(seen.cells) <= 300 and len(shown) > 50
    assert {cell for cell in visitors if len(visitors[cell]) >= 2 * FEWEST} <= shown
    assert all(len(visitors[cell]) >= FEWEST for cell in shown)
