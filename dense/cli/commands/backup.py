"""`dense backup`, `dense restore` and `dense recover`."""

from datetime import UTC, datetime
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer

from dense.cli.connection import ClusterOptions, KeyOption
from dense.cli.console import say
from dense.cli.option_groups import with_option_groups
from dense.core import defaults

if TYPE_CHECKING:
    from dense.node.backup.archive import Contents

app = typer.Typer()


@app.command(rich_help_panel="Operations")
@with_option_groups
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to save it. An older backup there is replaced.")],
    cluster: ClusterOptions,
) -> None:
    """Save a running cluster: applications, history, routine, presence, waiting fixes and revocations."""
    from dense.node.backup.archive import save

    contents = cluster.run(lambda client: save(client.stream("/v1/backup"), file))
    say(
        f"Saved {_describe(contents)} in {file} ({file.stat().st_size / 1e6:,.1f} MB).",
        "It holds devices' positions, and any ids that are kept. It does not hold the key file, which restoring needs.",
    )


@app.command(rich_help_panel="Operations")
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `dense backup` saved.")],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An empty folder. ~/.local/share/dense/node unless given.")
    ] = None,
    key: KeyOption = None,
) -> None:
    """Make the data folder for a new cluster's first node from a backup."""
    from dense.node.backup import restoring
    from dense_overlay import keys

    folder, key_file = data or defaults.data_folder("node"), key or defaults.key_file()
    contents = restoring.restore(file, folder, keys.load(key_file))
    say(
        f"Restored {_describe(contents)}. Start this node, and let others --join it with empty data folders:",
        f"  dense node --data {quote(str(folder))} --key {quote(str(key_file))}",
    )


@app.command(rich_help_panel="Operations")
def recover(
    data: Annotated[Path, typer.Option(metavar="DIR", help="The data folder of a node that is stopped.")],
) -> None:
    """Found a cluster again from one node's folder, when a majority of the voters is gone for good."""
    from dense.node.backup import recovering

    say(
        *recovering.recover(data),
        "Recovered. Start this node with its key file, and let others --join it with empty data folders:",
        f"  dense node --data {quote(str(data))}",
    )


def _describe(contents: "Contents") -> str:
    names = ", ".join(contents.apps) or "a cluster with no applications"
    return f"{names} as of {datetime.fromtimestamp(contents.taken_at, UTC):%Y-%m-%d %H:%M:%S} UTC"
