"""What the library tells its user while it works: notices and progress bars."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("udclib")


def tell(message: str) -> None:
    """Report a choice made for the user. It shows unless the ``udclib`` logger is silenced."""
    logger.warning(message)


@contextmanager
def progress_bar(
    description: str, total: float, show: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield ``advance(amount=1)``. The bar, with the time left, is drawn on terminals only."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=not (show and console.is_terminal)
    ) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda amount=1: bar.advance(task, amount)
