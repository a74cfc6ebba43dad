"""`dense deploy`."""

from pathlib import Path
from typing import Annotated

import typer

from dense.cli.connection import KeyOption
from dense.cli.console import print_table, say
from dense.core.errors import InputError, import_extra

app = typer.Typer()


@app.command(rich_help_panel="Operations")
def deploy(
    file: Annotated[Path, typer.Argument(metavar="HOSTS", help="The inventory: YAML, or one host on each line.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")] = False,
    status: Annotated[bool, typer.Option("--status", help="Show each host. Fails unless all are healthy.")] = False,
    logs: Annotated[bool, typer.Option("--logs", help="Show the end of each node's log.")] = False,
    lines: Annotated[int, typer.Option(min=1, help="How many lines --logs shows for each.")] = 50,
    remove: Annotated[str | None, typer.Option(metavar="HOST", help="Take one host out of the cluster.")] = None,
    teardown: Annotated[bool, typer.Option("--teardown", help="Stop and uninstall all. Data is kept.")] = False,
    purge: Annotated[bool, typer.Option("--purge", help="With --remove or --teardown: delete the data too.")] = False,
    restore: Annotated[Path | None, typer.Option(metavar="FILE", help="Found the cluster from a backup.")] = None,
    key: KeyOption = None,
) -> None:
    """Turn SSH hosts into a cluster of this very version. Run it again to upgrade, add hosts or rotate keys."""
    if sum((status, logs, remove is not None, teardown, restore is not None)) > 1:
        raise InputError("Give only one of --status, --logs, --remove, --teardown and --restore.")
    if purge and not (remove or teardown):
        raise InputError("--purge goes with --remove or --teardown.")
    for module in ("asyncssh", "packaging", "pip"):
        import_extra(module, "deploy")

    import asyncio

    from dense.deploy import operations, rollout
    from dense.deploy.inventory import read_inventory

    inventory = read_inventory(file)
    key_file = inventory.key_file(key)
    if status:
        work = operations.status(inventory, key_file, say, lambda rows: print_table(operations.HEADINGS, rows))
    elif logs:
        work = operations.logs(inventory, say, lines)
    elif remove is not None:
        work = operations.remove(inventory, key_file, say, remove, purge=purge, dry_run=dry_run)
    elif teardown:
        work = operations.teardown(inventory, say, purge=purge, dry_run=dry_run)
    else:
        work = rollout.deploy(inventory, key_file, say, dry_run=dry_run, backup=restore)
    asyncio.run(work)
