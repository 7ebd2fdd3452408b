"""Check the Triton kernels on this machine's GPU, then time them and the zoo."""

import argparse
import os
import re

os.environ.pop("UDCLIB_TRITON", None)
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the jobs fill the cores already

import torch

from benchmarks.gpu import zoo
from benchmarks.gpu.jobs import NAMES, run_jobs

parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
parser.add_argument("--only", default="", metavar="REGEX", help="run the jobs that match")
parser.add_argument("--compile-seconds", type=float, default=1800, help="drop slower jobs")
parser.add_argument("--profile", action="store_true", help="list the busiest kernels")
options = parser.parse_args()
if not torch.cuda.is_available():
    parser.error("PyTorch finds no CUDA device")
names = [name for name in NAMES if re.search(options.only, name)]
models = [model for name, model in zoo.NAMES.items() if re.search(options.only, name)]
if not names and not models:
    parser.error(f"no job matches. They are: {'; '.join([*NAMES, *zoo.NAMES])}")
print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
kernels_passed = not names or run_jobs(names, options.compile_seconds, options.profile)
zoo_passed = zoo.time_zoo(models, "cuda", profile=options.profile)
raise SystemExit(not (kernels_passed and zoo_passed))
