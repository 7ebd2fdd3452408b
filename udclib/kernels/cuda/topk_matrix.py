"""Triton kernels for the small step of top-k attention, from a head's sums to its matrix.

One program handles one head of one image. ``statistics`` holds, for each, the Gram matrix and two
rows with the energies of the queries and keys. ``counts`` holds a byte for each branch.
"""

# Triton compiles annotations into the signature, so only constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from udclib.kernels.cuda import MIN_SQUARED_NORM

_MIN_ENERGY = tl.constexpr(MIN_SQUARED_NORM)


@triton.jit
def _load_statistics(statistics, BLOCK: tl.constexpr):
    """The cosines, and the clamped energies as a column and a row."""
    index = tl.arange(0, BLOCK)
    statistics += tl.program_id(0) * (BLOCK + 2) * BLOCK
    gram = tl.load(statistics + index[:, None] * BLOCK + index[None, :])
    query_energy = tl.maximum(tl.load(statistics + BLOCK * BLOCK + index), _MIN_ENERGY)[:, None]
    key_energy = tl.maximum(tl.load(statistics + (BLOCK + 1) * BLOCK + index), _MIN_ENERGY)[None, :]
    return gram / tl.sqrt_rn(query_energy) / tl.sqrt_rn(key_energy), query_energy, key_energy


@triton.jit
def _exponentials_and_ranks(logits, HEAD: tl.constexpr, BLOCK: tl.constexpr, RANKED: tl.constexpr):
    """Every branch keeps its row's maximum, so one exponential serves them all."""
    column = tl.arange(0, BLOCK)[None, :]
    logits = tl.where(column < HEAD, logits, float("-inf"))
    rank = tl.zeros((BLOCK, BLOCK), tl.int32)
    if RANKED:
        for index in range(HEAD):
            other = tl.sum(tl.where(column == index, logits, 0.0), 1)[:, None]
            rank += ((other > logits) | ((other == logits) & (index < column))).to(tl.int32)
    return tl.exp(logits - tl.max(logits, 1)[:, None]), rank


@triton.jit
def _branch(exponentials, rank, blend, counts, branch: tl.constexpr):
    """One branch's softmax and its weight. Dense attention is one branch of weight 1."""
    weight = 1.0
    if blend is not None:
        exponentials = tl.where(rank < ((counts >> (8 * branch)) & 255), exponentials, 0.0)
        weight = tl.load(blend + branch).to(tl.float32)
    return exponentials / tl.sum(exponentials, 1)[:, None], weight


@triton.jit
def _attention(exponentials, rank, blend, counts, BRANCHES: tl.constexpr):
    attention = tl.zeros_like(exponentials)
    for branch in tl.static_range(BRANCHES):
        softmax, weight = _branch(exponentials, rank, blend, counts, branch)
        attention += weight * softmax
    return attention


@triton.jit
def _head_columns(start, HEADS: tl.constexpr, HEAD: tl.constexpr, BLOCK: tl.constexpr):
    """Offsets and mask of this head's columns in 16 rows of a d x d matrix."""
    row, column = start + tl.arange(0, 16)[:, None], tl.arange(0, BLOCK)[None, :]
    offsets = row * HEADS * HEAD + tl.program_id(0) % HEADS * HEAD + column
    return offsets, (row < HEADS * HEAD) & (column < HEAD)


@triton.jit(do_not_specialize=["counts"])
def mixing_matrix(
    statistics, temperature, projection, blend, counts, matrix,
    HEADS: tl.constexpr, HEAD: tl.constexpr, BLOCK: tl.constexpr, BRANCHES: tl.constexpr,
):  # fmt: skip
    """``matrix[image, :, head] = projection[:, head] @ attention``."""
    dim: tl.constexpr = HEADS * HEAD
    cosines, _, _ = _load_statistics(statistics, BLOCK)
    logits = cosines * tl.load(temperature + tl.program_id(0) % HEADS).to(tl.float32)
    exponentials, rank = _exponentials_and_ranks(logits, HEAD, BLOCK, blend is not None)
    attention = _attention(exponentials, rank, blend, counts, BRANCHES)
    matrix += (tl.program_id(0) // HEADS).to(tl.int64) * dim * dim
    for start in range(0, dim, 16):
        offsets, inside = _head_columns(start, HEADS, HEAD, BLOCK)
        weights = tl.load(projection + offsets, inside, other=0.0).to(tl.float32)
        tl.store(matrix + offsets, tl.dot(weights, attention, input_precision="ieee"), inside)


@triton.jit(do_not_specialize=["counts"])
def matrix_gradients(
    statistics, temperature, projection, blend, counts, d_matrix,
    d_statistics, d_temperature, d_projection, d_blend,
    HEADS: tl.constexpr, HEAD: tl.constexpr, BLOCK: tl.constexpr, BRANCHES: tl.constexpr,
):  # fmt: skip
    """Back from ``d_matrix`` (B x heads x d x BLOCK). Parameters get a term for each image."""
    dim: tl.constexpr = HEADS * HEAD
    slot, index = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    cosines, query_energy, key_energy = _load_statistics(statistics, BLOCK)
    scale = tl.load(temperature + slot % HEADS).to(tl.float32)
    exponentials, rank = _exponentials_and_ranks(cosines * scale, HEAD, BLOCK, blend is not None)
    attention = _attention(exponentials, rank, blend, counts, BRANCHES)

    d_matrix += slot * dim * BLOCK
    d_projection += slot // HEADS * dim * dim
    d_attention = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, dim, 16):
        offsets, inside = _head_columns(start, HEADS, HEAD, BLOCK)
        weights = tl.load(projection + offsets, inside, other=0.0).to(tl.float32)
        row = start + tl.arange(0, 16)[:, None]
        dm = tl.load(d_matrix + row * BLOCK + index[None, :], inside, other=0.0)
        d_attention += tl.dot(tl.trans(weights), dm, input_precision="ieee")
        d_weights = tl.dot(dm, tl.trans(attention), input_precision="ieee")
        tl.store(d_projection + offsets, d_weights, inside)

    d_logits = tl.zeros((BLOCK, BLOCK), tl.float32)
    for branch in tl.static_range(BRANCHES):
        softmax, weight = _branch(exponentials, rank, blend, counts, branch)
        expected = tl.sum(d_attention * softmax, 1)
        d_logits += weight * softmax * (d_attention - expected[:, None])
        tl.store(d_blend + slot * BRANCHES + branch, tl.sum(expected, 0))
    tl.store(d_temperature + slot, tl.sum(tl.sum(d_logits * cosines, 1), 0))

    d_cosines = d_logits * scale
    d_gram = d_cosines / tl.sqrt_rn(query_energy) / tl.sqrt_rn(key_energy)
    d_log_energy = d_cosines * cosines / -2
    d_query = tl.where(query_energy > _MIN_ENERGY, d_log_energy / query_energy, 0.0)
    d_key = tl.where(key_energy > _MIN_ENERGY, d_log_energy / key_energy, 0.0)
    d_statistics += slot * (BLOCK + 2) * BLOCK
    tl.store(d_statistics + index[:, None] * BLOCK + index[None, :], d_gram)
    tl.store(d_statistics + BLOCK * BLOCK + index, tl.sum(d_query, 1))
    tl.store(d_statistics + (BLOCK + 1) * BLOCK + index, tl.sum(d_key, 0))
