"""`dense mute` and `dense notify`."""

from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from dense.cli.connection import ClusterOptions, JsonOption, OnlyAppArgument, only_app, print_json
from dense.cli.console import print_table, say
from dense.cli.option_groups import with_option_groups
from dense.core.errors import InputError

if TYPE_CHECKING:
    from dense.client.client import Client

app = typer.Typer()


@app.command(rich_help_panel="Applications")
@with_option_groups
def mute(
    event: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="An event at the place. With none, the mutes are listed.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Such as 8h or 30d. For good, unless given.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="The mute's name. The event's id, unless given.")
    ] = None,
    remove: Annotated[str | None, typer.Option(metavar="NAME", help="Remove this mute.")] = None,
    app_name: Annotated[
        str | None, typer.Option("--app", metavar="APP", help="Needed only if there are several applications.")
    ] = None,
    as_json: JsonOption = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Tell no sink of the events at an event's place. They are still recorded. Also lists and removes mutes."""
    from dense.client.client import app_path
    from dense.client.events import find_event

    if event and remove is not None:
        raise InputError("Give an event to mute, or --remove NAME, not both.")
    if not event and (duration or name):
        raise InputError(
            "Name the event whose place to mute, as in: dense mute ID --for 30d. `dense events` lists them."
        )

    async def run(client: "Client") -> None:
        found = (await find_event(client, event, app_name))[0] if event else app_name or await only_app(client)
        path = f"{app_path(found)}/mutes"
        tz = (await client.call("GET", app_path(found)))["tz"]
        if event:
            answer = await client.call("POST", path, {"event": event, "for": duration, "name": name})
            lines = [f"Muted {answer['place']} as {answer['name']!r}, {_term(answer, tz)}."]
        elif remove is not None:
            answer, lines = await client.call("DELETE", f"{path}/{quote(remove, safe='')}"), [f"Removed {remove!r}."]
        else:
            answer, lines = await client.call("GET", path), []
        if as_json:
            print_json(answer)
        elif lines or not answer:
            say(*lines or [f"{found} has no mutes. Make one with: dense mute ID"])
        else:
            rows = ([each["name"], each["place"], each["event"], _term(each, tz)] for each in answer)
            print_table(["Mute", "Place", "Event", "Lasts"], rows)

    cluster.run(run)


@app.command(rich_help_panel="Applications")
@with_option_groups
def notify(
    name: OnlyAppArgument = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Send a test message through each of an application's notify sinks, from the node that sends the real ones."""
    from dense.client.client import app_path

    async def test(client: "Client") -> Any:
        return await client.call("POST", f"{app_path(name or await only_app(client))}/test", {})

    tried = cluster.run(test)
    say(*(f"{each['sink']}: {each['error'] or 'the test message was sent'}" for each in tried))
    if any(each["error"] for each in tried):
        raise typer.Exit(1)


def _term(mute: dict[str, Any], tz: str) -> str:
    from dense.core.calendar import local_time

    return f"until {local_time(mute['until'], tz)} in {tz}" if mute["until"] else "for good"
