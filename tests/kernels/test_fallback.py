"""Break what the kernels stand on: the plain form runs, and the user is told once."""

import subprocess
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from udclib import UDCError, blocks
from udclib.kernels import cuda, fallback, fast_kernels
from udclib.models import DREUDC, SGSFormer


@torch.no_grad()
def results():
    """Both networks and the blocks that they never call alone, which is every way into a kernel."""
    torch.manual_seed(0)
    sgsformer, x = SGSFormer.small(), torch.rand(1, 16, 9, 10)
    torch.nn.init.normal_(sgsformer.head.conv.weight, std=0.1)
    calls = [(sgsformer, torch.rand(1, 3, 20, 24)), (DREUDC(width=8), torch.rand(1, 1, 16, 16))]
    calls += [(blocks.FSAS(16), x), (blocks.MGFN(16), x), (blocks.TopKAttention(16, 1), x)]
    return [module.eval()(image) for module, image in calls]


@pytest.fixture
def check(caplog):
    with fast_kernels(False):
        expected = results()

    def check(*words):
        torch.testing.assert_close(results(), expected, atol=1e-4, rtol=1e-4)
        (notice,) = caplog.messages
        assert all(word in notice for word in (*words, "Plain PyTorch"))

    yield check
    fallback.failures.clear()


class Forgetful(dict):
    """Never turns a back end off, so that every kernel is tried."""

    def __contains__(self, backend):
        return sys._getframe(1).f_globals is vars(fallback) and super().__contains__(backend)


def forget_failures(monkeypatch):
    record = Forgetful()
    for module in "fallback", "switch", "cuda":
        monkeypatch.setattr(f"udclib.kernels.{module}.failures", record)


def test_every_call_of_a_cpu_kernel_may_fail_at_import(check, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("udclib.kernels.cpu.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "udclib.kernels.cpu", None)
    forget_failures(monkeypatch)
    check("CPU kernels", "ModuleNotFoundError")


def test_every_call_of_a_gpu_kernel_may_fail_at_import(check, monkeypatch):
    for name in "depthwise_layer", "dre_block", "fsas", "norm", "topk":
        monkeypatch.setitem(sys.modules, f"udclib.kernels.cuda.{name}", None)
        monkeypatch.delattr(cuda, name, raising=False)
    monkeypatch.setattr(cuda, "accepts", lambda x: True)
    with fast_kernels(False):
        check("GPU kernels")


def test_a_kernel_may_fail_at_its_call(check, monkeypatch):
    def refuse(*_, **__):
        raise TypeError("numpy() has changed")

    monkeypatch.setattr(torch.Tensor, "numpy", refuse)
    check("CPU kernels", "numpy() has changed")


@pytest.mark.parametrize(
    "private",
    [
        "torch._C._are_functorch_transforms_active",
        "torch._C._len_torch_dispatch_stack",
        "torch.autograd.forward_ad._current_level",
    ],
)
def test_torch_may_drop_what_is_private(private, check, monkeypatch):
    monkeypatch.delattr(private)
    check("CPU and GPU kernels", private.rpartition(".")[2])


PROGRAM = """
import torch
from udclib.blocks import CAAB
from udclib.kernels import fast_kernels
{breakage}
block, x = CAAB(16).requires_grad_(False), torch.rand(1, 16, 8, 8)
found = [block(x), block(x)]
with fast_kernels(False):
    assert all(torch.equal(one, block(x)) for one in found)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "breakage",
    [
        "import numba.core.caching; del numba.core.caching.IndexDataCacheFile",
        "import llvmlite.ir, udclib.kernels.cpu.simd; del llvmlite.ir.IRBuilder.shuffle_vector",
    ],
    ids=["Numba at import", "llvmlite at compilation"],
)
def test_a_changed_compiler(breakage, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-c", PROGRAM.format(breakage=breakage)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("CPU kernels cannot run here") == 1


@pytest.mark.parametrize(
    "fail",
    [
        lambda: torch.empty(2**50),
        lambda: bytearray(2**50),
        lambda: blocks.CAAB(4)(torch.zeros(1)),
    ],
    ids=["torch's memory", "Python's memory", "wrong input"],
)
def test_the_callers_own_errors_reach_them_and_leave_the_kernels_on(fail):
    with pytest.raises((RuntimeError, MemoryError, UDCError)), fallback.or_plain("CPU"):
        fail()
    assert not fallback.failures


def test_activation_checkpointing_leaves_the_kernels_on():
    def layer(x):
        with fallback.or_plain("GPU"):
            return x.sin()

    checkpoint(layer, torch.ones((), requires_grad=True), use_reentrant=False).backward()
    assert not fallback.failures
