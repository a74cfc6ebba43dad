"""`dense tune`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dense.cli.console import announcing_compilation, print_table, say
from dense.cli.option_groups import with_option_groups
from dense.cli.trace_options import Paths, TraceOptions, open_trace
from dense.core.units import Radius, format_duration, parse_duration_us

if TYPE_CHECKING:
    from dense.tuning.sweep import SweepPoint

app = typer.Typer()

_HELD = "Settings to hold (the others are chosen)"


@app.command(rich_help_panel="Files")
@with_option_groups
def tune(
    paths: Paths,
    eps: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="The neighbour radius, such as 300m.", rich_help_panel=_HELD)
    ] = None,
    min_points: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**9, help="Devices within it that make a core.", rich_help_panel=_HELD),
    ] = None,
    period: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How often to look, such as 10m.", rich_help_panel=_HELD)
    ] = None,
    ttl: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long a fix counts, such as 20m.", rich_help_panel=_HELD)
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="The folder for tune.png.")] = Path(),
    *,
    reading: TraceOptions,
) -> None:
    """Recommend settings for a trace, and plot how its clusters change with each."""
    radius = None if eps is None else Radius.parse(eps)
    period_us, ttl_us = (None if text is None else parse_duration_us(text) for text in (period, ttl))

    from dense.tuning.choose import choose
    from dense.tuning.sweep import draw, sweep

    with open_trace(paths, reading.read_options()) as trace:
        fixes, total = trace.sample(), trace.stats.accepted
    with announcing_compilation():
        choice = choose(fixes, eps=radius, min_points=min_points, period_us=period_us, ttl_us=ttl_us, total=total)
        sweeps = sweep(fixes, choice)
    for option, tried in sweeps.items():
        say("")
        print_table([f"--{option}", "Present", "Clusters", "% clustered", "% in the largest", ""], map(_row, tried))
    options = (
        f"--eps {choice.eps} --min-points {choice.min_points} "
        f"--period {format_duration(choice.period_us)} --ttl {format_duration(choice.ttl_us)}"
    )
    recommended = shlex.join([*reading.words(), *options.split()])
    say("", *choice.reasons.values(), "", f"Recommended for dense detect: {recommended}")
    out.mkdir(parents=True, exist_ok=True)
    (out / "tune.png").write_bytes(draw(sweeps, f"One setting varied at a time, from {options}"))
    say(f"The plot is in {out / 'tune.png'}")


def _row(point: "SweepPoint") -> list[str]:
    percents = (f"{share * 100:.1f}" for share in (point.clustered, point.largest))
    return [point.text, f"{point.present:,.0f}", f"{point.clusters:,.1f}", *percents, "recommended" * point.chosen]
