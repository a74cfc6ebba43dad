"""`dense status`."""

from typing import TYPE_CHECKING

import typer

from dense.cli.connection import ClusterOptions, JsonOption, print_json
from dense.cli.console import print_table, say
from dense.cli.figures import size, span
from dense.cli.option_groups import with_option_groups
from dense.core.calendar import local_time
from dense.core.tokens import refused_token
from dense.core.units import SECOND_US, parse_duration_us

if TYPE_CHECKING:
    from dense.node.status import AppStatus, ClusterStatus, NodeStatus, StreamStatus

app = typer.Typer()

_REGIONS_SHOWN = 12
_UNWELL = 3
_APP_HEADINGS = [
    "Application",
    "k",
    "Limited by",
    "Latency p99 / deadline",
    "Readings",
    "Missed",
    "Saved",
    "Data saved",
]


@app.command(rich_help_panel="Nodes")
@with_option_groups
def status(as_json: JsonOption = False, *, cluster: ClusterOptions) -> None:
    """Show the whole cluster: nodes, streams, regions and applications.

    It exits with 3 if there is no leader, a node is not working, a stream is stalled or a component is failing.
    """
    found: ClusterStatus = cluster.ask("GET", "/v1/status")
    if as_json:
        print_json(found)
    else:
        apps = cluster.ask("GET", "/v1/apps") if found["streams"] else []
        _print_cluster(found, {one["name"]: one["tz"] for one in apps})
    if troubles := _troubles(found):
        if not as_json:
            say("", f"Not well: {'; '.join(troubles)}.")
        raise typer.Exit(_UNWELL)


def _troubles(cluster: "ClusterStatus") -> list[str]:
    """List what needs an operator. Fields that a node of the last release lacks are read with `get`."""
    away = [node for node in cluster["nodes"] if not node["alive"] or node.get("aside")]
    parts = [(one["name"], name, part) for one in cluster["apps"] for name, part in one["components"].items()]
    return [
        *(["no leader answers"] if cluster["problem"] else []),
        *(f"node {node['id']} is {_state(node)}" for node in away),
        *(
            f"the stream {one['stream']} is stalled for {', '.join(one['apps'])}"
            for one in cluster["streams"]
            if one.get("stalled") or one["error"]
        ),
        *(f"{app}/{name} is failing" for app, name, part in parts if part["error"]),
    ]


def _print_cluster(cluster: "ClusterStatus", zones: dict[str, str]) -> None:
    print_table(["Node", "State", "Address", "Regions", "Devices", "CPU %", "Memory"], map(_node_row, cluster["nodes"]))
    for member in cluster["nodes"]:
        if reason := member.get("aside"):  # a node of the last release sends none
            say(f"Node {member['id']} stands aside. {reason}")
    say(*(f"An erasure is not done. {sentence}" for sentence in cluster.get("erasing", ())))
    if cluster["problem"]:
        say("", cluster["problem"])
    elif not cluster["streams"]:
        say("", "No application is running. Start one with: dense submit app.yaml")
    for stream in cluster["streams"]:
        _print_stream(stream, next((zones[name] for name in stream["apps"] if name in zones), "UTC"))
    if sampling := [one for one in cluster["apps"] if one["samplers"]]:
        say("")
        print_table(_APP_HEADINGS, map(_app_row, sampling))
    for one in cluster["apps"]:
        if faulty := sum(row.get("faulty", 0) for row in one["estimates"]):
            say(f"{one['name']}: faulty readings left out of the latest estimates: {faulty:,}.")
        for name, part in one["components"].items():
            if part["error"]:
                say(f"{one['name']}: {name} is failing: {part['error']}")
                if part["backlog"]:
                    say(f"  Items that wait for it: {part['backlog']:,}.")
            if part.get("refused"):
                last = f"The last was {part['last_refusal']}"
                say(f"{one['name']}: notices set aside by {name}: {part['refused']:,}. {last}")
    for row in cluster.get("refused_tokens", []):
        refused = f"Node {row['node']} refused requests with {refused_token(row['bearer'], row['reason'])}"
        say(f"{refused}. Requests: {row['count']:,}, the last {span(row['ago_s'])} ago.")


def _state(node: "NodeStatus") -> str:
    if node.get("aside"):
        return "aside"
    if not node["alive"]:
        return "stopped" if node["leaving"] else "dead"
    return "leaving" if node["leaving"] else "leader" if node["leader"] else "voter" if node["voter"] else "alive"


def _node_row(node: "NodeStatus") -> list[str]:
    state = _state(node)
    load = node["load"]
    usage = [f"{load['cpu'] * 100:.0f}", size(load["memory_bytes"])] if load else ["-", "-"]
    return [node["id"], state, node["url"] or node["address"], f"{node['regions']:,}", f"{node['devices']:,}", *usage]


def _print_stream(stream: "StreamStatus", tz: str) -> None:
    from dense.core.fixes import drop_advice, inaccuracy_note

    accepted = f"{stream['accepted']:,} accepted ({stream['late']:,} late)"
    dropped = "".join(f", {count:,} dropped as {reason}" for reason, count in stream["dropped"].items())
    coordinated = f", coordinated by node {stream['coordinator']}" if stream.get("coordinator") else ""
    say(
        "",
        f"Stream {stream['stream']}, every {stream['period']}, for {', '.join(stream['apps'])}{coordinated}",
        f"  {stream['received']:,} fixes received: {accepted}{dropped}. {_heard(stream)}",
    )
    notes = [inaccuracy_note(stream.get("inaccurate", 0)), *map(drop_advice, stream["dropped"])]
    for note in filter(None, notes):
        say(f"  {note}")
    if stream["last_period_end"]:
        partial = ", with a region missing" if stream["partial"] else ""
        closed = f"closed in {span(stream['close_s'])}{partial}"
        ended = f"{local_time(stream['last_period_end'], tz)} {tz}"
        say(f"  {stream['online']:,} devices online at {ended}, the last period, {closed}.")
    if stream["error"]:
        say(f"  Periods are not closing: {stream['error']}")
    elif stream.get("stalled"):
        say("  The next period is overdue.")
    regions = sorted(stream["regions"], key=lambda region: region["bounds"][2] - region["bounds"][0])
    if len(regions) > 1:
        rows = (
            [", ".join(f"{edge:.4f}" for edge in region["bounds"]), region["owner"], region["standby"] or "none"]
            for region in regions[:_REGIONS_SHOWN]
        )
        say("")
        print_table(["Region (W, S, E, N)", "Owner", "Standby"], rows)
    if len(regions) > _REGIONS_SHOWN:
        say(f"These are the smallest {_REGIONS_SHOWN} of {len(regions):,} regions. --json lists them all.")


def _heard(stream: "StreamStatus") -> str:
    if (silent_s := stream["silent_s"]) is None or not stream["accepted"]:
        return "No fix has come yet."
    overdue = silent_s * SECOND_US > parse_duration_us(stream["period"])
    return f"Silent for {span(silent_s)}." if overdue else f"The last came {span(silent_s)} ago."


def _app_row(one: "AppStatus") -> list[str]:
    latency = "-" if one["latency_p99_s"] is None else span(one["latency_p99_s"])
    counts = (f"{count:,}" for count in (one["readings"], one["missed"], one["readings_saved"]))
    timing = f"{latency} / {span(one['deadline_s'])}"
    return [one["name"], str(one["k"]), one["limited_by"] or "", timing, *counts, size(one["bytes_saved"])]
