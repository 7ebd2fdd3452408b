import pytest
import torch
from skimage.metrics import structural_similarity

from tests.training import tiny
from udclib.training import Loss, PerceptualLoss, psnr_loss, ssim_loss, symmetric_triplet_loss
from udclib.training.losses import ImageLoss
from udclib.training.representations import equalise_colours


def test_the_triplet_loss_is_the_papers():
    z = 0.5 * torch.randn(5, 2, 2, 3, generator=torch.Generator().manual_seed(0))
    terms = [
        max((s[0, i] - s[1, i]).norm() ** 2 - (s[0, i] - s[0, 1 - i]).norm() ** 2 + 1, 0)
        for s in z
        for i in (0, 1)
    ]
    assert 0 in terms
    assert symmetric_triplet_loss(z) == pytest.approx(float(sum(terms)) / 5, rel=1e-5)


def test_psnr_and_ssim_losses():
    a, b = tiny.scene(0)[None], tiny.scene(1)[None]
    assert psnr_loss(a + 0.1, a) == pytest.approx(-20, abs=0.01)
    assert psnr_loss(a, a) == pytest.approx(-50)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    expected = structural_similarity(a[0].numpy(), b[0].numpy(), channel_axis=0, **options)
    assert ssim_loss(a, b) == pytest.approx(1 - expected, abs=1e-4)


def test_left_out_pixels_add_no_loss():
    loss, output = ImageLoss([]), tiny.scene(0)[None]
    target = output.clone()
    target[..., 20:30] = torch.nan
    assert loss(Loss(l1=1, ssim=1), output, target) == 0
    assert loss(Loss(l1=2), output, target + 0.1).item() == pytest.approx(0.2 * 54 / 64)


def test_equalised_crops_lose_their_colour():
    crops, cast = tiny.scene(0)[None], torch.tensor([0.5, 0.4, 0.1])[:, None, None]
    torch.testing.assert_close(equalise_colours(crops * cast), equalise_colours(crops))
    torch.testing.assert_close(equalise_colours(crops, crops * cast), crops * cast)
    sites = torch.tensor([[0.5, 0.1], [0.4, 0.5]]).repeat(24, 32)
    torch.testing.assert_close(
        equalise_colours(crops[:, :1] * sites), equalise_colours(crops[:, :1])
    )


@pytest.mark.slow
def test_the_perceptual_loss_with_the_real_vgg16():
    loss, target = PerceptualLoss(), tiny.scene(0)[None]
    near = torch.lerp(target, tiny.scene(1), 0.1).requires_grad_()
    assert loss(target, target) == 0 < loss(near, target) < loss(tiny.scene(1)[None], target)
    loss(near, target).backward()
    assert loss(near - 0.01 * near.grad.sign(), target) < loss(near, target)
    assert all(parameter.grad is None for parameter in loss.parameters())
