"""`dense keygen`, `dense node`, `dense up` and `dense retire`."""

import shlex
import signal
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from dense.cli.connection import ClusterOptions, KeyOption
from dense.cli.console import say
from dense.cli.option_groups import with_option_groups
from dense.core import defaults
from dense.core.errors import DenseError, InputError

app = typer.Typer()

_ADDRESS = "HOST:PORT"


class LogLevel(StrEnum):
    """How much a node logs."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@app.command(rich_help_panel="Nodes")
def keygen(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where the key file is, or is to be.")],
    rotate: Annotated[bool, typer.Option("--rotate", help="Add new link and token keys beside the old.")] = False,
    finish: Annotated[bool, typer.Option("--finish", help="End a rotation: drop the old keys.")] = False,
) -> None:
    """Make the key file that all of a cluster's nodes share, or rotate its keys."""
    from dense_overlay import keys

    if rotate and finish:
        raise InputError("Give --rotate first, and --finish only once every node has the file.")
    if rotate:
        keys.rotate(file)
        say(
            f"Added new keys to {file}. Copy it to every node; none needs a restart.",
            f"Then replace the tokens in use, and run: dense keygen {file} --finish",
        )
    elif finish:
        keys.finish_rotation(file)
        say(f"Dropped the old keys from {file}. Copy it to every node, and the old tokens end.")
    elif file.exists():
        raise InputError(f"{file} exists, and a cluster may depend on it. Use --rotate, or choose another name.")
    else:
        keys.load_or_create(file)
        say(f"Wrote {file}. Whoever can read it controls the cluster.")


@app.command(rich_help_panel="Nodes")
def node(
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="This node's own folder. ~/.local/share/dense/node unless given.")
    ] = None,
    http: Annotated[
        str, typer.Option(metavar=_ADDRESS, help="For devices, commands and browsers.")
    ] = f"127.0.0.1:{defaults.HTTP_PORT}",
    listen: Annotated[
        str | None,
        typer.Option(metavar=_ADDRESS, help="For other nodes. Loopback, at the HTTP port + 100, unless given."),
    ] = None,
    key: KeyOption = None,
    join: Annotated[
        list[str] | None, typer.Option(metavar=_ADDRESS, help="The --listen address of any node. May be repeated.")
    ] = None,
    serves: Annotated[str | None, typer.Option(metavar="W,S,E,N", help="The area whose devices report here.")] = None,
    advertise: Annotated[
        str | None, typer.Option(metavar=_ADDRESS, help="Where other nodes reach this one, if not at --listen.")
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where devices reach this node, if not at --http.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's private key.")] = None,
    cpu: Annotated[
        float | None, typer.Option(metavar="CORES", help="The CPU that rate allocation may plan on. All, unless given.")
    ] = None,
    log_level: Annotated[
        LogLevel, typer.Option(envvar="DENSE_LOG_LEVEL", case_sensitive=False, help="The least that is logged.")
    ] = LogLevel.INFO,
) -> None:
    """Run a node: alone, or as one of a cluster."""
    from dense.core.units import parse_area
    from dense.node.process.settings import NodeSettings, key_file_for

    settings = NodeSettings(
        data=data or defaults.data_folder("node"),
        http=http,
        listen=listen,
        key=key,
        join=tuple(join or ()),
        serves=None if serves is None else parse_area(serves),
        advertise=advertise,
        public_url=None if public_url is None else defaults.parse_url(public_url),
        tls_cert=tls_cert,
        tls_key=tls_key,
        cpu=cpu,
    )
    key_file_for(settings)  # before the slow imports, for a command that is typed straight after this one

    from dense.cli.node_process import run_node

    run_node(settings, log_level.name)


@app.command(rich_help_panel="Nodes")
def up(
    nodes: Annotated[int, typer.Option(min=1, max=64, help="How many.")] = 3,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For their data and logs. ~/.local/share/dense/up unless given.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=1, max=65_000, help="The first node's HTTP port. The others follow it.")
    ] = defaults.HTTP_PORT,
    key: KeyOption = None,
) -> None:
    """Run a cluster on this machine, until Ctrl-C."""
    from dense.deploy.local_cluster import LocalCluster

    folder = data or defaults.data_folder("up")
    if (folder / f"node-{nodes + 1}").exists():
        raise InputError(f"{folder} holds a cluster of more than {nodes} nodes. Raise --nodes, or use another --data.")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with LocalCluster(folder, key or defaults.key_file(), port) as cluster:
        try:
            say(f"Starting {nodes} node{'s' * (nodes > 1)} in {folder}. The very first start also compiles.")
            running = list(cluster.start(nodes).settle().nodes)
            say(*(f"  {one.url}  process {one.pid}, log {one.log}" for one in running))
            say(
                "Ready. Ctrl-C stops them. For commands to use them all:",
                f"  export DENSE_NODE={cluster.env['DENSE_NODE']}",
            )
            while running:
                time.sleep(0.5)
                for ended in [one for one in running if not one.running]:
                    again = shlex.join(["dense", *ended.words])
                    say(f"The node at {ended.url} has ended. See {ended.log}", f"To start it again: {again}")
                    running.remove(ended)
            raise DenseError("Every node has ended.")
        except KeyboardInterrupt:
            say("Stopping.")


@app.command(rich_help_panel="Operations")
@with_option_groups
def retire(
    node_id: Annotated[str, typer.Argument(metavar="NODE", help="Its id, as `dense status` shows it.")],
    cluster: ClusterOptions,
) -> None:
    """Remove a stopped or dead node for good. Its data folder can never join again."""
    cluster.ask("DELETE", f"/v1/nodes/{quote(node_id, safe='')}")
    say(f"Retired {node_id}.")
