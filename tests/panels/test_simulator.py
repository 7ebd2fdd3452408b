import pytest
import torch

from udclib import UDCError, isp
from udclib.panels import Noise, Panel, load_family, simulate, simulate_pair


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def clear_panel(**settings):
    return Panel(torch.ones(3, 1, 1), **settings)


def test_the_seed_decides_and_the_global_generator_is_left_alone():
    scene, panel = torch.rand(2, 3, 33, 47), load_family("axon30").typical()
    state = torch.get_rng_state()
    first, again, other = (simulate(scene, panel, generator=seeded(s)) for s in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_first_sgsformer_model_is_gain_then_convolution():
    scene, kernel = torch.rand(1, 3, 20, 24), torch.rand(3, 3, 5) / 15
    lq, hq = simulate_pair(scene, Panel(kernel), encoding="linear", gain=0.4)
    expected = torch.conv2d(0.4 * scene, kernel.flip(1, 2)[:, None], groups=3)
    torch.testing.assert_close(lq[..., 1:-1, 2:-2], expected)
    assert torch.equal(hq, scene)


def test_second_sgsformer_model_clips_at_500_and_tone_maps():
    scene = torch.zeros(1, 3, 9, 9)
    scene[..., 4, 4] = 2000
    lq, hq = simulate_pair(
        scene, Panel(torch.tensor([0.001, 0.998, 0.001]).expand(3, 1, 3)), encoding="reinhard"
    )
    assert lq[0, 0, 4, 3:6].tolist() == pytest.approx([2 / 2.25, 500 / 500.25, 2 / 2.25], abs=1e-4)
    assert hq.max() == pytest.approx(500 / 500.25)


def test_flare_comes_from_light_above_the_clipping_level():
    scene, panel = torch.zeros(1, 3, 96, 96), load_family("axon30").typical()
    scene[..., 44:52, 44:52] = 200
    flared, plain = (simulate(s, panel, generator=seeded()) for s in (scene, scene.clamp(max=1)))
    assert flared.max() == 1
    assert flared[..., 24:36, 40:56].mean() > 30 * plain[..., 24:36, 40:56].mean()


@pytest.mark.parametrize("cfa", isp.CFAS)
def test_a_mosaic_has_white_noise_of_the_stated_variance_before_white_balance(cfa):
    panel = clear_panel(noise=Noise((1e-3,) * 3, (0.01,) * 3))
    scene = torch.full((1, 3, 256, 256), 0.4)
    lq, hq = simulate_pair(scene, panel, cfa=cfa, white_balance=(2, 1, 1.6), generator=seeded())
    for colour, plane in zip(cfa, isp.pack(lq)[0], strict=True):
        level = {"R": 0.2, "G": 0.4, "B": 0.25}[colour]
        assert plane.mean() == pytest.approx(level, abs=1e-3)
        assert plane.var() == pytest.approx(1e-3 * level + 1e-4, rel=0.05)
    noise = lq - hq
    assert abs((noise[..., 1:] * noise[..., :-1]).mean() / noise.var()) < 0.02


def test_rgb_noise_is_correlated_by_demosaicing():
    panel = clear_panel(noise=Noise(read=(0.02,) * 3))
    noise = simulate(torch.full((1, 3, 128, 128), 0.5), panel, generator=seeded()) - 0.5
    assert (noise[..., 1:] * noise[..., :-1]).mean() / noise.var() > 0.25


@pytest.mark.parametrize("scene", [torch.ones(3, 8, 8), torch.ones(1, 3, 8, 8, dtype=torch.uint8)])
def test_what_is_no_scene_is_refused(scene):
    with pytest.raises(UDCError, match="B x 3 x H x W"):
        simulate(scene, clear_panel())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_agrees_with_the_cpu_up_to_noise():
    scene, family = torch.rand(1, 3, 128, 128), load_family("random")
    cpu, gpu = (family.sample(seeded(), device) for device in ("cpu", "cuda"))
    torch.testing.assert_close(gpu.expose(scene.cuda()).cpu(), cpu.expose(scene), atol=2e-3, rtol=0)
    first, again = (simulate(scene.cuda(), gpu, generator=seeded()) for _ in range(2))
    assert torch.equal(first, again)


def test_a_higher_iso_has_the_noise_of_fewer_electrons():
    noise, level = Noise((1e-4,) * 3, (1e-3,) * 3), torch.full((1, 3, 1, 1), 0.2)
    torch.testing.assert_close(
        noise.scaled(16, 16).variance(level), 16**2 * noise.variance(level / 16)
    )
