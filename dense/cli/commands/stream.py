"""`dense stream`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

app = typer.Typer()

_COLUMN = "A column is a header name or a number from 0, and -1 is the last."

Algorithm = Literal["rtdbstream", "denstream", "dstream"]


@app.command(rich_help_panel="Files", epilog=_COLUMN)
def stream(
    file: Annotated[str, typer.Argument(help="Delimited text or ARFF, gzipped or not. - is standard input.")] = "-",
    algorithm: Annotated[Algorithm | None, typer.Option(case_sensitive=False, show_default="rtdbstream")] = None,
    eps: Annotated[
        float | None,
        typer.Option(help="A micro-cluster's reach, or a cell's side.", show_default="from the first rows"),
    ] = None,
    mu: Annotated[float | None, typer.Option(help="The weight that makes a place dense.", show_default="5")] = None,
    beta: Annotated[
        float | None, typer.Option(help="The share of mu that starts a micro-cluster.", show_default="0.25")
    ] = None,
    decay: Annotated[
        float | None, typer.Option(help="Half-lives per time unit.", show_default="0.5, or from the first times")
    ] = None,
    stream_speed: Annotated[float | None, typer.Option(help="Rows per time unit.", show_default="1000")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Times to fade by: numbers, or dates (the unit is a second).")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="Known classes to score against.")] = None,
    ignore: Annotated[str | None, typer.Option(metavar="COLUMN,...", help="Columns to leave out.")] = None,
    log: Annotated[bool, typer.Option("--log", help="Cluster log(1 + value), for counts of unlike sizes.")] = False,
    horizon: Annotated[
        float | None, typer.Option(help="Time units to learn before labelling them.", show_default="a half-life")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write row,cluster as CSV. - is standard output.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Resume this model if it exists, and save it at the end.")
    ] = None,
) -> None:
    """Cluster the rows of a numeric table as an endless stream, in bounded memory."""
    from dense.cli.streaming import StreamOptions, run

    given = {"eps": eps, "mu": mu, "beta": beta, "decay": decay, "stream_speed": stream_speed}
    settings = {name: value for name, value in given.items() if value is not None}
    ignored = ignore.split(",") if ignore else []
    run(StreamOptions(file, algorithm, settings, time, label, ignored, log, horizon, out, model))
