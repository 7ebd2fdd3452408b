"""``udclib publish-zoo``."""

from typing import Annotated

import typer


def publish_zoo(
    owner: Annotated[str, typer.Argument(help="Your account or organisation on the Hub.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace models that are there already.")
    ] = False,
) -> None:
    """For maintainers: move the zoo's weights to the Hub.

    Run it in a source checkout. It rewrites the zoo's index and deletes the packaged weights.
    """
    from udclib import zoo

    zoo.publish_zoo(owner, overwrite=overwrite)
