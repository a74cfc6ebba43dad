"""`dense export`."""

from pathlib import Path
from typing import Annotated

import typer

from dense.cli.connection import AppArgument, KeyOption, NodeOption, SinceOption, TokenOption, with_client
from dense.cli.console import say

app = typer.Typer()


@app.command(rich_help_panel="Applications")
def export(
    name: AppArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the files.")] = Path("dense-results"),
    since: SinceOption = None,
    node: NodeOption = None,
    key: KeyOption = None,
    token: TokenOption = None,
) -> None:
    """Write an application's results as the files of `dense detect`, and its estimates."""
    from dense.client.export import export as write_files

    done = with_client(node, key, token, lambda client: write_files(client, name, out, since=since))
    estimates = f" Estimates: {done.estimates:,}." if done.estimates else ""
    say(f"Periods: {done.periods:,}. Events: {done.events:,}.{estimates}", f"Report: {out / 'report.html'}")
    say(*done.notes, *(f"Not whole: {gap}" for gap in done.gaps))
