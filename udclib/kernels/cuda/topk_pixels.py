"""Triton kernels of top-k attention that pass over the pixels.

Maps come as a pointer and the step between pixels; results have no gaps. All arithmetic is in
fp32, with products on tensor cores at nearly that precision (``tf32x3``). There are no atomic
additions, so runs repeat exactly.
"""

# Triton compiles annotations into the signature, so only constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl


@triton.jit
def _load(table, step, pixel, channel, inside):
    pointers = table + pixel[:, None] * step + channel[None, :]
    return tl.load(pointers, inside, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["pixels", "chunk_size", "chunks"])
def sum_products(
    left, left_step, right, right_step, guide, guide_step, partials, pixels, chunk_size, chunks,
    HEADS: tl.constexpr, HEAD: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr,
    WITHIN_HEAD: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Sum ``left^T (right * guide)`` over one chunk of pixels, for one head of ``right``.

    ``WITHIN_HEAD`` takes the same head of ``left``, and appends two rows with the sums of squares:
    partials is B x chunks x heads x (BLOCK + 2) x BLOCK. Otherwise each program takes ``ROWS``
    channels of ``left``: partials is B x chunks x heads x d x BLOCK.
    """
    slot = tl.program_id(0).to(tl.int64)
    head, chunk, image = slot % HEADS, slot // HEADS % chunks, slot // HEADS // chunks
    column = tl.arange(0, BLOCK)
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    left_channel = head * HEAD + row if WITHIN_HEAD else row
    left_inside = row < (HEAD if WITHIN_HEAD else HEADS * HEAD)

    products = tl.zeros((ROWS, BLOCK), tl.float32)
    left_squares = tl.zeros((TILE, ROWS), tl.float32)
    right_squares = tl.zeros((TILE, BLOCK), tl.float32)
    for start in range(0, chunk_size, TILE):
        pixel = chunk * chunk_size + start + tl.arange(0, TILE)
        in_image = (pixel < pixels)[:, None]
        pixel += image * pixels
        inside = in_image & (column < HEAD)[None, :]
        a = _load(left, left_step, pixel, left_channel, in_image & left_inside[None, :])
        b = _load(right, right_step, pixel, head * HEAD + column, inside)
        if guide is not None:
            b *= _load(guide, guide_step, pixel, head * HEAD + column, inside)
        products += tl.dot(tl.trans(a), b, input_precision="tf32x3")
        if WITHIN_HEAD:
            left_squares += a * a
            right_squares += b * b

    if WITHIN_HEAD:
        partials += slot * (BLOCK + 2) * BLOCK
        tl.store(partials + row[:, None] * BLOCK + column[None, :], products)
        tl.store(partials + BLOCK * BLOCK + column, tl.sum(left_squares, 0))
        tl.store(partials + (BLOCK + 1) * BLOCK + column, tl.sum(right_squares, 0))
    else:
        partials += slot * HEADS * HEAD * BLOCK
        tl.store(partials + row[:, None] * BLOCK + column[None, :], products, left_inside[:, None])


@triton.jit
def _tile_of_pixels(index, pixels, TILE: tl.constexpr):
    """The image of tile ``index``, its rows of the table, and which of them exist."""
    per_image = tl.cdiv(pixels, TILE)
    image = (index // per_image).to(tl.int64)
    pixel = index % per_image * TILE + tl.arange(0, TILE)
    return image, image * pixels + pixel, (pixel < pixels)[:, None]


@triton.jit(do_not_specialize=["pixels"])
def mix_values(
    matrix, value, value_step, guide, guide_step, residual, residual_step, result, pixels,
    DIM: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """``result = residual + matrix (value * guide)`` for a tile of pixels and output channels."""
    groups: tl.constexpr = (DIM + OUTPUTS - 1) // OUTPUTS
    image, pixel, in_image = _tile_of_pixels(tl.program_id(0) // groups, pixels, TILE)
    output = tl.program_id(0) % groups * OUTPUTS + tl.arange(0, OUTPUTS)
    matrix += image * DIM * DIM

    mixed = tl.zeros((TILE, OUTPUTS), tl.float32)
    for start in range(0, DIM, INPUTS):
        channel = start + tl.arange(0, INPUTS)
        exists = (channel < DIM)[None, :]
        guided = _load(value, value_step, pixel, channel, in_image & exists)
        if guide is not None:
            guided *= _load(guide, guide_step, pixel, channel, in_image & exists)
        weights = _load(matrix, DIM, output, channel, (output < DIM)[:, None] & exists)
        mixed += tl.dot(guided, tl.trans(weights), input_precision="tf32x3")

    inside = in_image & (output < DIM)[None, :]
    if residual is not None:
        mixed += _load(residual, residual_step, pixel, output, inside)
    tl.store(result + pixel[:, None] * DIM + output[None, :], mixed, inside)


@triton.jit(do_not_specialize=["pixels"])
def pixel_gradients(
    d_result, d_result_step, query, query_step, key, key_step, value, value_step, guide, guide_step,
    matrix, d_statistics, d_query, d_key, d_value, d_guide, pixels,
    HEADS: tl.constexpr, HEAD: tl.constexpr, BLOCK: tl.constexpr, OUTPUTS: tl.constexpr,
    GUIDE_KEYS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """The gradients of all four maps, for a tile of pixels and one head."""
    dim: tl.constexpr = HEADS * HEAD
    image, pixel, in_image = _tile_of_pixels(tl.program_id(0) // HEADS, pixels, TILE)
    head, column = tl.program_id(0) % HEADS, tl.arange(0, BLOCK)
    channel, in_head = head * HEAD + column, (column < HEAD)[None, :]
    inside = in_image & in_head
    matrix += image * dim * dim

    dv = tl.zeros((TILE, BLOCK), tl.float32)
    for start in range(0, dim, OUTPUTS):
        output = start + tl.arange(0, OUTPUTS)
        dy = _load(d_result, d_result_step, pixel, output, in_image & (output < dim)[None, :])
        weights = _load(matrix, dim, output, channel, (output < dim)[:, None] & in_head)
        dv += tl.dot(dy, weights, input_precision="tf32x3")

    d_statistics += (image * HEADS + head) * (BLOCK + 2) * BLOCK
    d_gram = tl.load(d_statistics + column[:, None] * BLOCK + column[None, :])
    d_query_energy = tl.load(d_statistics + BLOCK * BLOCK + column)[None, :]
    d_key_energy = tl.load(d_statistics + (BLOCK + 1) * BLOCK + column)[None, :]
    q = _load(query, query_step, pixel, channel, inside)
    k = _load(key, key_step, pixel, channel, inside)
    guided_k = k
    if guide is not None:
        s = _load(guide, guide_step, pixel, channel, inside)
        if GUIDE_KEYS:
            guided_k = k * s
    dq = tl.dot(guided_k, tl.trans(d_gram), input_precision="tf32x3") + 2 * d_query_energy * q
    dk = tl.dot(q, d_gram, input_precision="tf32x3") + 2 * d_key_energy * guided_k

    offsets = pixel[:, None] * dim + channel[None, :]
    if guide is not None:
        ds = dv * _load(value, value_step, pixel, channel, inside)
        dv *= s
        if GUIDE_KEYS:
            ds += dk * k
            dk *= s
        tl.store(d_guide + offsets, ds, inside)
    tl.store(d_query + offsets, dq, inside)
    tl.store(d_key + offsets, dk, inside)
    tl.store(d_value + offsets, dv, inside)
