"""`dense detect` on the T-Drive week and the cab traces beside a DuckDB script, as whole processes.

python -m benchmarks.detect [TDRIVE_FOLDER [DATA_FOLDER]]      or set DENSE_TDRIVE and DENSE_DATA
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import report

DETECT = [sys.executable, "-m", "dense", "detect", "--columns", "id,time,lon,lat", "--tz", "Asia/Shanghai"]
TIMING = ["--period", "20m", "--ttl", "20m"]
PAPER = [*TIMING, "--eps", "1km", "--min-points", "30"]
CABS = ["--period", "2m", "--ttl", "2m", "--eps", "300m", "--min-points", "8"]
SCRIPT = [sys.executable, Path(__file__).parent / "peers/duckdb_script.py"]
ROUNDS = 3
MODES = {"everything on": [], "--as-live": ["--as-live"], "--no-routine --budget 0": ["--no-routine", "--budget", "0"]}


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def cost_of(command: Sequence[str | Path]) -> Cost:
    """A process's wall time and peak resident memory."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {command}")
    return Cost(time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def tdrive_folder() -> Path | None:
    given = sys.argv[1] if len(sys.argv) > 1 else os.environ.get("DENSE_TDRIVE")
    if not given:
        print("Skipped: give the folder of T-Drive's files as an argument, or in DENSE_TDRIVE.")
    return Path(given) if given else None


def compare(name: str, script: Sequence[str | Path], detect: Sequence[str | Path], wanted: int) -> None:
    """Time the script and each mode in turn. With everything on, DENSE should be `wanted` times as fast."""
    with tempfile.TemporaryDirectory() as out:
        commands = {"script": script} | {mode: [*detect, "--out", out, *options] for mode, options in MODES.items()}
        rounds = [{mode: cost_of(command) for mode, command in commands.items()} for _ in range(ROUNDS)]
    peer, *best = (min(costs[mode] for costs in rounds) for mode in commands)
    report(f"{name}, DuckDB and dbscan, clusters only", str(peer))
    for (mode, options), cost in zip(MODES.items(), best, strict=True):
        ratio = peer.seconds / cost.seconds
        report(f"  {mode}", f"{cost}, {ratio:.2f}×", f"{wanted}× the script", None if options else ratio >= wanted)


def main() -> None:
    if folder := tdrive_folder():
        compare("T-Drive", [*SCRIPT, folder / "*.txt"], [*DETECT, folder, *PAPER], wanted=2)
    if data := sys.argv[2] if len(sys.argv) > 2 else os.environ.get("DENSE_DATA"):
        cabs = Path(data, "sf-cabs.parquet")
        compare("The cabs", [*SCRIPT, cabs], [sys.executable, "-m", "dense", "detect", cabs, *CABS], wanted=1)
    else:
        print("Skipped the cabs: give the folder of sf-cabs.parquet as a second argument, or in DENSE_DATA.")


if __name__ == "__main__":
    main()
