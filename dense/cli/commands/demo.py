"""`dense demo`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dense.cli.connection import ClusterOptions
from dense.cli.console import print_table, progress_bar, say
from dense.cli.findings import print_findings
from dense.cli.option_groups import with_option_groups
from dense.cli.posix import require_posix
from dense.core.atomic import replacing
from dense.core.errors import InputError

if TYPE_CHECKING:
    from dense.replay.detection import Detection
    from dense.simulate.city import City

app = typer.Typer()

EPS, MIN_POINTS, PERIOD, TTL = "100m", 30, "10m", "20m"
_OUT = Path("dense-demo")


@app.command(rich_help_panel="Files")
@with_option_groups
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the trace and results.")] = _OUT,
    live: Annotated[
        bool, typer.Option("--live", help="Watch it live, on three local nodes or on the cluster that --node names.")
    ] = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Find a concert, a parade and a jam in a simulated city, and compare with the truth."""
    if live:
        require_posix("demo --live")
        from dense.cli.live_demo import run_live

        run_live(cluster)
        return
    from dense.simulate.city import City

    replay(City(), out)


def replay(city: "City", out: Path) -> None:
    from dense.results.folder import check_folder
    from dense.simulate.place_names import PLACES_FILE, places_file

    check_folder(out)
    say(f"A SIMULATED city: {city.devices:,} invented devices over {city.days} days. No real person or place is in it.")
    trace, places = out / "city.parquet", out / PLACES_FILE
    _check_own(trace, "trace")
    _check_own(places, "places")
    with progress_bar() as progress:
        progress("Simulating", 0)
        _write_trace(city, trace)
        with replacing(places) as file:
            file.write(places_file(city))
        from dense.replay.detect import detect

        found = detect(
            trace, eps=EPS, min_points=MIN_POINTS, period=PERIOD, ttl=TTL, tz=city.tz, places=places, progress=progress
        )
        progress("Writing", 0)
        report = replace(found, title="A simulated city").write(out)
    print_findings(found)
    _print_truth(city, found)
    say("", f"Trace: {trace.absolute()}", f"Places: {places.absolute()}", f"Report: {report.absolute()}")


def _check_own(path: Path, what: str) -> None:
    from dense.simulate.place_names import SIGNATURE

    if path.exists() and SIGNATURE.encode() not in path.read_bytes():
        raise InputError(f"{path} exists and is not the demo's {what}. Move it, or choose another --out.")


def _write_trace(city: "City", path: Path) -> None:
    import polars as pl

    from dense.simulate.place_names import SIGNATURE

    fixes = city.fixes()
    columns = {"id": fixes.device, "time": fixes.time_us, "lat": fixes.lat.round(6), "lon": fixes.lon.round(6)}
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pl.DataFrame(columns).with_columns(pl.col("time").cast(pl.Datetime("us", "UTC")))
    with replacing(path) as file:
        frame.write_parquet(file, metadata={"source": SIGNATURE})


def _print_truth(city: "City", found: "Detection") -> None:
    from dense.simulate.comparison import match_gathering, sound_estimates

    sightings = found.results.sightings()
    matches = {name: match_gathering(gathering, sightings) for name, gathering in city.truth.items()}
    rows = []
    for gathering, match in zip(city.truth.values(), matches.values(), strict=True):
        truth = f"{'daily' if gathering.daily else 'one-off'}, {len(gathering.members)} devices"
        seen = ["missed", "", ""]
        if match:
            seen = [match.event, f"{match.kind.name.lower()}, {match.size} devices", f"{match.error_m:.0f} m"]
        rows.append([gathering.name, truth, *seen])
    say("Against the simulation's truth, halfway through each gathering:", "")
    print_table(["Gathering", "Truth", "Event", "Found", "Centre off by"], rows)
    if matches["concert"] and (estimates := sound_estimates(city, matches["concert"], found.samples)):
        sampled, everyone = estimates
        say(
            "",
            f"Sound at the concert: {sampled.value:.1f} dB from {sampled.asked} representatives "
            f"(95%: {sampled.low:.1f} to {sampled.high:.1f}).",
            f"Asking all {everyone.asked} gives {everyone.value:.1f} dB.",
        )
