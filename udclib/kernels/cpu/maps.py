"""Memory for the kernels: tensors seen as B x H x W x C arrays, and fresh aligned arrays."""

import math
import weakref
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from udclib.kernels.recycling import spare_buffers

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
_ALIGNMENT = 64  # bytes
_LARGE = 1 << 20
_MOST_SPARES = 2  # a CAAB alternates between two sizes


def aligned_empty(*shape: int) -> Array:
    """An uninitialised float32 array that starts on a cache line."""
    return _view(np.empty(4 * math.prod(shape) + _ALIGNMENT, np.uint8), shape)


def new_map(*shape: int) -> Array:
    """Like :func:`aligned_empty`, but it reuses a dead map's memory inside ``recycling_maps``."""
    size, spares = 4 * math.prod(shape) + _ALIGNMENT, spare_buffers.get()
    if spares is None or size < _LARGE:
        return aligned_empty(*shape)
    buffer = _take(spares, size)
    array = _view(buffer, shape)
    weakref.finalize(array.base, _give_back, weakref.ref(spares), buffer)
    return array


def _take(spares: list[Array], size: int) -> Array:
    for _ in range(len(spares)):  # by pop and append, since any thread may give one back meanwhile
        if len(buffer := spares.pop(0)) == size:
            return buffer
        spares.append(buffer)
        del buffer
    spares.clear()  # before fresh memory is taken, so that spares never raise the peak
    return np.empty(size, np.uint8)


def _give_back(owner: Any, buffer: Array) -> None:
    if (spares := owner()) is not None:
        spares.append(buffer)
        del spares[:-_MOST_SPARES]


def _view(buffer: Array, shape: tuple[int, ...]) -> Array:
    # Through a memoryview, so that the array made here, not the buffer, is the base of all views.
    offset = -buffer.ctypes.data % _ALIGNMENT
    return np.frombuffer(buffer.data, np.float32, math.prod(shape), offset).reshape(shape)


def values(x: Tensor) -> Array:
    """A tensor's values as a contiguous float32 array, without a copy if they are one already."""
    return np.ascontiguousarray((x if x.dtype == torch.float32 else x.float()).numpy(force=True))


def to_array(x: Tensor) -> Array:
    """A B x C x H x W map as a contiguous B x H x W x C array; free if it is channels-last."""
    return values(x.permute(0, 2, 3, 1).contiguous())


def to_tensor(x: Array) -> Tensor:
    """A B x H x W x C array as a channels-last B x C x H x W map that shares its memory."""
    return torch.from_numpy(x).permute(0, 3, 1, 2)
