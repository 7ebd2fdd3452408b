import pytest
import torch
import torch.nn.functional as F

from udclib.panels.inverse.denoising import _reduced, remove_noise


def image(height, width):
    return torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (33, 20)])
def test_an_octave_is_reduced_with_binomial_weights(size):
    taps = torch.tensor([1, 3, 3, 1]) / 8
    padded = F.pad(image(*size), (1, 2, 1, 2), mode="replicate")
    expected = F.conv2d(padded, taps.outer(taps).expand(3, 1, 4, 4), stride=2, groups=3)
    torch.testing.assert_close(_reduced(image(*size)), expected)


def test_denoising_leaves_its_input_alone_and_passes_gradients():
    noisy = image(41, 30).requires_grad_()
    result = remove_noise(noisy, torch.full((6, 3, 3), 0.02))
    assert torch.equal(noisy, image(41, 30)) and result.std() < noisy.std() / 2
    result.sum().backward()
    assert noisy.grad.mean().item() == pytest.approx(1, abs=0.1)
