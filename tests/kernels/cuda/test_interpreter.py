"""The Triton kernels' logic, run on the CPU by Triton's interpreter."""

import functools
import json
import os
import subprocess
import sys

import pytest

from tests.kernels.cuda.interpreted import QUICK, SLOW

pytest.importorskip("triton")


@functools.cache
def failures(group, root):
    code = f"from tests.kernels.cuda.interpreted import main; main({group!r})"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    run = subprocess.run(
        [sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", QUICK)
def test_results_and_gradients_match_the_fp64_oracle(name, pytestconfig):
    failure = failures("quick", pytestconfig.rootpath)[name]
    assert failure is None, failure


@pytest.mark.slow
@pytest.mark.parametrize("name", SLOW)
def test_operators_compose_with_pytorch(name, pytestconfig):
    failure = failures("slow", pytestconfig.rootpath)[name]
    assert failure is None, failure
