"""`dense events` and `dense export`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dense.cli.connection import AppArgument, ClusterOptions, OnlyAppArgument, SinceOption, only_app, print_json
from dense.cli.console import say
from dense.cli.figures import estimate
from dense.cli.option_groups import with_option_groups
from dense.cli.top_events import CONSIDERED, print_top_events
from dense.core.calendar import local_time
from dense.core.errors import DenseError, InputError

if TYPE_CHECKING:
    from dense.client.client import Client

app = typer.Typer()

_SHOWN = 20


def _filter(name: str, metavar: str, about: str) -> Any:
    return typer.Option(name, metavar=metavar, help=about, rich_help_panel="Which events")


@app.command(rich_help_panel="Applications")
@with_option_groups
def events(
    name: OnlyAppArgument = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print events and estimates as they come.")] = False,
    kind: Annotated[
        str | None, _filter("--kind", "KINDS", "unusual, routine or unknown, or several with commas.")
    ] = None,
    pattern: Annotated[
        str | None, _filter("--pattern", "PATTERNS", "crowd, arrivals, jam or moving, likewise.")
    ] = None,
    first: Annotated[
        str | None, _filter("--from", "TIME", "Such as 2026-03-14 or 'yesterday 22:00', in the application's zone.")
    ] = None,
    last: Annotated[str | None, _filter("--to", "TIME", "A date alone includes its whole day.")] = None,
    since: SinceOption = None,
    bbox: Annotated[str | None, _filter("--bbox", "W,S,E,N", "Those that were ever in this area.")] = None,
    order: Annotated[str | None, _filter("--order", "ORDER", "By rank, unless by size, length or start.")] = None,
    limit: Annotated[
        int | None, _filter("--limit", "N", f"At most so many. A table has {_SHOWN} unless given.")
    ] = None,
    offset: Annotated[int, _filter("--offset", "N", "Leave out so many from the top.")] = 0,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print all as GeoJSON or, with --follow, JSON Lines.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print all as the rows of events.csv.")] = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """List an application's events, the most unusual first, or follow them live."""
    from dense.client.client import app_path
    from dense.client.events import complete

    filters = {"kind": kind, "pattern": pattern, "from": first, "to": last, "since": since, "bbox": bbox}
    given = filters | {"order": order, "limit": limit, "offset": offset or None}
    query = {option: value for option, value in given.items() if value is not None}
    if follow and (unfit := [*query, *["csv"] * as_csv]):
        raise InputError(f"--follow prints every event, from the latest period. Leave out --{unfit[0]}, or --follow.")
    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    if limit is not None and limit < 1:
        raise InputError(f"--limit {limit} would list nothing. Give 1 or more.")

    async def show(client: "Client") -> None:
        path = app_path(name or await only_app(client))
        tz = (await client.call("GET", path))["tz"]
        if follow:
            from dense.core.gazetteer import CREDIT

            if not as_json:
                say(f"Times are in {tz}. {CREDIT}")
            async for what, data in client.listen(f"{path}/feed"):
                complete([news["event"] for news in data["news"]] if what == "period" else [])
                say(*(_period_lines if what == "period" else _estimate_lines)(data, tz, as_json))
        grouped = not query.keys() & {"limit", "offset", "order", "bbox"}
        page: dict[str, str | int] = {} if as_json or as_csv else {"limit": CONSIDERED if grouped else _SHOWN}
        found = await client.call("GET", f"{path}/events", None, **page | query)
        if "open" not in found and (ignored := sorted(query.keys() - {"since", "limit"})):
            raise DenseError(f"{client.url} runs release 0.1.0. Until it is upgraded, leave out --{ignored[0]}.")
        complete(found["features"])
        if as_json:
            print_json(found)
        elif as_csv:
            from dense.results.event_table import events_csv

            sys.stdout.buffer.write(events_csv(found["features"], tz).encode())
        elif found["features"]:
            _print_events(found, tz, offset, grouped=grouped)
        elif found["total"]:
            say(f"--offset {offset} is past the last event. There are {found['total']:,}.")
        elif query.keys() & filters.keys():
            say(f"No event matches. Times are read in {tz}.")
        else:
            say("No events yet. `dense status` shows whether fixes are arriving.")
        for gap in await client.call("GET", f"{path}/gaps", None, **query):
            print(f"Not whole: {gap}", file=sys.stderr)

    cluster.run(show)


@app.command(rich_help_panel="Applications")
@with_option_groups
def export(
    name: AppArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the files.")] = Path("dense-results"),
    save_routine: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the routine that it has learnt. For operators.")
    ] = None,
    since: SinceOption = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Write an application's results as the files of `dense detect`, and its estimates."""
    from dense.client.export import export as write_files

    if save_routine:
        from dense.client.routine import save_routine as save

        say(*cluster.run(lambda client: save(client, name, save_routine)))
    done = cluster.run(lambda client: write_files(client, name, out, since=since))
    estimates = f" Estimates: {done.estimates:,}." if done.estimates else ""
    say(f"Periods: {done.periods:,}. Events: {done.events:,}.{estimates}", f"Report: {out / 'report.html'}")
    say(*done.notes, *(f"Not whole: {gap}" for gap in done.gaps))


def _print_events(collection: Any, tz: str, offset: int, *, grouped: bool) -> None:
    events, total = [feature["properties"] for feature in collection["features"]], collection["total"]
    listed = print_top_events(events, tz, most=_SHOWN if grouped else len(events), grouped=grouped)
    if not grouped:
        say(*_page_note(offset, listed, total))
    elif listed < total:
        say(f"There are {total:,} events. --limit N lists them singly, and --csv or --json all.")


def _page_note(offset: int, count: int, total: int) -> list[str]:
    if count == total:
        return []
    stop = offset + count
    which = f"{offset + 1:,} to {stop:,}" if offset else f"the top {count:,}"
    more = f" --offset {stop} shows the next, and --csv or --json prints them all." if stop < total else ""
    return [f"These are {which} of {total:,}.{more}"]


def _period_lines(period: dict[str, Any], tz: str, as_json: bool) -> list[str]:
    if as_json:
        return [json.dumps({"period_end": period["period_end"], **news}) for news in period["news"]]
    return [
        f"{local_time(period['period_end'], tz)}  {what:<8} {one['id']}  "
        f"{one['kind']} {one['pattern']}, {one['place']}: {one['description']}"
        for what, one in ((news["what"], news["event"]["properties"]) for news in period["news"])
    ]


def _estimate_lines(rows: list[dict[str, Any]], tz: str, as_json: bool) -> list[str]:
    if as_json:
        return [json.dumps({"what": "estimate", **row}) for row in rows]
    return [f"{local_time(row['period_end'], tz)}  estimate {row['event']}  {estimate(row)}" for row in rows]
