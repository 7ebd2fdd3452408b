"""One call of a model, which leaves the model and the caller's settings as they were."""

import copy
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from udclib.devices import DTYPES, HOST, Precision, is_out_of_memory
from udclib.errors import UDCError
from udclib.isp import CFA, Encoding
from udclib.kernels import strip_budget
from udclib.kernels.progress import watching
from udclib.messages import tell
from udclib.models.spec import CHANNELS, declared_spec
from udclib.zoo import Restorer

#: Takes the share of one image's work that has just been done.
Advance = Callable[[float], None]

_modes_lock = threading.Lock()
_borrowers: Counter[nn.Module] = Counter()
if sys.platform != "win32":  # a child must not inherit a held lock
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

    def __call__(
        self, x: Tensor, *, encoding: Encoding | None = None, cfa: CFA | None = None
    ) -> Tensor:
        """The model's finite result for ``x``."""

        def forward(model: Restorer, device: torch.device) -> Tensor:
            dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), x.dtype)
            reduced = precision != "fp32"
            with torch.autocast(self.device.type, DTYPES[precision] if reduced else None, reduced):
                output = _checked(model, x.to(device, dtype), encoding, cfa)
            return output.to("cpu", torch.float32)

        precision = self.precision
        with _in_eval_mode(self.model), _reporting(self.model, x, self.advance):
            output = self._fitting_memory(forward)
            if precision != "fp32" and not _is_finite(output):
                tell(f"The model overflowed in {precision}, so it ran again in fp32.")
                precision = "fp32"
                output = self._fitting_memory(forward)
        if not _is_finite(output):
            raise UDCError("The model gave NaN or infinite values. Check its weights.")
        return output

    def _fitting_memory(self, forward: Callable[[Restorer, torch.device], Tensor]) -> Tensor:
        """Run on the device; else with only strips on it; else on the host."""
        try:
            return forward(self.model, self.device)
        except RuntimeError as error:
            if self.device.type == "cpu" or not is_out_of_memory(error):
                raise
        tell(f"The image does not fit on {self.device}; it stays in host memory. This is slower.")
        spec = self.model.network_spec
        if spec.streams or spec.reach is not None:
            split = self.model.with_stages(copy.deepcopy(self.model.stages).cpu())
            # A subclass may have added layers that cannot take maps from the host.
            with strip_budget(_TIGHT_BUDGET), suppress(RuntimeError, UDCError):
                return forward(split, HOST)
        return forward(copy.deepcopy(self.model).cpu(), HOST)


def _checked(model: Restorer, x: Tensor, encoding: Encoding | None, cfa: CFA | None) -> Tensor:
    """The model's output. A network that declares nothing may fail in ways that need advice."""
    if model.network is None or declared_spec(model.network):
        return _as_image(model(x, encoding=encoding, cfa=cfa), model, x)

    def attempt(model: Restorer) -> Tensor:
        try:
            # It may work in place, and x may be the caller's own pixels.
            return _as_image(model(x.clone(), encoding=encoding, cfa=cfa), model, x)
        except (RuntimeError, AssertionError) as error:
            if is_out_of_memory(error):
                raise
            raise UDCError(f"The model failed: {error}\n{_OWN_NETWORK}") from error

    try:
        return attempt(model)
    except UDCError as error:
        refusal = str(error)  # the error itself would keep the feature maps alive
    # A network with strides takes only some sizes.
    padding = copy.copy(model)
    padding.network_spec = replace(model.network_spec, multiple=_SIZE_MULTIPLE)
    try:
        return attempt(padding)
    except UDCError as error:
        raise UDCError(refusal) from error


def _as_image(output: object, model: Restorer, x: Tensor) -> Tensor:
    expected = (len(x), CHANNELS[model.domain.output], *x.shape[2:])
    if not isinstance(output, Tensor) or output.shape != expected:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise UDCError(f"The model gave {found}, not an image of {expected}. {_OWN_NETWORK}")
    return output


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
def _reporting(model: Restorer, x: Tensor, advance: Advance | None) -> Iterator[None]:
    """Advance whenever one of the network's blocks has done the frame, or a strip of it."""
    network, thread = model.network, threading.get_ident()
    parts = set()
    if network is not None:
        parts = set(_blocks(network)) if model.network_spec.reach is None else {network}
    if advance is None or not parts:
        yield
        return

    def report(part: nn.Module, inputs: tuple[object, ...], _: object) -> None:
        if part in parts and threading.get_ident() == thread:
            share = 1.0
            match inputs:
                case [Tensor(shape=[_, _, rows, columns]), *_]:  # at whatever scale it works
                    share = min(rows / columns * x.shape[3] / x.shape[2], 1)
            advance(share / len(parts))

    # A hook on the blocks themselves would tell the network that its whole maps are wanted.
    with nn.modules.module.register_module_forward_hook(report), watching(advance):
        yield


def _blocks(network: nn.Module) -> Iterator[nn.Module]:
    """The members of the lists that ``network`` is, or holds directly."""
    lists = nn.ModuleList, nn.Sequential
    for child in network.children():
        if isinstance(child, lists):
            yield from _blocks(child)
        elif isinstance(network, lists):
            yield child
