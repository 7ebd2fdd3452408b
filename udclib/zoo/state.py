"""Strict loading of stored tensors into a network."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from udclib.errors import UDCError


def check_shapes(network: nn.Module, shapes: Mapping[str, Sequence[int]], where: str) -> None:
    """Refuse stored tensors that are not exactly those of ``network``, by name and shape."""
    expected = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    faults = {
        "missing": [name for name in expected if name not in shapes],
        "unexpected": [name for name in shapes if name not in expected],
        "misshapen": [
            f"{name} (shape {tuple(shapes[name])}, expected {shape})"
            for name, shape in expected.items()
            if name in shapes and tuple(shapes[name]) != shape
        ],
    }
    found = [
        f"{len(names)} {kind} (such as {', '.join(names[:3])})"
        for kind, names in faults.items()
        if names
    ]
    if found:
        raise UDCError(f"The tensors in {where} do not fit the network: {'; '.join(found)}.")


def check_finite(state: Mapping[str, Tensor], where: str) -> None:
    """Refuse weights that hold NaN or infinity."""
    for name, tensor in state.items():
        if tensor.is_floating_point() and not tensor.isfinite().all():
            raise UDCError(f"{where}: the tensor {name} holds NaN or infinite values.")


def load_state(network: nn.Module, state: Mapping[str, Tensor], where: str) -> None:
    """Load ``state`` strictly. A network on the meta device gets float32 copies on the CPU."""
    check_shapes(network, {name: tensor.shape for name, tensor in state.items()}, where)
    slots, copies = network.state_dict(), {}
    for name, slot in slots.items():
        tensor = state[name]
        if tensor.is_floating_point() != slot.is_floating_point() or tensor.is_complex():
            raise UDCError(f"{where}: the tensor {name} is {tensor.dtype}, not {slot.dtype}.")
        dtype = torch.float32 if slot.is_meta and slot.is_floating_point() else slot.dtype
        copies[name] = tensor.to(dtype, copy=True)
    check_finite(copies, where)
    network.load_state_dict(copies, assign=any(slot.is_meta for slot in slots.values()))
