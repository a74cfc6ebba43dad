"""A local replay of ten T-Drive weeks against one, in files by device and by time. Needs 9 GB in TMPDIR.

python -m benchmarks.archive [TDRIVE_FOLDER]      or set DENSE_TDRIVE
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from benchmarks.detect import DETECT, PAPER, cost_of, tdrive_folder
from benchmarks.measure import report

WEEKS = 10
FIRST_DAY = date(2008, 2, 2)


def shifted(text: bytes, weeks: int) -> list[bytes]:
    """T-Drive rows, and copies of them one week later each time. Every row's date follows its first comma."""
    data = np.frombuffer(text, np.uint8).copy()
    dates = np.flatnonzero(data == ord(","))[::3, None] + np.arange(6, 11)
    day = data[dates[:, -1]] - ord("0") - FIRST_DAY.day
    copies = []
    for week in range(weeks):
        spelt = "".join(f"{FIRST_DAY + timedelta(7 * week + offset):%m-%d}" for offset in range(7))
        data[dates] = np.frombuffer(spelt.encode(), np.uint8).reshape(7, 5)[day]
        copies.append(data.tobytes())
    return copies


def by_device(source: Path, folder: Path, weeks: int) -> None:
    for path in source.glob("*.txt"):
        (folder / path.name).write_bytes(b"".join(shifted(path.read_bytes(), weeks)))


def by_time(source: Path, folder: Path, weeks: int) -> None:
    import polars as pl

    names = ["id", "time", "lon", "lat"]
    text = b"".join(path.read_bytes() for path in source.glob("*.txt"))
    rows = pl.read_csv(text, has_header=False, schema=dict.fromkeys(names, pl.String)).sort("time")
    for index, hours in enumerate(rows.iter_slices(1_000_000)):
        for week, copy in enumerate(shifted(hours.write_csv(include_header=False).encode(), weeks)):
            (folder / f"{week:02}-{index:02}.csv").write_bytes(copy)


def main() -> None:
    if (source := tdrive_folder()) is None:
        return
    for layout in (by_device, by_time):
        costs = []
        for weeks in (1, WEEKS):
            with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as out:
                with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts from its parent's
                    apart.submit(layout, source, Path(folder), weeks).result()
                costs.append(min(cost_of([*DETECT, folder, "--out", out, *PAPER]) for _ in range(1 + (weeks == 1))))
        one, ten = costs
        ratio, name = ten.seconds / one.seconds, layout.__name__.replace("_", " ")
        measured = f"{ten}, {ratio:.1f}× one week's {one}"
        report(f"Ten weeks in files {name}", measured, "11× at most, under 2 GB", ratio <= 11 and ten.megabytes < 2000)


if __name__ == "__main__":
    main()
