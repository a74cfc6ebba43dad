"""What `dense stream` does: read, choose what was left out, learn and label window by window, and report."""

import math
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import astuple, dataclass, replace
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
import polars as pl

from dense.cli.console import announcing_compilation, say
from dense.core.arrays import Floats
from dense.core.atomic import replacing
from dense.core.errors import InputError
from dense.online.algorithms import DenStream, DStream, RTDBStream
from dense.online.evaluation import Points, Scores, windows
from dense.online.model import StreamModel
from dense.online.settings import SAMPLE, choose_decay, choose_eps
from dense.traces.formats.numeric_table import NumericTable

_LISTED = 10


ALGORITHMS: dict[str, type[StreamModel]] = {"rtdbstream": RTDBStream, "denstream": DenStream, "dstream": DStream}


@dataclass(frozen=True)
class StreamOptions:
    """The arguments of `dense stream`."""

    file: str
    algorithm: str | None
    settings: dict[str, float]  # only those given
    time: str | None
    label: str | None
    ignore: list[str]
    log: bool
    horizon: float | None
    out: Path | None
    model: Path | None

    @property
    def piped(self) -> bool:
        return str(self.out) == "-"

    def check(self) -> None:
        ALGORITHMS["rtdbstream"](**self.settings)
        if self.horizon is not None and not 1e-15 <= self.horizon < math.inf:
            raise InputError(f"--horizon must be a positive number, not {self.horizon}.")
        if self.time is not None and "stream_speed" in self.settings:
            raise InputError("Time comes from --time or from --stream-speed. Give only one.")
        if self.file == "-" and sys.stdin.isatty():
            raise InputError("Give a file, or pipe a table in: dense stream points.csv")
        paths = [Path(path).resolve() for path in (self.file, self.out, self.model) if path and str(path) != "-"]
        if len(set(paths)) < len(paths):
            raise InputError("The input, --out and --model must be different files.")


def run(options: StreamOptions) -> None:
    options.check()
    with announcing_compilation(), ExitStack() as stack:
        source = sys.stdin.buffer if options.file == "-" else stack.enter_context(Path(options.file).open("rb"))
        where = "The input" if options.file == "-" else options.file
        reader = cast(BufferedReader, source)
        table = NumericTable(reader, where, label=options.label, time=options.time, ignore=options.ignore)
        names = [("log " if options.log else "") + table.names[at].casefold() for at in table.used]
        names = [name if names.count(name) == 1 else f"{name} {at}" for at, name in enumerate(names)]
        blocks: Iterator[Points] = filter(len, table.points())
        model, blocks = _prepare(options, map(_log_scaled, blocks) if options.log else blocks, where)
        saved = stack.enter_context(replacing(options.model)) if options.model else None
        out = (
            sys.stdout.buffer if options.piped else stack.enter_context(replacing(options.out)) if options.out else None
        )
        clustered, scores = _learn_and_label(options, model, names, blocks, out)
        if saved:
            saved.write(model.to_bytes())
    with redirect_stdout(sys.stderr if options.piped else sys.stdout):
        say(*_report(table, model, clustered, scores))


def _log_scaled(block: Points) -> Points:
    return replace(block, values=np.copysign(np.log1p(np.abs(block.values)), block.values))


def _prepare(options: StreamOptions, blocks: Iterator[Points], where: str) -> tuple[StreamModel, Iterator[Points]]:
    """Resume or make the model, choosing missing settings from the first points. Also returns all the blocks."""
    if options.model and options.model.exists():
        return _resumed(options, options.model), blocks
    settings, first = dict(options.settings), []
    undecided = "eps" not in settings or (options.time is not None and "decay" not in settings)
    for block in blocks:
        first.append(block)
        if not undecided or sum(map(len, first)) >= SAMPLE:
            break
    if not first:
        raise InputError(f"{where} has no complete row. Leave out the columns with gaps, with --ignore.")
    sample = Points.concat(first).take(slice(SAMPLE))
    if options.time is not None and "decay" not in settings:
        settings["decay"] = choose_decay(sample.time)
    model = ALGORITHMS[options.algorithm or "rtdbstream"](**settings)
    if "eps" not in settings:
        speed = model.stream_speed if options.time is None else len(sample) / max(np.ptp(sample.time), 1e-100)
        eps = choose_eps(sample.values, mu=model.mu, points_per_half_life=speed / model.decay)
        model.set_params(eps=float(f"{1.5 * eps:.2g}") if options.algorithm == "dstream" else eps)
    return model, chain(first, blocks)


