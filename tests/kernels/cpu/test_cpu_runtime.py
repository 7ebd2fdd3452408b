"""Threads, processes, other processors and the kernels' disk cache."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from numba.core.caching import NullCache

import udclib
from udclib.blocks import DREBlock
from udclib.kernels.cpu import jit
from udclib.kernels.cpu.simd import FEATURES
from udclib.kernels.cpu.workers import run_jobs


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(before)


@pytest.fixture
def block():
    torch.manual_seed(0)
    return DREBlock(12, None).requires_grad_(False)


def test_jobs_use_torchs_threads_and_keep_their_order(three_threads):
    meeting = threading.Barrier(min(3, os.cpu_count() + 1), timeout=30)

    def job(i):
        if i < meeting.parties:
            meeting.wait()
        return i, threading.get_ident()

    order, threads = zip(*run_jobs(job, range(20)), strict=True)
    assert order == tuple(range(20))
    assert len(set(threads)) == meeting.parties


def test_a_jobs_error_reaches_the_caller(three_threads):
    with pytest.raises(ZeroDivisionError):
        run_jobs(lambda i: 1 / (i - 7), range(20))


def test_callers_on_several_threads_get_their_own_exact_results(block, three_threads):
    inputs = [torch.randn(1, 12, 40 + i, 90) for i in range(8)]
    torch.set_num_threads(1)
    expected = [block(x) for x in inputs]
    torch.set_num_threads(3)
    with ThreadPoolExecutor(4) as callers:
        assert all(map(torch.equal, callers.map(block, inputs), expected))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_forked_data_loader_workers(block, three_threads):
    x = torch.randn(1, 12, 24, 70)
    expected = block(x)

    def collate(_):
        torch.set_num_threads(2)
        return block(x)

    loader = torch.utils.data.DataLoader(
        range(2), collate_fn=collate, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert [torch.equal(out, expected) for out in loader] == [True, True]


def run_python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], {**os.environ, **environment}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.skipif("+avx2" not in FEATURES, reason="needs an x86 processor with AVX2")
@pytest.mark.parametrize(
    ("name", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")], ids=["8", "4"]
)
def test_parity_with_fewer_lanes(name, features, tmp_path):
    tests = Path(__file__).parents[2]
    cases = f"{tests}/parity/test_parity.py", f"{tests}/models/test_dreudc.py"
    environment = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    run_python("-m", "pytest", *cases, "-k", "fast", NUMBA_CACHE_DIR=str(tmp_path), **environment)


COUNT_CACHE_HITS = """
import numpy as np
from udclib.kernels.cpu import matmul
assert matmul.pack(np.full((1, 1), 3, np.float32))[0, 1, 0] == 3
print(sum(matmul._pack.stats.cache_hits.values()))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache by XDG_CACHE_HOME")
def test_cache_of_a_read_only_package(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    skipped = shutil.ignore_patterns("__pycache__", "weights")
    package = shutil.copytree(Path(udclib.__file__).parent, tmp_path / "udclib", ignore=skipped)
    (package / "kernels/cpu/__pycache__").touch()  # unwritable even for root

    def hits(cache="cache"):
        environment = {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / cache)}
        # -P keeps the working folder, which may hold the original package, off the path.
        return int(run_python("-P", "-c", COUNT_CACHE_HITS, **environment))

    assert [hits(), hits()] == [0, 1]
    with (package / "kernels/cpu/simd.py").open("a") as helper:
        helper.write("# a new release\n")
    assert hits() == 0
    for file in (tmp_path / "cache").rglob("*.nbc"):
        file.write_bytes(b"cut short")
    assert [hits(), hits()] == [0, 1]
    assert hits("udclib/__init__.py/nowhere") == 0


def test_compiling_shows_on_a_terminal_and_only_once(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(jit, "_Cache", lambda function: NullCache())
    double = jit.kernel(lambda x: 2 * x)
    assert double(2) == 4 and "Compiling kernel" in capsys.readouterr().err
    assert double(3) == 6 and not capsys.readouterr().err
