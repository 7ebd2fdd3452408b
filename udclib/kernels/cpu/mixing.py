"""The small step between the two passes of an attention over channels: ``mixing_matrix``."""

from typing import Any

import numpy as np

from udclib.kernels.cpu.jit import kernel
from udclib.kernels.cpu.maps import Array, aligned_empty, values
from udclib.kernels.cpu.simd import LANES, address, fma, load, splat, store
from udclib.kernels.cpu.weights import pack_layer
from udclib.kernels.cuda import MIN_SQUARED_NORM


def mixing_matrices(layer: Any, sums: Array) -> Array:
    """For each image, the packed layer that maps a ``ChannelAttention``'s values to its output.

    ``sums`` is B x heads x c x (c + 2): a Gram matrix, then the energies of queries and keys.
    """
    projection = pack_layer(layer.project)
    matrices = aligned_empty(len(sums), *projection.shape)
    for attention, matrix in zip(_attention(layer, sums), matrices, strict=True):
        _project(projection, attention.astype(np.float32, order="C"), matrix)
    return matrices


def _attention(layer: Any, sums: Array) -> Array:
    norms = np.sqrt(np.maximum(sums[..., -2:], MIN_SQUARED_NORM))
    with np.errstate(all="ignore"):  # NaN passes in silence, as it does in PyTorch
        cosines = sums[..., :-2] / norms[..., :, None, 0] / norms[..., None, :, 1]
        logits = cosines * values(layer.temperature)[:, None, None]
        # Every branch keeps its row's maximum, so one exponential serves them all.
        scores = np.exp(logits - logits.max(-1, keepdims=True))
        if layer.blend is None:
            return scores / scores.sum(-1, keepdims=True)
        rank = (-logits).argsort(kind="stable").argsort()
        kept = scores[..., None] * (rank[..., None] < layer.counts)
        return (kept * (values(layer.blend) / kept.sum(-2, keepdims=True))).sum(-1)


@kernel
def _project(projection: Array, attention: Array, out: Array) -> None:
    """``out[:, head] = projection[:, head] @ attention[head]``, between packed layers."""
    heads, size, _ = attention.shape
    for panel in range(len(projection)):
        source, target = address(projection[panel]), address(out[panel])
        store(target, 0, 0.0)
        for head in range(heads):
            first = 1 + head * size
            for key in range(size):
                total = splat(0.0)
                for query in range(size):
                    weight = load(source, (first + query) * LANES)
                    total = fma(weight, attention[head, query, key], total)
                store(target, (first + key) * LANES, total)
