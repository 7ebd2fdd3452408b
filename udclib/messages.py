"""What the library tells its user while it works: notices and progress bars."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

logger = logging.getLogger("udclib")
_bars: list["Progress"] = []  # those that are open. A terminal can show only one


def tell(message: str) -> None:
    """Report a choice made for the user. It shows unless the ``udclib`` logger is silenced."""
    logger.warning(message)


@contextmanager
def progress_bar(
    description: str, total: float | None, show: bool = True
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
        _bars.append(bar)
        try:
            yield lambda amount=1: bar.advance(task, amount)
        finally:
            _bars.remove(bar)


@contextmanager
def waiting_bar(description: str) -> Iterator[None]:
    """Show work of unknown length on a terminal: under the bar that is open, if there is one."""
    if drawn := [bar for bar in _bars if not bar.disable]:
        task = drawn[-1].add_task(description, total=None)
        try:
            yield
        finally:
            drawn[-1].remove_task(task)
    elif sys.stderr and sys.stderr.isatty() and logger.isEnabledFor(logging.WARNING):
        with progress_bar(description, None):
            yield
    else:
        yield
