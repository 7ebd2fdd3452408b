"""A whole ``udclib restore`` process on a small file, against one that only imports PyTorch."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import SIZES, Row, compare, measure
from benchmarks.restoring import MODEL, write_inputs


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), SIZES["0.07 MP"])
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "kernels"))}

        def python(*arguments: str) -> None:
            command = [sys.executable, *arguments]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

        baseline = {"import torch": measure(partial(python, "-c", "import torch"), seconds=5)}
        line = ["-m", "udclib", "restore", "in.jpg", "-o", "out.jpg", "--overwrite", "-m"]
        call, note = partial(python, *line, MODEL), "compiles the kernels"
        yield compare("udclib restore, cold", "0.07 MP", call, baseline, note=note, warm_up=False)
        for model in (MODEL, "sgsformer-poled", "auto"):
            call = partial(python, *line, model)
            yield compare(f"udclib restore -m {model}, warm", "0.07 MP", call, baseline)
        yield compare("udclib --help", "", partial(python, "-m", "udclib", "--help"), baseline)
