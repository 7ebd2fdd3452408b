"""Ways to make a step faster without changing what it computes."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from udclib.devices import DTYPES
from udclib.messages import tell

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_EAGER_STEPS = 3
_COMPILED_VARIANTS = 64


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """The type that ``speed.precision`` stands for on ``device``."""
    if name != "auto":
        return DTYPES[name]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def keep_freed_memory() -> None:
    """Stop glibc from handing a step's feature maps back to the system, only to fetch them again.

    It holds for the whole process, so commands call it and ``train`` does not.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it takes
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def compile_blocks(network: nn.Module) -> None:
    """Compile the outermost of our blocks or, if it has none, the whole network.

    Equal blocks share their code, so depth costs no time.
    """
    for part in list(_outermost_blocks(network)) or [network]:
        part.compile(dynamic=False)


def _outermost_blocks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if any(kind.__module__.startswith("udclib.blocks.") for kind in type(child).__mro__):
            yield child
        else:
            yield from _outermost_blocks(child)


def room_to_compile() -> AbstractContextManager[object]:
    """A block is compiled once for each width and kind, which is more than Dynamo expects."""
    return torch._dynamo.config.patch(recompile_limit=_COMPILED_VARIANTS)


class GraphedStep:
    """Replays ``compute``, which updates the weights and returns a loss, as one CUDA graph.

    The first calls run as usual, to let libraries choose and compile their kernels.
    """

    def __init__(self, compute: Callable[..., Tensor]) -> None:
        self.compute, self.calls = compute, 0
        self.stream = torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *batch: Tensor) -> Tensor:
        self.calls += 1
        if self.calls == _EAGER_STEPS + 1:
            self._capture(batch)
        if self.graph is None:
            # Autograd remembers streams, so these calls use the one that the capture will.
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = self.compute(*batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return loss
        for recorded, tensor in zip(self.batch, batch, strict=True):
            recorded.copy_(tensor)
        self.graph.replay()
        return self.loss

    def _capture(self, batch: tuple[Tensor, ...]) -> None:
        self.batch, graph = [tensor.clone() for tensor in batch], torch.cuda.CUDAGraph()
        try:
            # The outer block restores the stream even if ending the capture fails.
            with torch.cuda.stream(torch.cuda.current_stream()):  # noqa: SIM117
                with torch.cuda.graph(graph, stream=self.stream):
                    self.loss = self.compute(*self.batch)
        except RuntimeError as error:
            tell(f"Training goes on without a CUDA graph: {error.__context__ or error}")
            self.stream = torch.cuda.current_stream()
        else:
            self.graph = graph
