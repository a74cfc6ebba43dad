"""`dense detect`."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from dense.cli.console import progress_bar, say
from dense.cli.findings import print_findings
from dense.cli.option_groups import with_option_groups
from dense.cli.trace_options import LocalTraceOptions, Paths
from dense.core.errors import InputError

app = typer.Typer()

_CLUSTERS = "Clusters (chosen from the data if left out)"
_EVENTS, _SAMPLES, _OUTPUT = "Events", "Representatives", "Output"


def _option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


def _flag(panel: str, name: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


@contextmanager
def _starting_quickly() -> Iterator[None]:
    """Put off garbage collection. Scanning the libraries, as they load and at exit, is a third of a short run."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin while the files are parsed
    usual = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*usual)


@app.command(rich_help_panel="Files")
@with_option_groups
def detect(
    paths: Paths,
    reading: LocalTraceOptions,
    eps: Annotated[str | None, _option(_CLUSTERS, "LENGTH", "How near neighbours are, such as 300m.")] = None,
    min_points: Annotated[int | None, _option(_CLUSTERS, "N", "Devices within eps that make a core.")] = None,
    period: Annotated[str | None, _option(_CLUSTERS, "DURATION", "How often to look, such as 10m.")] = None,
    ttl: Annotated[str | None, _option(_CLUSTERS, "DURATION", "How long a fix counts, such as 30m.")] = None,
    no_routine: Annotated[bool, _flag(_EVENTS, "--no-routine", "Learn no routine: every event is unknown.")] = False,
    as_live: Annotated[bool, _flag(_EVENTS, "--as-live", "Judge from the past alone, as a node does.")] = False,
    sensitivity: Annotated[float, _option(_EVENTS, "X", "Above 1, more events count as unusual.")] = 1.0,
    ignore: Annotated[Path | None, _option(_EVENTS, "FILE", "GeoJSON zones in which nothing is an event.")] = None,
    places: Annotated[Path | None, _option(_EVENTS, "FILE", "GeoJSON polygons or points that name events.")] = None,
    load_routine: Annotated[Path | None, _option(_EVENTS, "FILE", "Start from a saved routine.")] = None,
    save_routine: Annotated[Path | None, _option(_EVENTS, "FILE", "Save the routine for a later run.")] = None,
    budget: Annotated[str, _option(_SAMPLES, "K", "Per period: a count, a share of members, or 0.")] = "10%",
    method: Annotated[str, _option(_SAMPLES, "NAME", "balanced, kde or uniform.")] = "balanced",
    sample_all: Annotated[bool, _flag(_SAMPLES, "--sample-all", "Spend the budget on routine events too.")] = False,
    members: Annotated[bool, _flag(_OUTPUT, "--members", "Also write every member of every cluster.")] = False,
    out: Annotated[Path, _option(_OUTPUT, "DIR", "The folder for the results.")] = Path("dense-results"),
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
) -> None:
    """Find the gatherings in recorded GPS traces, and write them as tables, GeoJSON and a map."""
    if save_routine and no_routine:
        raise InputError("With --no-routine there is no routine to save. Leave out one of the two options.")
    with ExitStack() as stack:
        stack.enter_context(_starting_quickly())
        from dense.results.folder import check_folder

        check_folder(out)
        progress = stack.enter_context(progress_bar())
        from dense.replay.detect import detect

        client = None
        if scheduler:
            from dense.replay.on_dask import connect

            client = stack.enter_context(connect(scheduler))
        found = detect(
            paths,
            eps=eps,
            min_points=min_points,
            period=period,
            ttl=ttl,
            **vars(reading),
            routine=not no_routine,
            load_routine=load_routine,
            as_live=as_live,
            sensitivity=sensitivity,
            ignore=ignore,
            places=places,
            budget=budget,
            method=method,
            sample_all=sample_all,
            members=members,
            client=client,
            progress=progress,
        )
        progress("Writing", 0)
        report = found.write(out)
    print_findings(found)
    if save_routine:
        found.save_routine(save_routine)
        say(f"Routine: {save_routine}")
    say(f"Report: {report.absolute()}")
