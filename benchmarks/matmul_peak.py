"""The most that this machine's matrix products reach in float32, on all of PyTorch's threads."""

import numpy as np
import torch

from benchmarks.harness import measure
from udclib.kernels.cpu.jit import kernel
from udclib.kernels.cpu.maps import Array, aligned_empty
from udclib.kernels.cpu.matmul import matmul, pack
from udclib.kernels.cpu.simd import LANES, address
from udclib.kernels.cpu.workers import run_jobs

_PIXELS, _INPUTS, _OUTPUTS, _REPEATS = 16, 112, 3 * LANES, 20_000


def peak_flops() -> float:
    """The better of ``torch.matmul`` on large matrices and our product on ones in the L1 cache."""
    square, threads = torch.rand(2048, 2048), torch.get_num_threads()
    layer = pack(np.ones((_OUTPUTS, _INPUTS), np.float32))

    def job(_: int) -> None:
        x = aligned_empty(_PIXELS, _INPUTS)
        x.fill(1)
        _repeat(x, layer, aligned_empty(_PIXELS, _OUTPUTS))

    ours = measure(lambda: run_jobs(job, range(threads))).seconds
    return max(
        2 * len(square) ** 3 / measure(lambda: square @ square).seconds,
        2 * _PIXELS * _INPUTS * _OUTPUTS * _REPEATS * threads / ours,
    )


@kernel
def _repeat(x: Array, layer: Array, out: Array) -> None:
    for _ in range(_REPEATS):
        matmul(address(x), x.shape[1], layer, address(out), out.shape[1], len(x))
