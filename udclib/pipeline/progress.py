"""When restoring shows a progress bar."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from udclib.messages import progress_bar
from udclib.pipeline.running import Advance


def restoring_bar(images: int, wanted: bool | Advance) -> AbstractContextManager[Advance | None]:
    """A bar over ``images`` images. Where none would be seen, nothing is set up or imported."""
    if callable(wanted):
        return nullcontext(wanted)
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    if wanted and on_terminal and threading.current_thread() is threading.main_thread():
        return progress_bar("Restoring", images)
    return nullcontext()


@contextmanager
def one_step(advance: Advance | None) -> Iterator[Advance | None]:
    """Advance by exactly one, however much of it the network reports."""
    left = 1.0

    def share(amount: float) -> None:
        nonlocal left
        amount = min(amount, left)
        left -= amount
        if advance is not None:
            advance(amount)

    yield advance and share
    share(left)
