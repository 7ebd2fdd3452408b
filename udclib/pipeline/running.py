"""One call of a model, which leaves the model and the caller's settings as they were."""

import copy
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.isp import mirror_pad
from udclib.kernels import strip_budget
from udclib.messages import tell
from udclib.pipeline.devices import DTYPES, Precision
from udclib.zoo import NETWORKS, Restorer

#: Takes the share of one image's work that has just been done.
Advance = Callable[[float], None]
Module = TypeVar("Module", bound=nn.Module)

_modes_lock = threading.Lock()
_borrowers: Counter[nn.Module] = Counter()
if hasattr(os, "register_at_fork"):  # a child must not inherit a held lock
    os.register_at_fork(
        before=_modes_lock.acquire,
        after_in_parent=_modes_lock.release,
        after_in_child=_modes_lock.release,
    )

_TIGHT_BUDGET = 128 << 20
_SIZE_MULTIPLE = 64  # enough for six halvings
_OWN_NETWORK = (
    "A plain module must map B x 3 x H x W to the same shape. "
    "For any other, wrap it in udclib.zoo.Restorer with its Domain."
)


@dataclass(frozen=True)
class Runner:
    """Runs ``model``, which is on ``device``, on float32 CPU tensors."""

    model: Restorer
    device: torch.device
    precision: Precision = "fp32"
    advance: Advance | None = None

    def __call__(self, x: Tensor) -> Tensor:
        """The finite result for a mosaic in the model's Bayer order, or RGB in its encoding."""
        with _in_eval_mode(self.model), _reporting(self.model.network, self.advance):
            output = self._fitting_memory(x, self.precision)
            if self.precision != "fp32" and not _is_finite(output):
                tell(f"The model overflowed in {self.precision}, so it ran again in fp32.")
                output = self._fitting_memory(x, "fp32")
        if not _is_finite(output):
            raise UDCError("The model gave NaN or infinite values. Check its weights.")
        return output

    def _fitting_memory(self, x: Tensor, precision: Precision) -> Tensor:
        try:
            return self._forward(self.model, x, self.device, precision)
        except torch.OutOfMemoryError:
            if self.device.type == "cpu":
                raise
        tell(f"The image does not fit on {self.device}; it stays in host memory. This is slower.")
        model = self.model
        # Our networks send strips of host maps to their weights. Any other must run on the host.
        network = model.network if _is_ours(model.network) else _on_host(model.network)
        split = Restorer(network, model.domain, _on_host(model.precompensation), model.residual)
        with strip_budget(_TIGHT_BUDGET):
            return self._forward(split, x, torch.device("cpu"), precision)

    def _forward(
        self, model: Restorer, x: Tensor, device: torch.device, precision: Precision
    ) -> Tensor:
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
        reduced = precision != "fp32"
        x = x.to(device, dtype)
        with torch.autocast(self.device.type, DTYPES[precision] if reduced else None, reduced):
            if _is_ours(model.network):
                output = _checked(model, _whole_job(model, x), x)
            else:
                output = _run_foreign(model, x)
        return output.to("cpu", torch.float32)


def _whole_job(model: Restorer, x: Tensor) -> Callable[[Tensor], Tensor]:
    return model.restore_rgb if x.shape[1] == 3 else model


def _run_foreign(model: Restorer, x: Tensor) -> Tensor:
    """A network with strides may take only some sizes. If it refuses this one, it is padded."""
    height, width = x.shape[2:]
    bottom, right = -height % _SIZE_MULTIPLE, -width % _SIZE_MULTIPLE
    try:
        # It may work in place, and x may be the caller's own pixels.
        return _checked(model, _whole_job(model, x), x.clone())
    except UDCError as error:
        if not (bottom or right):
            raise
        refusal = str(error)  # the error itself would keep the feature maps alive
    try:
        # Pre-compensation comes first, since its fixed patterns need the frame's own size.
        prepared = model.prepare_rgb(x) if x.shape[1] == 3 else model.prepare(x)
        padded = mirror_pad(prepared, 0, bottom, 0, right)
        return _checked(model, model.refine, padded)[..., :height, :width]
    except UDCError as error:
        raise UDCError(refusal) from error


def _checked(model: Restorer, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    try:
        output = forward(x)
    except (RuntimeError, AssertionError) as error:
        if isinstance(error, torch.OutOfMemoryError) or _is_ours(model.network):
            raise
        raise UDCError(f"The model failed: {error}\n{_OWN_NETWORK}") from error
    expected = (len(x), 1 if model.domain.output == "raw" else 3, *x.shape[2:])
    if not isinstance(output, Tensor) or output.shape != expected:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise UDCError(f"The model gave {found}, not an image of {expected}. {_OWN_NETWORK}")
    return output


def _is_ours(network: nn.Module | None) -> bool:
    return network is None or type(network) in NETWORKS.values()


def _on_host(module: Module | None) -> Module | None:
    return None if module is None else copy.deepcopy(module).cpu()


def _is_finite(x: Tensor) -> bool:
    return bool(x.sum().isfinite())  # one pass, and no mask of the image's size


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Lend out a model that is in training mode. The last thread to finish hands it back."""
    with _modes_lock:
        parts = [part for part in model.modules() if part.training or part in _borrowers]
        _borrowers.update(parts)
        for part in parts:
            part.training = False
    try:
        yield
    finally:
        with _modes_lock:
            for part in parts:
                _borrowers[part] -= 1
                if not _borrowers[part]:
                    del _borrowers[part]
                    part.training = True


@contextmanager
def _reporting(network: nn.Module | None, advance: Advance | None) -> Iterator[None]:
    """Advance by an equal share after each of the network's blocks."""
    with ExitStack() as hooks:
        if network is not None and advance is not None and _is_ours(network):
            blocks, thread = list(_blocks(network)), threading.get_ident()

            def report(*_: object) -> None:
                if threading.get_ident() == thread:
                    advance(1 / len(blocks))

            for block in blocks:
                hooks.enter_context(block.register_forward_hook(report))
        yield


def _blocks(container: nn.Module) -> Iterator[nn.Module]:
    for child in container.children():
        if isinstance(child, nn.ModuleList):
            yield from _blocks(child)
        elif isinstance(container, nn.ModuleList):
            yield child
