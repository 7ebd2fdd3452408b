"""Check that a wheel runs ``udclib demo`` outside the checkout: offline, and without any extra."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

EXTRAS = (
    "accelerate av gradio matplotlib onnx onnxruntime onnxscript pillow_heif sklearn tensorboard "
    "timm torchmetrics torchvision transformers triton"
)
DEMO = f"""
import sys

sys.modules.update(dict.fromkeys({EXTRAS.split()}))  # importing these now fails


def offline(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("the demo must not use the network")


sys.addaudithook(offline)
import udclib.cli

assert udclib.cli.__file__.startswith(sys.argv[1]), udclib.cli.__file__
udclib.cli.main(["demo"])
"""

with tempfile.TemporaryDirectory() as folder:
    site = str(Path(folder, "site"))
    install = [
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--target",
        site,
        sys.argv[1],
    ]
    subprocess.run([sys.executable, *install], check=True)
    environment = os.environ | {"PYTHONPATH": site}
    subprocess.run([sys.executable, "-c", DEMO, site], check=True, cwd=folder, env=environment)
    assert Path(folder, "udclib-demo.png").stat().st_size > 100_000
