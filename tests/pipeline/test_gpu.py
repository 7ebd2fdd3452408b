import numpy as np
import pytest
import torch

from tests.zoo import tiny
from udclib import restore

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("build", tiny.ALL)
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_gpu_gives_the_cpus_result_and_the_model_stays_where_it_is(photo, build, precision):
    model, image = build(), torch.from_numpy(photo / np.float32(255)).permute(2, 0, 1)
    restored = restore(image.cuda(), model, precision=precision)
    assert restored.is_cuda and all(tensor.is_cpu for tensor in model.state_dict().values())
    assert (restored.cpu() - restore(image, model, device="cpu")).abs().mean() < 5e-3


@pytest.mark.parametrize("build", [tiny.pseudo_raw, tiny.guided])
def test_an_image_larger_than_the_gpus_memory_is_restored_in_strips(photo, build, caplog):
    model, image = build(), np.tile(photo, (75, 60, 1))  # 28 MP, which is 330 MB as floats
    expected = restore(image, model)
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 7e8) / total)
    try:
        restored = restore(image, model)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "host memory" in caplog.text
    assert np.abs(restored.astype(np.int16) - expected).mean() < 0.1
