"""All that a model remembers of its stream."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.online import learning
from dense.online.labels import name_groups, remember
from dense.online.linking import Pairs, list_facing_pairs, list_near_pairs
from dense.online.rows import ROW, Records, file_all, nearest_micro_clusters, own_cells
from dense.online.settings import ModelSettings

CELL_AXES = 4  # RTDBStream's cells span at most this many axes, or wide streams would never put two points in one
_STORED = ("weight", "spread", "key", "kind", "youth", "label", "former")


@dataclass
class StreamProgress:
    """How far a summary has come in its stream."""

    seen: int = 0  # points learnt
    now: float = 0.0
    landmark: float = 0.0  # the time as of which weights are stored
    due: int = 16  # `seen` at which labels are next remembered, unless a half-life passes first
    unused_label: int = 0


class Summary:
    """A model's rows and their index. The stream alone decides when they change, so batches leave no trace."""

    _rows: Records  # the first `_count` are in use
    _centres: Floats
    _heads: Ints  # by kind, the first row of each bucket
    _count: int

    def __init__(self, settings: ModelSettings, buffer: int, link: Callable[["Summary"], Ints], width: int) -> None:
        self.settings, self.buffer, self.link, self.width = settings, buffer, link, width
        self.eps = float(settings.eps)
        self.progress = StreamProgress()
        self.axes: Ints = np.arange(width if buffer == learning.GRID else min(width, CELL_AXES))
        self._reallocate(np.zeros(0, ROW), np.zeros((0, width)))

    @property
    def rows(self) -> Records:
        return self._rows[: self._count]

    @property
    def centres(self) -> Floats:
        return self._centres[: self._count]

    @property
    def weights(self) -> Floats:
        """Each row's weight, faded to now."""
        weights: Floats = self.rows["weight"] * self._fading(self.progress.now)
        return weights

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes + self._centres.nbytes + self._heads.nbytes

    def learn(self, points: Floats, times: Floats) -> None:
        """Learn points whose times never fall, nor lie before `progress.now`."""
        progress, decay, at = self.progress, float(self.settings.decay), 0
        if not progress.seen:
            progress.landmark = progress.now = float(times[0])
        while at < len(points):
            if decay * (times[at] - progress.landmark) >= 1 or progress.seen == progress.due:
                self._maintain(float(times[at]))
            if self._count == len(self._rows):
                self._reallocate(self.rows, self.centres)
            end = at + progress.due - progress.seen
            learnt, self._count = learning.learn(
                *(points[at:end], times[at:end], self._rows, self._centres, self._heads, self.axes, self._count),
                *(self.buffer, self.eps, self.settings.promotion, decay, progress.landmark),
            )
            at += learnt
            progress.seen += learnt
            progress.now = float(times[at - 1])

    def labels(self) -> Ints:
        """Each row's cluster as of now."""
        return name_groups(self.link(self), self.rows, self.progress.unused_label)[0]

    def find(self, points: Floats) -> Ints:
        """The row that gives each point its label, or NONE."""
        found = np.empty(len(points), np.int64)
        if self.buffer == learning.GRID:
            own_cells(points, self._rows, self._heads, self.axes, self.eps, found)
        else:
            nearest_micro_clusters(points, self._rows, self._centres, self._heads, self.axes, self.eps, found)
        return found

    def pairs(self) -> Pairs:
        """The neighbouring micro-clusters or, on a grid, cells that are not sparse."""
        file_all(self.rows, self._heads)  # so that the pairs' order depends on the rows alone
        room = 8 * self._count
        while True:
            pairs = Pairs(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
            if self.buffer == learning.GRID:
                least = self.settings.promotion / self._fading(self.progress.now)
                found = list_facing_pairs(self.rows, self._heads, self.width, least, *pairs)
            else:
                found = list_near_pairs(self.rows, self._centres, self._heads, self.eps, *pairs)
            if found <= room:
                return Pairs(pairs.first[:found], pairs.second[:found], pairs.closeness[:found])
            room = found

    def stored(self) -> dict[str, Any]:
        columns = {name: self.rows[name].copy() for name in _STORED}
        return {"progress": dict(vars(self.progress)), "axes": self.axes, "centres": self.centres.copy(), **columns}

    def restore(self, stored: dict[str, Any]) -> None:
        """The reverse of `stored`. Kernels check no bounds, so whatever serves as an index is checked here."""
        rows, axes = np.zeros(len(stored["centres"]), ROW), stored["axes"].astype(np.int64)
        for name in _STORED:
            rows[name] = stored[name]
        self.progress = StreamProgress(**stored["progress"])
        if not (
            axes.shape == self.axes.shape
            and np.isin(axes, np.arange(self.width)).all()
            and np.isin(rows["kind"], (0, 1)).all()
            and (rows["weight"] > 0).all()
            and np.isfinite(stored["centres"]).all()
            and self.progress.seen <= self.progress.due
        ):
            raise ValueError("The rows are not those of a summary")
        self.axes = axes
        self._reallocate(rows, stored["centres"])

    def _fading(self, time: float) -> float:
        return float(2.0 ** (self.settings.decay * (self.progress.landmark - time)))

    def _maintain(self, time: float) -> None:
        """Remember the labels and, if a half-life has passed, move the landmark to `time` and drop what has faded."""
        progress = self.progress
        labels, progress.unused_label = name_groups(self.link(self), self.rows, progress.unused_label)
        remember(self.rows, labels)
        if float(self.settings.decay) * (time - progress.landmark) >= 1:
            factor = self._fading(time)
            self._count = learning.fade(self.rows, self._centres, factor, self.buffer, self.settings.promotion)
            progress.landmark = time
        progress.due = progress.seen + min(16 + progress.seen // 2, 4096 + 16 * self._count)
        if self.width > 2 and self.buffer != learning.GRID and self._count:
            self.axes = np.argsort(-self.centres.var(axis=0), kind="stable")[:CELL_AXES].copy()
            learning.rekey(self.rows, self._centres, self.axes, self.buffer, self.eps)
        if len(self._rows) > 8 * self._count + 256:
            self._reallocate(self.rows, self.centres)
        else:
            file_all(self.rows, self._heads)

    def _reallocate(self, rows: Records, centres: Floats) -> None:
        """Put these rows in new arrays with room to grow."""
        self._count = len(rows)
        room = max(64, 1 << (self._count * 5 // 4).bit_length())
        self._rows, self._centres = np.zeros(room, ROW), np.zeros((room, self.width))
        self._rows[: self._count], self._centres[: self._count] = rows, centres
        self._heads = np.empty((2, 2 * room), np.int64)
        file_all(self.rows, self._heads)
