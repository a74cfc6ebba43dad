"""What a region tells the coordinator of its devices: one summary per piece of a cluster or surge.

A piece is the devices of one region that share a cluster and a surge. Every column merges exactly, so the result does
not depend on where the borders run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Columns, Floats, Ints, distinct
from dense.core.codec import storable
from dense.core.compiled import inlined_part, lean_kernel
from dense.core.fixes import Fixes
from dense.core.sorted_keys import first_from
from dense.core.sphere import exact_vectors, fixed_point
from dense.core.units import SECOND_US
from dense.events.outline import FINE, Spans
from dense.events.tracking.extremes import EXTREMES, find_extremes
from dense.events.tracking.histograms import VALUE_BITS, VALUE_MASK, Histograms

NO_SURGE = -1
IGNORED = -2  # in place of a surge: the device is in an ignored zone
ONE_DEVICE = 1 << 20  # expected devices are summed in fixed point

_CREEPING, BRISK, _FASTEST = 0.03, 4.0, 350.0  # m/s. A speed over the last comes of a wrong fix
_AGE_SHIFT = 17  # keeps 7 significant bits of a float32: whole seconds up to 128, and within 0.8% beyond


@storable("events.Pieces")
@dataclass(frozen=True, eq=False)
class Pieces(Columns):
    """The size, centre, score and extreme points of each piece."""

    label: Ints
    surge: Ints
    size: Ints
    vectors: Annotated[Ints, 3]  # the sum of unit vectors
    expected: Ints  # in units of ONE_DEVICE
    tolerated: Ints
    score: Floats  # of the highest cell
    extremes: Annotated[Floats, EXTREMES, 2]
    speeds: Annotated[Ints, 4]  # the sum of known speeds in mm/s, and how many are known, creeping or more, and brisk


@storable("events.Account")
@dataclass(frozen=True, eq=False)
class RegionSummary:
    """All that a region, or the whole map, has to say of a period's gatherings."""

    online: int
    pieces: Pieces
    ages: Histograms  # by piece
    votes: Histograms  # by piece: the tags of the events that its devices come from
    spans: Spans  # by piece

    @classmethod
    def join(cls, summaries: Sequence["RegionSummary"]) -> "RegionSummary":
        """Several regions' summaries as one, in which the pieces keep their order."""
        if len(summaries) == 1:
            return summaries[0]
        starts = np.cumsum([0] + [len(summary.pieces) for summary in summaries[:-1]])

        def shifted(tables: list[Histograms]) -> Histograms:
            pairs = zip(tables, starts << VALUE_BITS, strict=True)
            return Histograms.concat([Histograms(table.key + at, table.count) for table, at in pairs])

        return cls(
            sum(summary.online for summary in summaries),
            Pieces.concat([summary.pieces for summary in summaries]),
            shifted([summary.ages for summary in summaries]),
            shifted([summary.votes for summary in summaries]),
            Spans.concat([replace(s.spans, group=s.spans.group + at) for s, at in zip(summaries, starts, strict=True)]),
        )


@dataclass(frozen=True, eq=False)
class Members(Columns):
    """A region's devices that are in a cluster or a surge."""

    row: Ints  # among those present
    label: Ints
    surge: Ints
    tag: Ints  # of the event that the device comes from, or -1
    expected: Ints  # its share of the devices expected around it, in units of ONE_DEVICE
    tolerated: Ints
    score: Floats  # of its cell


def summarise(present: Fixes, members: Members, end_us: int) -> tuple[RegionSummary, Ints]:
    """Summarise a region's members by piece. Also returns each member's piece."""
    pairs = members.label << 32 | (members.surge - IGNORED)
    lat, lon = present.lat[members.row], present.lon[members.row]
    keys, vectors = distinct(pairs), exact_vectors(lat, lon)
    pieces = Pieces.zeros(len(keys))
    piece, ages, votes = np.empty((3, len(pairs)), np.int64)
    greatest_label = keys[-1] >> 32 if len(keys) else -1
    _number(pairs, keys, np.zeros(greatest_label + 2, np.int64), piece)
    _add_up(members.arrays, piece, vectors, present.speed, pieces.arrays)
    _list_values(members.arrays, piece, present.time_us, end_us, ages, votes)
    find_extremes(lat, lon, vectors, piece, pieces.extremes)
    spans = FINE.spans(lat=lat, lon=lon, groups=piece)
    return RegionSummary(len(present), pieces, Histograms.of(ages), Histograms.of(votes), spans), piece


@lean_kernel
def _number(pairs: Ints, keys: Ints, by_label: Ints, rows: Ints) -> None:
    """Find each pair's row among the keys. Most are where the last pair of their label was, which spares a search.

    `by_label` remembers those rows, with that of the devices in no cluster at -1.
    """
    for at in range(len(pairs)):
        label = pairs[at] >> 32
        if keys[by_label[label]] != pairs[at]:
            by_label[label] = first_from(keys, pairs[at])
        rows[at] = by_label[label]


@lean_kernel
def _add_up(members: Members, piece: Ints, vectors: Floats, speeds: NDArray[np.float32], pieces: Pieces) -> None:
    """Add each member to its piece. Every sum is of whole numbers, so their order does not matter."""
    for member, to in enumerate(piece):
        pieces.label[to], pieces.surge[to] = members.label[member], members.surge[member]
        pieces.size[to] += 1
        pieces.expected[to] += members.expected[member]
        pieces.tolerated[to] += members.tolerated[member]
        pieces.score[to] = max(pieces.score[to], members.score[member])
        for axis in range(3):
            pieces.vectors[to, axis] += fixed_point(vectors[axis, member])
        speed = speeds[members.row[member]]
        if 0 <= speed <= _FASTEST:
            pieces.speeds[to, 0] += int(np.rint(speed * np.float32(1000)))
            pieces.speeds[to, 1] += 1
            pieces.speeds[to, 2] += speed >= np.float32(_CREEPING)
            pieces.speeds[to, 3] += speed >= BRISK


@lean_kernel
def _list_values(members: Members, piece: Ints, time_us: Ints, end_us: int, ages: Ints, votes: Ints) -> None:
    """Write each member's keys for the histograms of the fixes' ages, and of the votes."""
    for member, to in enumerate(piece):
        age_s = np.float32(max(end_us - time_us[members.row[member]], 0) / SECOND_US)
        ages[member] = to << VALUE_BITS | (age_s.view(np.int32) + (1 << _AGE_SHIFT - 1)) >> _AGE_SHIFT
        votes[member] = to << VALUE_BITS | members.tag[member]


@lean_kernel
def find_median_ages(ages: Histograms, sizes: Ints, medians_s: Floats) -> None:
    """Find each group's median."""
    row = 0
    for group, size in enumerate(sizes):
        counted = 0
        while counted < size:
            for middle in ((size - 1) // 2, size // 2):
                if counted <= middle < counted + ages.count[row]:
                    medians_s[group] += _age_s(ages.key[row]) / 2
            counted, row = counted + ages.count[row], row + 1


@inlined_part
def _age_s(key: int) -> float:
    return float(np.int32((key & VALUE_MASK) << _AGE_SHIFT).view(np.float32))
