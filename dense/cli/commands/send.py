"""`dense send`."""

import math
import time
from dataclasses import replace
from typing import Annotated

import typer

from dense.cli.connection import AppArgument, ClusterOptions
from dense.cli.console import progress_bar, say
from dense.cli.option_groups import with_option_groups
from dense.cli.trace_options import LocalTraceOptions, Paths, open_trace
from dense.core.errors import InputError
from dense.core.units import SECOND_US

app = typer.Typer()


@app.command(rich_help_panel="Applications")
@with_option_groups
def send(
    name: AppArgument,
    paths: Paths,
    speed: Annotated[
        float | None,
        typer.Option(metavar="TIMES", help="Play it this much faster than it happened. Else, as fast as accepted."),
    ] = None,
    *,
    reading: LocalTraceOptions,
    cluster: ClusterOptions,
) -> None:
    """Send recorded fixes to an application. With `clock: replay`, return once the last period is published."""
    from dense.client.sending import AppInput, send_trace

    if speed is not None and not 0 < speed < math.inf:
        raise InputError(f"--speed {speed:g} is not a pace. Give a number above zero: 60 plays an hour in a minute.")
    target = cluster.run(lambda client: AppInput.of(client, name))
    options = replace(reading.read_options(), points_unless_ids=target.points, selections=tuple(target.selections))
    with open_trace(paths, options) as trace:
        if not target.replay and speed is not None:
            say(f"{name} follows the wall clock, so each fix is dated when it is sent.")
        elif not target.replay and trace.span_us[1] < time.time() * SECOND_US - target.ttl_us:
            raise InputError(
                f"{name} follows the wall clock, and all these fixes are older than its ttl, so none would count. "
                "Give --speed to play them as if live, or submit the graph with 'clock: replay'."
            )
        started = time.monotonic()
        with progress_bar() as progress:
            tally = cluster.run(
                lambda client: send_trace(
                    client, target, trace, speed=speed, tz=reading.tz, progress=progress, warn=say
                )
            )
        done = f"and published {tally.accepted - tally.late:,}" if target.replay else f"{tally.accepted:,}"
        who = f"Of the applications on {target.stream}, the one that took most" if target.selections[1:] else name
        say(f"{who} stored {done} {'points' if trace.stats.points else 'fixes'} in {time.monotonic() - started:.1f} s.")
        for reason, rows in tally.dropped.items():
            by_node = rows - trace.stats.reasons().get(reason, 0)
            if by_node and reason != "filtered" and not (target.replay and reason == "expired"):
                say(f"The node dropped {by_node:,} more: {reason}.")
        if tally.overdue and target.replay:
            say(
                f"{tally.overdue:,} more belong to periods that were already published, and those never change.",
                f"Unless they are repeats, run afresh: dense stop {name}, submit again, and send all files together.",
            )
        elif tally.late:
            say(f"{tally.late:,} came after their periods were sealed, so they count from the next one.")
