"""When restoring shows a progress bar."""

import sys
import threading
from contextlib import AbstractContextManager, nullcontext

from udclib.messages import progress_bar
from udclib.pipeline.running import Advance


def restoring_bar(images: int, wanted: bool) -> AbstractContextManager[Advance | None]:
    """A bar over ``images`` images. Where none would be seen, nothing is set up or imported."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    if wanted and on_terminal and threading.current_thread() is threading.main_thread():
        return progress_bar("Restoring", images)
    return nullcontext()
