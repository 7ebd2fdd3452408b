"""How the kernels are compiled and cached.

Compiled code here allocates nothing, counts no references and raises nothing: it reads and writes
the arrays that it is given, without the GIL. Sizes are run-time values, so each kernel compiles
once for all networks.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import types
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import CPUDispatcher

from udclib.messages import waiting_bar

_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    dispatcher: Any = _Kernel(function, targetoptions={**_OPTIONS, "nogil": True})
    # Numba tries the package's folder, then the user's cache. Failing both, each process compiles.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return dispatcher


def helper(function: Callable[..., Any], **options: bool) -> Any:
    """Compile a function that only kernels call."""
    return _Dispatcher(function, targetoptions={**_OPTIONS, "no_cpython_wrapper": True, **options})


def inline(function: Callable[..., Any]) -> Any:
    """A :func:`helper` that is always inlined, so that its vectors stay in registers."""
    return helper(function, forceinline=True)


class _Dispatcher(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Numba would compile the function again for each constant argument.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _Kernel(_Dispatcher):
    pass


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches the kernel's own source file only, but its helpers are compiled into it.
        self._stamp = _source_stamp(Path(function.__code__.co_filename))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._choose_file(sig, target_context.codegen())
        try:
            # The base class would first import all of Numba's NumPy support, to no purpose.
            loaded = self._load_overload(sig, target_context)
        except Exception:  # a damaged file: compile again, and replace it
            loaded = None
            with contextlib.suppress(OSError):
                self.flush()
        return loaded

    def save_overload(self, sig: Any, data: Any) -> None:
        self._choose_file(sig, data.codegen)
        with contextlib.suppress(OSError):  # a full disk costs time, not the result
            super().save_overload(sig, data)

    def _choose_file(self, sig: Any, codegen: Any) -> None:
        # A file for each signature and processor: processes that share one can mix up its entries.
        variant = hashlib.sha256(repr((sig, codegen.magic_tuple())).encode()).hexdigest()[:12]
        name = f"{self._impl.filename_base}-{variant}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, self._stamp)


class _CompilingBar(event.Listener):
    """Shows each kernel that is being compiled. Numba compiles in one thread at a time."""

    def __init__(self) -> None:
        self._shown, self._count = contextlib.ExitStack(), 0

    def on_start(self, event: Any) -> None:
        if isinstance(event.data["dispatcher"], _Kernel):
            self._count += 1
            text = f"Compiling kernel {self._count} for this machine (first run only)"
            self._shown.enter_context(waiting_bar(text))

    def on_end(self, event: Any) -> None:
        if isinstance(event.data["dispatcher"], _Kernel):
            self._shown.close()


event.register("numba:compile", _CompilingBar())


@functools.cache
def _source_stamp(path: Path) -> str:
    """A hash of a file and of all that it imports from this package."""
    source = path.read_text(encoding="utf-8")
    imported = re.findall(rf"^from {__package__}\.(\w+) import", source, re.MULTILINE)
    stamps = [_source_stamp(Path(__file__).with_name(f"{name}.py")) for name in imported]
    return hashlib.sha256("".join([source, *stamps]).encode()).hexdigest()
