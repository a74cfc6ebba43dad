"""`dense token`."""

from pathlib import Path
from typing import Annotated

import typer

from dense.cli.connection import ClusterOptions
from dense.cli.option_groups import with_option_groups
from dense.core.errors import InputError

app = typer.Typer()

_HOLDERS = "viewer, operator, gateway STREAM, device STREAM ID, or join STREAM"
_FIELDS = {
    "viewer": ["role"],
    "operator": ["role"],
    "gateway": ["role", "stream"],
    "device": ["role", "stream", "id"],
    "join": ["role", "stream"],
}
_JOIN = "For join STREAM"


@app.command(rich_help_panel="Nodes")
@with_option_groups
def token(
    holder: Annotated[list[str], typer.Argument(metavar="HOLDER...", help=f"{_HOLDERS}.")],
    revoke: Annotated[
        bool, typer.Option("--revoke", help="End every token made so far for this holder, or the token or link given.")
    ] = False,
    ids: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For device STREAM: one id on each line, or a CSV with the column id."),
    ] = None,
    expires: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long it works. 7d unless given.", rich_help_panel=_JOIN)
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many may join. 5000 unless given.", rich_help_panel=_JOIN),
    ] = None,
    per_minute: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many in a minute. 3000 unless given.", rich_help_panel=_JOIN),
    ] = None,
    poster: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The page to print. STREAM-poster.html unless given.", rich_help_panel=_JOIN),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="What the link names, if not the node's --public-url.", rich_help_panel=_JOIN
        ),
    ] = None,
    list_links: Annotated[
        bool, typer.Option("--list", help="Show the links, and how many have joined.", rich_help_panel=_JOIN)
    ] = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Make or revoke tokens and join links. Only they go to standard output; how to use them goes to standard error."""
    from dense.cli.enrolment import id_list, join_link, tokens

    wanted = _wanted(holder, revoke=revoke, listed=ids is not None)
    limits = {"expires": expires, "limit": limit, "per_minute": per_minute}
    limits = {name: value for name, value in limits.items() if value is not None}
    joining = wanted.get("role") == "join" and not revoke
    if (list_links and not joining) or ((limits or poster or url) and (list_links or not joining)):
        raise InputError("Those options are for making a link, with: dense token join STREAM. Give --list alone.")
    names = None if ids is None else id_list.read_ids(ids)
    if revoke:
        holders = [wanted] if names is None else [wanted | {"id": name} for name in names]
        cluster.run(lambda client: tokens.revoke(client, holders))
    elif names is not None:
        cluster.run(lambda client: tokens.make_for_devices(client, wanted["stream"], names))
    elif list_links:
        cluster.run(lambda client: join_link.show_all(client, wanted["stream"]))
    elif joining:
        cluster.run(lambda client: join_link.make(client, wanted["stream"], limits, poster, url))
    else:
        cluster.run(lambda client: tokens.make(client, wanted))


def _wanted(holder: list[str], *, revoke: bool, listed: bool) -> dict[str, str]:
    """Name the words of a holder, as the API does."""
    fields = _FIELDS.get(holder[0], ["token"] if revoke else [])
    if listed:
        if holder[0] != "device" or len(holder) != 2:
            raise InputError("A list of ids goes with a stream alone: dense token device STREAM --ids FILE")
        fields = fields[:2]
    if len(fields) != len(holder):
        raise InputError(f"Say whom it is for: {_HOLDERS}.")
    return dict(zip(fields, holder, strict=True))
