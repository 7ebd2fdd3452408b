"""If a kernel cannot run, the plain form does, and the user is told once.

The kernels need parts of Numba, llvmlite, Triton and PyTorch that have no public counterpart, and
that a new release of any of them may change.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal, ParamSpec

import torch

from udclib.devices import is_out_of_memory
from udclib.errors import UDCError
from udclib.messages import tell

Backend = Literal["CPU", "GPU"]
_Arguments = ParamSpec("_Arguments")

#: The back ends that are off for the rest of the process, each with the error that it raised.
failures: dict[Backend, str] = {}
_lock = threading.Lock()


def or_plain(backend: Backend) -> AbstractContextManager[None, bool | None]:
    """Import and call a kernel in this ``with`` block. If that fails, the code after it runs."""
    return nullcontext() if torch.compiler.is_compiling() else _catching(backend)


def reads_torch_internals(question: Callable[_Arguments, bool]) -> Callable[_Arguments, bool]:
    """Make a question about PyTorch's private state answer no, if that state has changed shape."""

    @functools.wraps(question)
    def ask(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> bool:
        try:
            return question(*arguments, **keywords)
        except (AttributeError, TypeError) as error:
            _turn_off(error, "CPU", "GPU")
            return False

    return ask


@contextmanager
def _catching(backend: Backend) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _concerns_the_caller(error):
            raise
        _turn_off(error, backend)


def _concerns_the_caller(error: Exception) -> bool:
    return (
        isinstance(error, UDCError)
        or is_out_of_memory(error)
        # Activation checkpointing ends its recomputation with an exception.
        or type(error).__module__ == "torch.utils.checkpoint"
    )


def _turn_off(error: Exception, *backends: Backend) -> None:
    cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
    with _lock:
        working = [backend for backend in backends if backend not in failures]
        failures.update(dict.fromkeys(working, cause))
    if working:
        tell(
            f"The fast {' and '.join(working)} kernels cannot run here ({cause}). Plain PyTorch "
            "runs instead, with the same results but slower. Try: pip install -U udclib"
        )
