"""Every kernel compiles for Ampere and Hopper, with the arguments that its operator passes."""

from types import SimpleNamespace

import pytest
import torch

from tests.oracles.gpu_checks import CHECKS
from udclib.blocks import DREBlock

triton = pytest.importorskip("triton")

KERNELS = {
    "sum_products", "mixing_matrix", "mix_values", "matrix_gradients", "pixel_gradients",
    "mix_patches", "patch_gradients", "convolution_gradients", "normalise", "norm_gradients",
    "enter_block", "leave_block", "convolve_layer",
}  # fmt: skip
SHARED_MEMORY = 99 * 1024  # what a block may have on the smallest GPUs since Ampere


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import JITFunction

    from udclib.kernels.cuda.depthwise_layer import gated_depthwise_convolution
    from udclib.kernels.cuda.dre_block import run_dre_block

    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: capability,  # Triton keeps one target for each device
        get_current_stream=lambda device: 0,
    )
    compiled, run = [], JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        compiled.append(run(self, *arguments, warmup=True, **options))

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(JITFunction, "run", compile_only)
    for make, dtype in CHECKS.values():
        case = make()
        result = case.triton(**case.inputs("cpu", dtype))
        result.backward(result.detach())
    for dim, beta in (8, None), (128, torch.ones(1, 128)):
        run_dre_block(DREBlock(dim), torch.ones(1, dim, 2, 2), beta)
    gated_depthwise_convolution(torch.ones(1, 64, 2, 2), torch.ones(64, 1, 3, 3))

    assert {kernel.name for kernel in compiled} == KERNELS
    for kernel in compiled:
        assert f".target sm_{capability}" in kernel.asm["ptx"] and kernel.asm["cubin"]
        assert kernel.metadata.shared <= SHARED_MEMORY, kernel.name
