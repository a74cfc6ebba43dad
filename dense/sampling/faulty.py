"""Telling a faulty sensor's reading from an honest extreme.

Honest readings are often skewed, so lying far from the middle proves nothing. A reading is faulty only if an empty gap
parts it from the others, and that gap dwarfs their whole range.
"""

import numpy as np

from dense.core.arrays import Bools, Floats

_GAP, _WIDE_GAP = 20, 100  # times the range of the other readings
_VARIED = 6  # different readings, from which their range can be trusted
_ZEROS_RANGE = 10.0  # stands for the range of readings that are all zero
_GAP_DB = 30  # a thousand times the energy
_ABSURD_DB = 1000


def find_faulty(values: Floats, statistic: str) -> Bools:
    """Mark the faulty readings: at most a tenth of the answers, or two, and never half. NaN is no answer."""
    sound = np.sort(values[np.isfinite(values)])
    if statistic == "energy_mean" and (possible := np.abs(sound) < _ABSURD_DB).any():
        sound = sound[possible]
    spare = min(max(len(sound) // 10, 2), (len(sound) - 1) // 2)
    while spare > 0 and len(kept := _trimmed(sound, spare, statistic)) < len(sound):
        sound, spare = kept, spare - (len(sound) - len(kept))
    faulty: Bools = np.isfinite(values) & ((values < sound[0]) | (values > sound[-1]))
    return faulty


def _trimmed(rising: Floats, spare: int, statistic: str) -> Floats:
    """Drop up to `spare` readings beyond the widest gap at either end, if that gap is too wide."""
    halves = rising / 2  # so that no difference overflows
    gaps = np.diff(halves)
    lowest, highest = int(gaps[:spare].argmax()) + 1, int(gaps[::-1][:spare].argmax()) + 1
    for below, above in ((0, highest), (lowest, 0), (lowest, highest)):
        if below + above > spare:
            continue
        kept = slice(below, len(rising) - above)
        rest, several = halves[kept], max(below, above) > 1
        gap = min(gaps[below - 1] if below else np.inf, gaps[-above] if above else np.inf)
        if statistic == "energy_mean" and not below and gap > _GAP_DB / 2 * (2 if several else 1):
            return rising[kept]
        extent = max(rest[-1] - rest[0], abs(rest[len(rest) // 2]) / 10) or _ZEROS_RANGE / 2
        doubtful = several or statistic == "share" or np.count_nonzero(np.diff(rest)) + 1 < _VARIED
        if gap / (_WIDE_GAP if doubtful else _GAP) > extent:
            return rising[kept]
    return rising
