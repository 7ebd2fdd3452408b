import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.io.raw_files import X_TRANS, cell, counts, make_dng, sample, scene
from udclib import io

READ_AFTER_FORK = """
import os, signal, sys
from udclib import io

expected = io.read_image(sys.argv[1]).pixels
if not os.fork():
    signal.alarm(60)
    errors = [abs(io.read_image(sys.argv[1]).pixels - expected).max() for _ in range(2)]
    os._exit(int(max(errors) > 0.01))
sys.exit(bool(os.wait()[1]))
"""


def test_threads_give_the_same_pixels(tmp_path):
    paths = [make_dng(tmp_path / "a.dng", counts(sample(scene(), cell("RGGB"))), cell("RGGB"))]
    for suffix in (".jpg", ".png", ".tif", ".webp"):
        paths.append(tmp_path / f"a{suffix}")
        io.write_image(paths[-1], scene(), encoding="linear")
    with ThreadPoolExecutor(4) as threads:
        images = list(threads.map(io.read_image, paths * 8))
    for path, image in zip(paths * 8, images, strict=True):
        assert np.array_equal(image.pixels, io.read_image(path).pixels)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
def test_libraw_does_not_hang_in_a_forked_worker(tmp_path, monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):  # LibRaw may share PyTorch's OpenMP
        monkeypatch.setenv(name, "2")
    light = scene(600, 600).clip(0.05, 0.4)
    path = make_dng(tmp_path / "a.dng", counts(sample(light, X_TRANS)), X_TRANS)
    assert subprocess.run([sys.executable, "-c", READ_AFTER_FORK, path]).returncode == 0
