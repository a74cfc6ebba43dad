"""The `dense` command."""

import io
import pkgutil
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from dense.cli import commands
from dense.cli.console import printable
from dense.cli.posix import NODE_COMMANDS, require_posix
from dense.core.errors import DenseError
from dense_overlay.errors import OverlayError

_PANELS = ["Files", "Nodes", "Applications", "Operations"]  # in the order that the help shows them


class _Commands(TyperGroup):
    """Hides the type that Typer shows beside a flag, which reads as if the flag took a value."""

    def get_command(self, context: Any, name: str) -> Any:
        command = super().get_command(context, name)
        for option in command.get_params(context) if command else ():
            if getattr(option, "is_flag", False):
                option.metavar = ""
        return command


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_groups = [
    import_module(f"{commands.__name__}.{module.name}").app for module in pkgutil.iter_modules(commands.__path__)
]
for group in sorted(_groups, key=lambda group: _PANELS.index(group.registered_commands[0].rich_help_panel)):
    app.add_typer(group)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("dense-events"))
        raise typer.Exit


@app.callback()
def _dense(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find real-world events in a crowd's GPS streams. Start with: dense demo"""
    if context.invoked_subcommand in NODE_COMMANDS:
        require_posix(context.invoked_subcommand)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a code page that lacks most letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="dense")
    except (DenseError, OverlayError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
