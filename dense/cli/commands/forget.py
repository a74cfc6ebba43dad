"""`dense forget`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from dense.cli.connection import ClusterOptions, JsonOption, print_json
from dense.cli.console import say
from dense.cli.erasing import COPIES, follow, outcome
from dense.cli.option_groups import with_option_groups

if TYPE_CHECKING:
    from dense.client.client import Client

app = typer.Typer()


@app.command(rich_help_panel="Operations")
@with_option_groups
def forget(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream that the device reports to.")],
    device: Annotated[str, typer.Argument(metavar="ID", help="Its own id, or its hash as an export has it.")],
    as_json: JsonOption = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Erase one device from every node: its fixes, its id, and its place among members and samples."""
    from dense.client.erasing import forget_path
    from dense.core.times import iso_time
    from dense.core.units import SECOND_US

    async def erase(client: "Client") -> dict[str, Any]:
        asked = await client.call("POST", forget_path(stream), {"id": device})
        return await follow(client, stream, asked["erasure"]) | {"until_us": asked["until_us"]}

    status = cluster.run(erase)
    if as_json:
        print_json(status)
        return
    if status["seen"] is False:
        say(f"Warning: {device!r} is not present on {stream}, and is in no history. Check the id, and its case.")
    if status["seen"] is not False or not status["done"]:
        say(*outcome(repr(device), status), COPIES)
    if status["seen"] is None and not status["working"]:
        say(f"Warning: nothing of {device!r} was found, but not every node could tell. Check the id.")
    until = iso_time(-(-status["until_us"] // SECOND_US) * SECOND_US)
    say(f"Its fixes up to {until} are refused. A later one counts again, unless its token is revoked.")
