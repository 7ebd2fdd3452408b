import gc
import multiprocessing
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from udclib import restore

pytestmark = pytest.mark.slow


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_workers_give_the_parents_result(phone):
    images = list(np.random.default_rng(0).random((4, 200, 300, 3), np.float32))
    expected = [restore(image, phone) for image in images]  # the thread pools now exist
    loader = DataLoader(
        images,
        batch_size=None,
        collate_fn=lambda image: torch.from_numpy(restore(image, phone)),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    np.testing.assert_allclose(torch.stack(list(loader)), expected, atol=1e-5)


POOL = """
import multiprocessing, numpy, torch, udclib
torch.set_num_threads(2)
image = numpy.random.default_rng(0).random((400, 600, 3), numpy.float32)
def work(_):
    return udclib.restore(image, "poled", frame="crop")
expected = work(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    for found in pool.map_async(work, range(2)).get(60):
        numpy.testing.assert_allclose(found, expected, atol=1e-4)
assert torch.get_num_threads() == 2
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_pool_works_after_a_restore_on_several_threads():
    subprocess.run([sys.executable, "-c", POOL], check=True)


def test_two_hundred_calls_of_many_sizes_do_not_grow_memory(phone):
    def resident_after(calls):
        for call in calls:
            restore(np.full((400 - call, 200 + call // 2, 3), 90, np.uint8), phone)
        gc.collect()
        return psutil.Process().memory_info().rss

    before = resident_after(range(50))
    assert resident_after(range(50, 250)) - before < 50e6  # one image kept per call is 150 MB
