"""The options that say which model is meant, for every command that takes one."""

from typing import Annotated

from typer import Option

Network = Annotated[
    str | None,
    Option(
        metavar="PACKAGE:FUNCTION",
        help="For a checkpoint of your own network: the function or class that builds it.",
    ),
]
