"""The options of every command that talks to a cluster."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from dense.core import defaults
from dense.core.errors import InputError

if TYPE_CHECKING:
    from dense.client.client import Client

T = TypeVar("T")

_PANEL = "Cluster"

AppArgument = Annotated[str, typer.Argument(metavar="APP", help="The application's name.")]
OnlyAppArgument = Annotated[str | None, typer.Argument(metavar="[APP]", help="Not needed if there is only one.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SinceOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Only this long back from the latest period, such as 6h.")
]
KeyOption = Annotated[
    Path | None,
    typer.Option(
        "--key",
        envvar="DENSE_KEY",
        metavar="FILE",
        help="The cluster's key file. Unless given, the one that a node makes on this machine.",
        rich_help_panel=_PANEL,
    ),
]


@dataclass(frozen=True)
class ClusterOptions:
    """Where the cluster is, and what proves a right to use it."""

    node: Annotated[
        str | None,
        typer.Option(
            envvar="DENSE_NODE",
            metavar="URL",
            help=f"Any node, or several with commas, tried in turn. {defaults.URL} unless given.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    key: KeyOption = None
    token: Annotated[
        str | None,
        typer.Option(
            "--token",
            envvar="DENSE_TOKEN",
            metavar="TOKEN",
            help="Used instead of the key file.",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def run(self, work: Callable[["Client"], Awaitable[T]]) -> T:
        """Connect to the cluster, and return what `work` makes of the connection."""
        import asyncio

        from dense.client.credentials import connect

        async def connected() -> T:
            async with connect(self.node, self.key, self.token) as client:
                return await work(client)

        return asyncio.run(connected())

    def ask(self, method: str, path: str, body: object = None) -> Any:
        """Connect to the cluster, make one call, and return its answer."""
        return self.run(lambda client: client.call(method, path, body))


async def only_app(client: "Client") -> str:
    """Name the only application, or the only one that is running."""
    apps = await client.call("GET", "/v1/apps")
    names: list[str] = [one["name"] for one in apps if one["running"]] or [one["name"] for one in apps]
    if not names:
        raise InputError("There are no applications. Start one with: dense submit app.yaml")
    if len(names) > 1:
        raise InputError(f"Name one of the applications: {', '.join(names)}.")
    return names[0]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))
