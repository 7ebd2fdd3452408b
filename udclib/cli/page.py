"""``udclib app``."""

import logging
from typing import Annotated

from typer import Option


def page(
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: the first free one from 7860.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in your browser.")] = True,
) -> None:
    """Open a page for restoring photos and videos, on this computer only."""
    from udclib.app import launch

    logging.getLogger("udclib").setLevel(logging.ERROR)  # the page itself says what it finds
    launch(port, browser=browser)
