"""Starting the page's server, and leaving nothing behind when it stops."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from udclib.errors import UDCError, import_extra

_MAX_PUBLIC_UPLOAD = "200mb"


def launch(port: int | None = None, *, browser: bool = True, public: bool = False) -> None:
    """Serve the page until Ctrl-C or a signal ends it. Then delete all uploads and results.

    :param port: By default the first free one from 7860.
    :param browser: Also open the page.
    :param public: Listen on every address and not only on 127.0.0.1, as a Hub Space must.
    """
    with _private_folder() as folder, suppress(KeyboardInterrupt), _signals_as_interrupts():
        gradio = import_extra("gradio", "app")
        from starlette.middleware import Middleware

        from udclib.app.gate import Gate
        from udclib.app.page import build_page
        from udclib.app.work import Workshop

        workshop = Workshop(folder)
        page = build_page(workshop)
        try:
            # Each switch is given, since Gradio would otherwise take it from the environment.
            _, address, _ = page.launch(
                server_name="0.0.0.0" if public else "127.0.0.1",
                server_port=port,
                inbrowser=browser and not public,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                run_history=False,
                footer_links=[],
                max_file_size=_MAX_PUBLIC_UPLOAD if public else None,
                app_kwargs={"middleware": [Middleware(Gate, workshop.results, public)]},
                theme=gradio.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"]),
                css_paths=Path(__file__).with_name("page.css"),
                prevent_thread_lock=True,
                quiet=True,
            )
        except OSError as error:
            raise UDCError(f"Cannot listen on port {port or 7860}. Choose another.") from error
        try:
            print(f"The page is at {address}  Press Ctrl-C to stop it.", flush=True)
            while page.is_running:
                threading.Event().wait(0.5)  # an endless wait cannot be interrupted on Windows
        finally:
            workshop.close()
            page.close(verbose=False)


@contextmanager
def _private_folder() -> Iterator[Path]:
    """A folder for everything that the server stores, including uploads that are half done."""
    before = dict(os.environ), tempfile.tempdir
    with tempfile.TemporaryDirectory(prefix="udclib-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        settings = {"GRADIO_TEMP_DIR": str(folder / "uploads"), "GRADIO_ANALYTICS_ENABLED": "False"}
        os.environ.update(settings)
        tempfile.tempdir = name
        try:
            yield folder
        finally:
            tempfile.tempdir = before[1]
            for key in settings:
                del os.environ[key]
            os.environ.update(before[0])


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Make `kill`, and closing the terminal, act as Ctrl-C does."""
    on_main = threading.current_thread() is threading.main_thread()
    names = [name for name in ("SIGINT", "SIGTERM", "SIGHUP") if on_main and hasattr(signal, name)]
    numbers = [getattr(signal, name) for name in names]
    handlers = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