def _resumed(options: StreamOptions, path: Path) -> StreamModel:
    try:
        model = StreamModel.from_bytes(path.read_bytes())
    except InputError as error:
        raise InputError(f"{path} cannot be resumed. {error}") from None
    other_kind = options.algorithm is not None and type(model) is not ALGORITHMS[options.algorithm]
    if other_kind or not options.settings.items() <= model.get_params().items():
        raise InputError(f"{path} holds {model}. Leave the settings out to resume it, or name a new file.")
    return model


def _learn_and_label(
    options: StreamOptions, model: StreamModel, names: list[str], blocks: Iterator[Points], out: BinaryIO | None
) -> tuple[int, Scores | None]:
    """Learn and label each window. Returns how many points were clustered, and the scores over all windows."""
    if options.time is None:
        blocks = _timed_by_count(blocks, model.stream_speed)
    if out:
        out.write(b"row,cluster\n")
    clustered, totals = 0, np.zeros(4)
    for window in windows(_until_stopped(blocks), options.horizon or 1 / model.decay):
        points = _NamedColumns(window.values, names)
        labels = model.partial_fit(points, t=None if options.time is None else window.time).predict(points)
        clustered += int(np.count_nonzero(labels >= 0))
        if options.label is not None:
            totals += np.array([*astuple(Scores.of(window.classes, labels)), 1]) * len(window)
        if out:
            out.write(pl.DataFrame([window.row, labels]).write_csv(include_header=False).encode())
            out.flush()
    return clustered, Scores(*totals[:3] / totals[3]) if totals[3] else None


@dataclass(frozen=True)
class _NamedColumns:
    """An array with column names, which a model takes for a frame, so a resumed one matches them by name."""

    values: Floats
    columns: list[str]

    def __array__(self, dtype: object = None, copy: object = None) -> Floats:
        return self.values


def _timed_by_count(blocks: Iterator[Points], speed: float) -> Iterator[Points]:
    seen = 0
    for block in blocks:
        yield replace(block, time=np.arange(seen, seen + len(block)) / speed)
        seen += len(block)


def _until_stopped(blocks: Iterator[Points]) -> Iterator[Points]:
    """Pass the blocks on until Ctrl-C or SIGTERM, which ends the stream but never interrupts learning."""
    waiting = stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        stopped = True
        if waiting:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        while not stopped:
            waiting = True
            block = next(blocks, None)
            waiting = False
            if block is None:
                return
            yield block
    except KeyboardInterrupt:
        pass
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if stopped:
            print("Stopped before the end of the input.", file=sys.stderr)


def _report(table: NumericTable, model: StreamModel, clustered: int, scores: Scores | None) -> list[str]:
    def listed(columns: list[int]) -> str:
        return ", ".join(table.names[at] or f"number {at}" for at in columns)

    lines = [f"Read {table.rows:,} rows. Clustered by {len(table.used)} column(s): {listed(table.used)}."]
    if table.passed_over:
        lines.append(f"Left out, as text or row numbers: {listed(table.passed_over)}.")
    if table.skipped:
        lines.append(f"Skipped {table.skipped:,} row(s) with a missing value (empty or NaN).")
    lines.append(f"{model} put {clustered:,} rows in clusters.")
    if not clustered:
        lines.append("All is noise. Try a greater --eps, or a lower --mu or --decay.")
    if scores:
        lines.append(f"Mean over windows: {scores}.")
    micro = model.micro_clusters_
    weights = pl.DataFrame({"label": micro.label, "weight": micro.weight}).filter(pl.col("label") >= 0)
    heaviest = weights.group_by("label").sum().sort("weight", "label", descending=True).head(_LISTED)
    lines.append(f"At the end, {len(micro):,} micro-clusters form {model.n_clusters_:,} cluster(s).")
    lines += [f"  cluster {label}: weight {weight:,.0f}" for label, weight in heaviest.iter_rows()]
    return lines + ["  …"] * (model.n_clusters_ > _LISTED)
