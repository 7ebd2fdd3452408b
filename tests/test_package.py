"""``import udclib`` reaches everything, and loads nothing until it is asked."""

import subprocess
import sys

PROGRAM = """
import sys
import udclib

assert not {"torch", "numpy"} & set(sys.modules)
assert {"blocks", "io", "train", "evaluate"} <= set(dir(udclib))
assert not hasattr(udclib, "nothing") and not hasattr(udclib, "__main__")
assert "torch" not in sys.modules

udclib.isp.demosaic, udclib.io.read_image, udclib.blocks.SGSA, udclib.datasets.open_pairs
assert udclib.evaluate is udclib.evaluation.evaluate and udclib.train is udclib.training.train
assert all(callable(getattr(udclib, name)) for name in udclib.__all__)
assert not {"matplotlib", "numba", "timm", "torchvision", "triton"} & set(sys.modules)
"""


def test_every_part_is_reached_lazily():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
