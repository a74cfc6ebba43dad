"""A clustering that follows devices as they arrive, move and leave."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dense.arrays import Floats, Ints
from dense.clustering.buckets import WORK
from dense.clustering.components import piece_labels
from dense.clustering.inputs import MOST_POINTS, positions, whole_number
from dense.clustering.partition import Partition, partition
from dense.clustering.repair import Live, make_live, read_labels, repair
from dense.clustering.roster import Roster, read_ids
from dense.clustering.space import NOISE, Int32s, space_of
from dense.clustering.table import VACANT
from dense.errors import InputError
from dense.units import Radius

# Work is roughly in nanoseconds, but counted rather than timed, so that runs repeat exactly.
_REBUILD_WORK = 50_000
_REBUILD_WORK_PER_DEVICE = 36
_USUAL_WORK_PER_CHANGE = 1000.0


class _Rebuilt(NamedTuple):
    """A clustering from scratch. It is prepared for repairs only once a small change calls for one."""

    found: Partition
    slots: Ints  # of its rows
    positions: Floats
    labels: Ints  # by slot


class DynamicClustering:
    """Always gives the labels that `dense.cluster` would give for the devices present.

    Changes take effect when labels are next read. A few are repaired where they happened, at a cost that does not
    grow with the crowd; after many, the crowd is clustered from scratch, which is then cheaper. Not thread-safe.

    >>> live = DynamicClustering(eps="80m", min_points=2)
    >>> live.upsert(["a", "b", "c"], lat=[60, 60, 61], lon=[10, 10.001, 10])
    >>> live.labels(["a", "c"]).tolist()
    [0, -1]
    """

    def __init__(self, *, eps: str | Radius, min_points: int) -> None:
        self._space = space_of(Radius.parse(eps))
        self._min_points = whole_number(min_points, "min_points")
        self._roster = Roster()
        self._positions = np.empty((2, 0))  # lat and lon by slot; NaN where there is no device
        self._vacated = 0  # at least the number of slots that were enrolled and now hold no device
        self._state: _Rebuilt | Live | None = None
        self._by_piece: Int32s = np.empty(0, np.int32)  # the labels of a Live state's pieces
        self._changed: list[Ints] = []  # slots, since the state was last right
        self._changes = 0
        self._work_per_change = _USUAL_WORK_PER_CHANGE

    def __len__(self) -> int:
        return int(np.count_nonzero(~np.isnan(self._positions[0])))

    def upsert(self, ids: Any, *, lat: ArrayLike, lon: ArrayLike) -> None:
        """Add or move devices. Ids are whole numbers or text, and an id that is repeated takes its last position."""
        names, (north, east) = read_ids(ids), positions(lat, lon)
        if len(names) != len(north):
            raise InputError(f"There are {len(names):,} ids for {len(north):,} positions. Give one id per position.")
        slots = self._roster.enrol(names)
        room, size = self._positions.shape[1], self._roster.size
        if size > room:
            self._positions = np.pad(self._positions, ((0, 0), (0, size + size // 4 - room)), constant_values=np.nan)
            self._state = None
        self._positions[0][slots], self._positions[1][slots] = north, east
        self._note(slots)

    def remove(self, ids: Any) -> None:
        """Remove devices. One that is not present is passed over, so a removal may be repeated."""
        slots = self._roster.find(read_ids(ids))
        slots = slots[slots != VACANT]
        self._positions[:, slots] = np.nan
        self._note(slots)
        self._vacated += len(slots)
        if self._vacated > self._roster.size // 2 + 64:
            kept = np.flatnonzero(~np.isnan(self._positions[0]))
            self._roster.keep(kept)
            self._positions, self._vacated, self._state = self._positions.take(kept, axis=1), 0, None

    def labels(self, ids: Any) -> Ints:
        """Each device's cluster, or -1 for noise. A cluster's number may differ after a change."""
        names = read_ids(ids)
        slots = self._roster.find(names)
        if len(slots) and (slots.min() == VACANT or (self._vacated and np.isnan(self._positions[0][slots]).any())):
            row = int(((slots == VACANT) | np.isnan(np.append(self._positions[0], np.nan)[slots])).argmax())
            raise InputError(f"The device {str(names[row])!r} is not present. Add it with upsert, or leave it out.")
        state = self._settle()
        if isinstance(state, _Rebuilt):
            return state.labels.take(slots)
        labels = np.empty(len(slots), np.int64)
        read_labels(state.standing.anchors, state.components.pieces, self._by_piece, slots, labels)
        return labels

    @property
    def _budget(self) -> int:
        """The work of clustering from scratch."""
        return _REBUILD_WORK + _REBUILD_WORK_PER_DEVICE * self._roster.size

    def _note(self, slots: Ints) -> None:
        """Remember changes for as long as repairing them looks cheaper than starting again."""
        self._changes += len(slots)
        if self._state is not None and self._changes * self._work_per_change > self._budget:
            self._state = None
            self._work_per_change += (_USUAL_WORK_PER_CHANGE - self._work_per_change) / 32  # in time, try again
        if self._state is None:
            self._changed.clear()
        elif len(slots):
            self._changed.append(slots)

    def _settle(self) -> _Rebuilt | Live:
        state, self._state = self._state, None  # an interrupted repair must not be trusted
        if state is not None and self._changed:
            state = self._repair(state)
        self._state, self._changed, self._changes = state or self._rebuild(), [], 0
        return self._state

    def _repair(self, state: _Rebuilt | Live) -> Live | None:
        if isinstance(state, _Rebuilt):
            first, second = state.positions
            state = make_live(self._space, first, second, state.slots, state.found, self._min_points)
        changed = np.concatenate(self._changed)
        changed = changed[np.argsort(state.buckets.places[changed])]  # neighbours together, for the cache
        repaired = repair(state, self._space, self._positions[0], self._positions[1], changed, self._budget)
        self._work_per_change = state.buckets.tally[WORK] / len(changed) * (1 if repaired else 2)
        if not repaired:
            return None
        self._by_piece = piece_labels(state.buckets, state.components)
        return state

    def _rebuild(self) -> _Rebuilt:
        held, size = self._positions.copy(), self._roster.size
        slots = np.flatnonzero(~np.isnan(held[0])) if self._vacated else np.arange(size)
        if len(slots) > MOST_POINTS:
            raise InputError(f"{len(slots):,} devices are present. One clustering holds at most {MOST_POINTS:,}.")
        if len(slots) == size:
            found = partition(self._space, held[0, :size], held[1, :size], self._min_points)
            return _Rebuilt(found, slots, held, found.labels)
        found, labels = partition(self._space, held[0][slots], held[1][slots], self._min_points), np.full(size, NOISE)
        labels[slots] = found.labels
        return _Rebuilt(found, slots, held, labels)
