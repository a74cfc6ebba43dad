"""Stray dates: a few fixes far in time from all the rest, as a clock that was reset or corrupted leaves."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dense.core.arrays import Bools, Ints
from dense.core.times import iso_time
from dense.core.units import DAY_US

_GAP_US = 30 * DAY_US
_FAR_US = 15 * 365 * DAY_US  # less than the 19.6 years by which a GPS week rollover shifts a date
_RESET_US = 3660 * DAY_US  # 8 January 1980. A reset clock starts at the epoch of GPS, of Unix or of a spreadsheet
_HANDFUL = 30


class Stretch(NamedTuple):
    """Fixes with no gap of over 30 days between one and the next."""

    first_us: int
    last_us: int
    rows: int


def stretches(time_us: Ints, among: Bools) -> list[Stretch]:
    """Cut the times of some rows, in any order, into stretches. The usual batch is one stretch, and is not copied."""
    if not among.any():
        return []
    first, last = time_us.argmin(), time_us.argmax()
    if time_us[last] - time_us[first] <= _GAP_US and among[first] and among[last]:
        return [Stretch(int(time_us[first]), int(time_us[last]), int(np.count_nonzero(among)))]
    if not among.all():
        return stretches(time_us[among], among[among])
    ordered = np.sort(time_us)
    parts = np.split(ordered, np.flatnonzero(np.diff(ordered) > _GAP_US) + 1)
    return [Stretch(int(part[0]), int(part[-1]), len(part)) for part in parts]


def find_strays(pieces: Iterable[Stretch]) -> tuple[Stretch, ...]:
    """Pick the stray stretches, in order, given those of each piece of a trace. How it was cut makes no difference.

    The trace grows from its largest stretch, nearest first, so a sparse trace keeps all its small stretches.
    """
    whole = _joined(pieces)
    dated = [stretch for stretch in whole if stretch.first_us > _RESET_US]
    mostly_reset = 10 * sum(stretch.rows for stretch in dated) < sum(stretch.rows for stretch in whole)
    main = max(whole if mostly_reset else dated, key=lambda stretch: stretch.rows)
    first_us, last_us, strays = main.first_us, main.last_us, []
    for stretch in sorted(whole, key=lambda stretch: abs(stretch.first_us - main.first_us)):
        away_us = max(first_us - stretch.last_us, stretch.first_us - last_us)
        far = away_us > _FAR_US and (4 * stretch.rows < main.rows or stretch.first_us <= _RESET_US)
        few = away_us > last_us - first_us and stretch.rows <= min(_HANDFUL, main.rows // 20)
        if far or few:
            strays.append(stretch)
        else:
            first_us, last_us = min(first_us, stretch.first_us), max(last_us, stretch.last_us)
    return tuple(sorted(strays))


def is_stray(time_us: Ints, strays: tuple[Stretch, ...]) -> Bools:
    edges = np.array([(stretch.first_us, stretch.last_us + 1) for stretch in strays]).ravel()
    inside: Bools = edges.searchsorted(time_us, "right") % 2 == 1
    return inside


def strays_note(strays: tuple[Stretch, ...]) -> str:
    shown = [f"{stretch.rows:,} from {iso_time(stretch.first_us)[:10]}" for stretch in strays[:5]]
    more = " and others" * (len(strays) > 5)
    return f"Rows dated far from the rest were set aside: {', '.join(shown)}{more}. --keep-strays keeps them."


def _joined(pieces: Iterable[Stretch]) -> list[Stretch]:
    whole: list[Stretch] = []
    for piece in sorted(pieces):
        if whole and piece.first_us - whole[-1].last_us <= _GAP_US:
            whole[-1] = Stretch(whole[-1].first_us, max(whole[-1].last_us, piece.last_us), whole[-1].rows + piece.rows)
        else:
            whole.append(piece)
    return whole
