"""`dense event`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from dense.cli.connection import ClusterOptions, JsonOption, print_json
from dense.cli.console import print_table, say
from dense.cli.figures import estimate, number
from dense.cli.option_groups import with_option_groups
from dense.core.calendar import local_time

if TYPE_CHECKING:
    from dense.client.client import Client

app = typer.Typer()

_ROWS = 24
_MEMBER_ROWS = 2000
_RELATIVES = {"within": "It lies inside", "split_from": "It split from", "merged_into": "It merged into"}


@app.command(rich_help_panel="Applications")
@with_option_groups
def event(
    event_id: Annotated[str, typer.Argument(metavar="ID", help="The event's id, as `dense events` lists it.")],
    name: Annotated[
        str | None, typer.Option("--app", metavar="APP", help="Needed only if several applications have the id.")
    ] = None,
    members: Annotated[
        bool, typer.Option("--members", help="List the devices that were in it. That needs `ids: keep`.")
    ] = False,
    as_json: JsonOption = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Show one event in full: where and when it was, its size over time, and its estimates."""
    from dense.client.client import app_path
    from dense.client.events import find_event, members_of, with_all_estimates

    async def show(client: "Client") -> None:
        found, detail = await find_event(client, event_id, name)
        listed = await members_of(client, found, event_id) if members else None
        if as_json:
            more = {"members": listed["members"], "member_gaps": listed["gaps"]} if listed else {}
            print_json(await with_all_estimates(client, found, detail) | {"app": found} | more)
            return
        tz = (await client.call("GET", app_path(found)))["tz"]
        _print_event(found, detail, tz)
        if listed:
            _print_members(listed, tz, detail["open"])

    cluster.run(show)


def _print_event(name: str, detail: dict[str, Any], tz: str) -> None:
    from dense.core.gazetteer import CREDIT

    one = detail["properties"]
    start, peak, end = (local_time(one[moment], tz) for moment in ("start", "peak", "end"))
    speed = "" if one["mean_speed"] is None else f" Its mean speed was {number(one['mean_speed'] * 3.6)} km/h."
    say(
        f"{one['id']} of {name}: {one['kind']}, {one['pattern']}, score {one['score']:.1f}.{speed}",
        one["description"],
        f"Where: {one['place']}, at {one['lat']:.5f}, {one['lon']:.5f}, over {one['area_m2']:,.0f} m².",
        f"When: from {start} to {end}, in {tz}. It peaked at {peak}, and {'is open' if detail['open'] else 'is over'}.",
        *(f"{words} {one[field]}." for field, words in _RELATIVES.items() if one[field]),
        *([f"It is muted as {one['muted']}."] if one["muted"] else []),
        "",
    )
    _print_course(detail["periods"], tz)
    latest = {row["component"]: row for row in sorted(detail["estimates"], key=lambda row: row["period_end"])}
    for component, row in latest.items():
        say(f"The last estimate of {component}, at {local_time(row['period_end'], tz)}: {estimate(row)}.")
    if one["place"] != one["place_group"]:
        say(CREDIT)


def _print_course(periods: dict[str, list[Any]], tz: str) -> None:
    """Print each period, or for a long event the period of greatest size in each stretch of it."""
    rows = list(zip(*(periods[column] for column in ("end_us", "size", "expected", "kind")), strict=True))
    step = -(-len(rows) // _ROWS)
    shown = [max(rows[first : first + step], key=lambda row: row[1]) for first in range(0, len(rows), step)]
    print_table(
        ["Period", "Devices", "Usual", "Kind"],
        (
            [local_time(end_us, tz), f"{size:,}", "-" if usual is None else number(usual), kind]
            for end_us, size, usual, kind in shown
        ),
    )
    if step > 1:
        say(f"Each row is the largest of {step:,} periods. --json prints all {len(rows):,}.")


def _print_members(listed: dict[str, Any], tz: str, is_open: bool) -> None:
    members = listed["members"]
    still = sum(member["last"] == listed["last"] for member in members)
    say("", f"Members: {len(members):,} in all, and {still:,} {'now' if is_open else 'in its last period'}.")
    rows = (
        [member["id"], local_time(member["first"], tz), local_time(member["last"], tz), f"{member['periods']:,}"]
        for member in members[:_MEMBER_ROWS]
    )
    print_table(["Device", "First period", "Last period", "Periods"], rows)
    if len(members) > _MEMBER_ROWS:
        say(f"These are the first {_MEMBER_ROWS:,}. --json prints them all.")
    say(*(f"Not whole: {gap}" for gap in listed["gaps"]))
