"""The streams of the RTDBStream paper, and its way of scoring a model on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.core.errors import InputError
from dense.online.evaluation import Points, Scores
from dense.traces.formats.numeric_table import NumericTable

_KDD_SYMBOLIC = ("1", "2", "3", "6", "11", "20", "21")


@dataclass(frozen=True, eq=False)
class Stream:
    """Labelled points in their order of arrival."""

    name: str
    points: Floats
    classes: Ints
    speed: int  # points per time unit
    changes: Sequence[int] = ()  # the points at which one set of shapes has ended


def read_chameleon(folder: Path) -> list[Points]:
    """Read every labelled ARFF file of the folder."""
    sets = [_read(path) for path in sorted(folder.glob("*.arff"))]
    if not sets or any(each.values.shape[1] != 2 or len(each) < 4000 for each in sets):
        raise InputError(f"{folder} must hold the Chameleon sets: ARFF files of x, y and class, 4,000 rows or more.")
    return sets


def read_kdd(path: Path) -> Stream:
    """Read KDD Cup 99's 34 continuous columns as log(1 + value), a scaling that needs no look ahead."""
    rows = _read(path, _KDD_SYMBOLIC)
    if rows.values.shape[1] != 34 or len(rows) < 10_000 or rows.values.min() < 0:
        raise InputError(f"{path} is not KDD Cup 99. Give kddcup.data_10_percent.gz.")
    return Stream("KDD Cup 99", np.log1p(rows.values), rows.classes, 1000)


def _read(path: Path, ignore: Sequence[str] = ()) -> Points:
    with path.open("rb") as file:
        return Points.concat(list(NumericTable(file, str(path), label="-1", time=None, ignore=ignore).points()))


def drawn_shapes(count: int = 10_000) -> list[Points]:
    """Generate three sets of thick curves with 5% noise, of the Chameleon sets' size."""
    Curve = Callable[[Floats], tuple[Floats, Floats]]

    def arc(x: float, y: float, radius: float, start: float = 0, turns: float = 1) -> Curve:
        return lambda along: (
            x + radius * np.cos(2 * np.pi * (start + turns * along)),
            y + radius * np.sin(2 * np.pi * (start + turns * along)),
        )

    def wave(y: float, height: float) -> Curve:
        return lambda along: (50 + 600 * along, y + height * np.sin(4 * np.pi * along))

    random, sets = np.random.default_rng(0), []
    for curves in (
        [arc(180, 230, 150), arc(180, 230, 70), arc(530, 230, 110)],
        [wave(70, 35), wave(180, 35), wave(290, 35), wave(410, 0)],
        [arc(260, 230, 180, 0, 0.5), arc(440, 260, 180, 0.5, 0.5), arc(630, 380, 35), arc(90, 80, 35)],
    ):
        lengths = np.array([np.hypot(*np.diff(curve(np.linspace(0, 1, 100)))).sum() for curve in curves])
        classes = random.choice(len(curves) + 1, count, p=[*0.95 * lengths / lengths.sum(), 0.05])
        values = random.uniform(0, (700, 460), (count, 2))
        for number, curve in enumerate(curves):
            size = np.count_nonzero(classes == number)
            values[classes == number] = np.column_stack(curve(random.random(size))) + random.uniform(-20, 20, (size, 2))
        sets.append(Points(np.arange(count), values, np.zeros(count), classes))
    return sets


def evolving(name: str, sets: Sequence[Points], seed: int, segments: int = 10) -> Stream:
    """Chain shuffled sets into one stream. No set follows itself, and each comes about equally often."""
    random = np.random.default_rng(seed)
    order: list[int] = []
    while len(order) < segments:
        order += [pick for pick in random.permutation(len(sets)).tolist() if [pick] != order[-1:] or len(sets) == 1]
    parts = [sets[pick].take(random.permutation(len(sets[pick]))) for pick in order[:segments]]
    classes = np.concatenate([part.classes * len(sets) + pick for part, pick in zip(parts, order, strict=False)])
    ends = np.cumsum([len(part) for part in parts]).tolist()
    return Stream(name, np.vstack([part.values for part in parts]), classes, 2000, ends)


def score_at(stops: Sequence[int], stream: Stream, horizons: Sequence[int], model: Any) -> dict[int, list[Scores]]:
    """Learn up to each stop, then label and score the points of the last `horizon` time units."""
    scores: dict[int, list[Scores]] = {horizon: [] for horizon in horizons}
    for start, stop in zip([0, *stops], stops, strict=False):
        model.partial_fit(stream.points[start:stop])
        window = slice(max(0, stop - max(horizons) * stream.speed), stop)
        classes, labels = stream.classes[window], model.predict(stream.points[window])
        for horizon in horizons:
            scores[horizon].append(Scores.of(classes[-horizon * stream.speed :], labels[-horizon * stream.speed :]))
    return scores
