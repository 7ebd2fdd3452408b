"""The ``udclib`` command. Each file here holds one command, and imports PyTorch only when run."""

import atexit
import importlib
import io
import os
import sys
from typing import Annotated

import typer

import udclib

# Each is a function in the module of the same name.
COMMANDS = (
    "demo",
    "restore",
    "app",
    "models",
    "export",
    "publish",
    "chart",
    "calibrate",
    "report",
    "adapt",
    "psf",
    "simulate",
    "train",
    "tsne",
    "evaluate",
    "finetune-sam",
)

app = typer.Typer(
    help=udclib.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    # A module called "app" would take the place of the Typer app above.
    _module = "page" if _name == "app" else _name.replace("-", "_")
    app.command(_name)(getattr(importlib.import_module(f"udclib.cli.{_module}"), _module))


@app.callback(invoke_without_command=True)
def _version(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(udclib.__version__)
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. A user's error exits with 1, Ctrl-C with 130; no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name must never end a finished run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="udclib")
    except udclib.UDCError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


def run_and_exit() -> None:
    """`main` as a process of its own, which ends without taking PyTorch apart: that takes 0.3 s."""

    def leave() -> None:
        if succeeded:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    # Registered first, it runs after the exit handlers of all that the command goes on to load.
    succeeded = False
    atexit.register(leave)
    try:
        main()
    except SystemExit as stop:
        succeeded = not stop.code and sys.argv[1:2] == ["restore"]
        raise
