"""`dense check` and `dense run`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from dense.cli.console import print_table, progress_bar, say
from dense.cli.findings import print_findings
from dense.cli.option_groups import with_option_groups
from dense.cli.trace_options import Paths, TraceOptions

app = typer.Typer()

_MESSAGES = 10

GraphArgument = Annotated[Path, typer.Argument(metavar="GRAPH", help="The application's graph, in YAML.")]


@app.command(rich_help_panel="Files")
def check(graph: GraphArgument) -> None:
    """Check an application's graph against the components on this machine. It needs no node."""
    from dense.graph.local import check_graph

    checked = check_graph(graph)
    rows = ([part.name, part.use, ", ".join(part.inputs), part.output or ""] for part in checked.graph.parts)
    print_table(["Component", "Uses", "Takes", "Gives"], rows)
    say(*checked.notes, f"{graph} is a sound graph. Try it on a trace with: dense run {graph} PATH")


@app.command(rich_help_panel="Files")
@with_option_groups
def run(
    graph: GraphArgument,
    paths: Paths,
    reading: TraceOptions,
    members: Annotated[bool, typer.Option("--members", help="Also write every member of every cluster.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")] = Path("dense-results"),
) -> None:
    """Run an application's graph on recorded GPS traces. It calls no sink, but writes what each would be sent."""
    from dense.replay.run import run
    from dense.results.folder import check_folder

    check_folder(out)
    with progress_bar() as progress:
        found = run(
            graph,
            paths,
            **vars(reading),
            members=members,
            progress=progress,
        )
        progress("Writing", 0)
        report = found.write(out)
    print_findings(found)
    if rows := [
        [name, f"{count:,}", f"{asked:,} of {size:,}", *map(_figure, errors), "-" if held is None else f"{held:.0%}"]
        for name, count, asked, size, *errors, held in found.accuracy().rows()
    ]:
        say("Estimates, against the true values over all members:")
        print_table(["Aggregate", "Estimates", "Asked", "Mean error", "Worst", "Within bounds"], rows)
        say("")
    if found.results.notices is not None:
        _print_messages([each for each in found.notices if each["type"] == "dense.message"])
        told = ", ".join(
            f"{count:,} for {sink}" for sink, count in Counter(each["sink"] for each in found.notices).items()
        )
        say(f"Notices ({told or 'none'}): {report.absolute().with_name('notices.jsonl')}")
    say(f"Report: {report.absolute()}")


def _print_messages(messages: list[dict[str, Any]]) -> None:
    for message in messages[:_MESSAGES]:
        say(f"{message['sink']} would send: {message['data']['text']}")
    if messages:
        say(*[f"It would send {len(messages) - _MESSAGES:,} more messages."] * (len(messages) > _MESSAGES), "")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"
