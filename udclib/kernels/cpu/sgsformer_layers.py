"""SGSFormer's layers other than its transformer blocks, mostly as rearranged convolutions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from udclib.kernels.cpu.cells import cells_to_image, image_to_cells
from udclib.kernels.cpu.convolution import compose, convolve
from udclib.kernels.cpu.gates import sigmoid
from udclib.kernels.cpu.jit import kernel
from udclib.kernels.cpu.maps import Array, new_map, to_array, to_tensor, values
from udclib.kernels.cpu.matmul import matmul
from udclib.kernels.cpu.simd import LANES, address, fma, load, load_first, store, store_first
from udclib.kernels.cpu.weights import pack_expansion, weights_of
from udclib.kernels.cpu.workers import run_jobs, scratch, split_rows
from udclib.kernels.topk_attention import full_precision

_RUN = 16  # pixels at a time
_SUMMED_ROWS = 256  # in float32, before the sums go on in float64


def run_caab(block: Any, x: Tensor) -> Tensor:
    """A ``CAAB``. Its gate is known before the second convolution, and joins those weights."""
    source, (weight, bias) = to_array(x), weights_of(block.expand)
    hidden = convolve(source, *weights_of(block.reduce), gelu=True)
    mean = np.einsum("bkyx,nkyx->bn", _tap_means(hidden), weight) + bias
    with full_precision(x):
        gates = values(block.gate(torch.from_numpy(mean).float()))
    out = new_map(*source.shape)
    for i, gate in enumerate(gates):
        layer = weight * gate[:, None, None, None], bias * gate
        convolve(hidden[i, None], *layer, residual=source[i, None], out=out[i, None])
    return to_tensor(out)


def _tap_means(x: Array) -> Array:
    """The mean of what each tap of a zero-padded 3 x 3 convolution reads: B x C x 3 x 3."""
    # The upper taps never read the last row, nor the lower ones the first. Columns are alike.
    tops = range(0, x.shape[1], _SUMMED_ROWS)
    total = np.sum(run_jobs(lambda top: x[:, top : top + _SUMMED_ROWS].sum(1), tops), 0, np.float64)
    columns = np.stack([total - x[:, -1], total, total - x[:, 0]], axis=-1)
    total = columns.sum(1)
    sums = np.stack([total - columns[:, -1], total, total - columns[:, 0]], axis=-1)
    return sums / (x.shape[1] * x.shape[2])


def run_guide_transform(block: Any, x: Tensor) -> Tensor:
    """A ``GuideTransform``, with its two chained convolutions as one."""
    first, second = values(block.first.weight), values(block.second.weight)
    weight = np.ascontiguousarray(compose(second, first))
    bias = compose(second, values(block.first.bias)) + values(block.second.bias)
    layer = pack_expansion(None, weights_of(block.gate), (weight, bias))
    source = to_array(x)
    out = new_map(*source.shape)
    pixels, results = source.reshape(-1, block.dim), out.reshape(-1, block.dim)

    def run(job: tuple[int, int]) -> None:
        part = slice(*job)
        _transform(pixels[part], results[part], layer, scratch(2 * _RUN * block.dim))

    run_jobs(run, split_rows(len(pixels), multiple=64 * _RUN, most=1 << 16))
    return to_tensor(out)


@kernel
def _transform(x: Array, out: Array, layer: Array, memory: Array) -> None:
    dim, products = x.shape[1], address(memory)
    for start in range(0, len(x), _RUN):
        source, target, count = address(x[start]), address(out[start]), min(_RUN, len(x) - start)
        matmul(source, dim, layer, products, 2 * dim, count)
        for i in range(0, count * dim, dim):
            for c in range(0, dim, LANES):
                gate, value = sigmoid(load(products, 2 * i + c)), load(products, 2 * i + dim + c)
                store(target, i + c, fma(gate, value, load(source, i + c)))


def run_stem(layer: Any, image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """A ``Stem``, given the indices that pad the image."""
    cells = image_to_cells(image, rows, columns, layer.cell)
    return to_tensor(convolve(cells, *weights_of(layer.conv)))


def run_head(layer: Any, x: Tensor, image: Tensor) -> Tensor:
    """A ``Head``."""
    cells = convolve(to_array(x), *weights_of(layer.conv))
    return torch.from_numpy(cells_to_image(cells, layer.cell, new_map(*image.shape))).add_(image)


def run_refine_step(projection: Any, x: Tensor, coarser: Tensor | None) -> Tensor:
    """``projection(x)``, or ``x`` without one, plus ``coarser`` at twice its size."""
    fine = to_array(x) if projection is None else convolve(to_array(x), *weights_of(projection))
    if coarser is None:
        return to_tensor(fine)
    out = new_map(*fine.shape) if projection is None else fine
    rows = [part.reshape(-1, *part.shape[2:]) for part in (fine, to_array(coarser), out)]
    run_jobs(
        lambda job: _add_enlarged(*rows, *job), split_rows(len(rows[0]), multiple=64, most=256)
    )
    return to_tensor(out)


@kernel
def _add_enlarged(fine: Array, coarse: Array, out: Array, start: int, stop: int) -> None:
    _, width, dim = fine.shape
    for y in range(start, stop):
        source, other, target = address(fine[y]), address(coarse[y // 2]), address(out[y])
        for x in range(width):
            for c in range(0, dim, LANES):
                value = load_first(source, x * dim + c, dim - c, 0.0)
                value += load_first(other, x // 2 * dim + c, dim - c, 0.0)
                store_first(target, x * dim + c, dim - c, value)
