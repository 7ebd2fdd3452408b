"""The zoo's GPU benchmark, rehearsed on the CPU so that it cannot waste a rented machine."""

import subprocess
import sys

import pytest


@pytest.mark.slow
def test_it_times_a_checkpoint_of_each_kind(pytestconfig):
    models = "dreudc-axon30", "sgsformer-toled"
    command = [sys.executable, "-m", "benchmarks.gpu.zoo", *models, "--device", "cpu"]
    command += ["--size", "96", "128"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.split(":")[0] for line in done.stdout.splitlines()] == [
        f"zoo {model}, 128 x 96" for model in models
    ]
