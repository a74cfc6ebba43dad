"""`dense submit`, `apps`, `stop` and `components`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dense.cli.connection import AppArgument, ClusterOptions, JsonOption, print_json
from dense.cli.console import print_table, progress_bar, say
from dense.cli.erasing import purge_app
from dense.cli.option_groups import with_option_groups
from dense.cli.trace_options import TraceOptions
from dense.core.errors import InputError

app = typer.Typer()

_PANEL = "Applications"


@app.command(rich_help_panel=_PANEL)
@with_option_groups
def submit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The application's graph, in YAML.")],
    # The rest of a glob after --learn:
    more: Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)] = None,
    learn: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH...",
            help="Learn the routine from these traces, here, and send only that. It replaces what has been learnt.",
        ),
    ] = None,
    *,
    reading: TraceOptions,
    cluster: ClusterOptions,
) -> None:
    """Start an application, or update the one of that name."""
    from dense.graph.draft import read_submission

    graph, files = read_submission(file)
    if learn:
        from dense.replay.learn import learn as learn_routines

        options = reading.read_options()
        cluster.ask("GET", "/v1/apps")  # so that a wrong address shows before the wait
        with progress_bar() as progress:
            learnt = learn_routines(file, [*learn, *(more or ())], options, progress)
        files |= learnt.files
        say(*learnt.notes)
    elif more or reading != TraceOptions():
        raise InputError(f"Traces, and the options for reading them, go with --learn: dense submit {file} --learn PATH")
    answer = cluster.ask("POST", "/v1/apps", {"graph": graph, "files": files, "source": str(file)})
    name, stream, period = (answer["app"][field] for field in ("name", "stream", "period"))
    say(
        f"{'Updated' if answer['updated'] else 'Started'} {name}: every {period}, on the stream {stream}.",
        *answer["notes"],
        *["It will take its time zone from where its devices are. `dense apps` shows it."]
        * answer["app"].get("tz_pending", False),
    )
    if not answer["updated"]:
        live = f"Set up a phone with: dense token device {stream} ID\nOr a crowd, with: dense token join {stream}"
        say(f"Send it a trace with: dense send {name} PATH" if answer["app"]["clock"] == "replay" else live)


@app.command(rich_help_panel=_PANEL)
@with_option_groups
def apps(as_json: JsonOption = False, *, cluster: ClusterOptions) -> None:
    """List the applications."""
    found = cluster.ask("GET", "/v1/apps")
    if as_json:
        print_json(found)
    elif not found:
        say("There are no applications. Start one with: dense submit app.yaml")
    else:
        rows = (
            [one["name"], "running" if one["running"] else one["failure"] or "stopped"]
            + [one[field] for field in ("stream", "period", "clock")]
            + ["-" if one.get("tz_pending") else one["tz"]]
            + [", ".join(one["components"])]
            for one in found
        )
        print_table(["Application", "State", "Stream", "Period", "Clock", "Time zone", "Components"], rows)


@app.command(rich_help_panel=_PANEL)
@with_option_groups
def stop(
    name: AppArgument,
    purge: Annotated[bool, typer.Option("--purge", help="Delete its history too, on every node, for good.")] = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Stop an application. Its results can still be exported, unless it is purged."""
    from dense.client.client import app_path

    if purge:
        say(*cluster.run(lambda client: purge_app(client, name)))
    else:
        cluster.ask("DELETE", app_path(name))
        say(f"Stopped {name}.")


@app.command(rich_help_panel=_PANEL)
@with_option_groups
def components(
    use: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Show this one's settings.")] = None,
    as_json: JsonOption = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """List the components that the nodes have installed, or show one's settings."""
    infos = [info for info in cluster.ask("GET", "/v1/components") if use in (None, info["use"])]
    if not infos:
        raise InputError(f"No node has a component named {use!r}. List them with: dense components")
    if as_json:
        print_json(infos)
    elif use is None:
        rows = ([info["use"], _ports(info), str(len(info["nodes"])), info["summary"]] for info in infos)
        print_table(["Component", "Ports", "Nodes", "What it does"], rows)
    else:
        info = infos[0]
        say(f"{use} ({_ports(info)}), from {info['package']}", info["summary"], "")
        rows = ([name, _default(about), about["description"]] for name, about in info["settings"].items())
        print_table(["Setting", "Default", "Meaning"], rows)


def _ports(info: dict[str, Any]) -> str:
    inputs = [*info["inputs"], *(f"[{port}]" for port in info.get("optional_inputs", ()))]
    return f"{', '.join(inputs)} → {info['output'] or ''}".strip()


def _default(setting: dict[str, Any]) -> str:
    if setting["required"]:
        return "required"
    default = setting["default"]
    return "" if default is None else str(default).lower() if isinstance(default, bool) else str(default)
