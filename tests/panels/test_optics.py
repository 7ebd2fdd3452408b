import math

import numpy as np
import pytest
import torch

from udclib import UDCError
from udclib.panels import (
    Camera,
    layout_psf,
    load_family,
    panel_from_psf,
    psf_from_brackets,
    read_psf,
)

PITCH, OPEN, WAVELENGTHS = 168e-6, 0.25, (610e-9, 530e-9, 470e-9)


@pytest.fixture(scope="module")
def stripes():
    return layout_psf((torch.arange(16) < 16 * OPEN).float()[None], PITCH, size=801)


@pytest.mark.parametrize("channel", range(3))
def test_orders_lie_where_theory_says_with_the_strength_of_a_slit(stripes, channel):
    spacing = WAVELENGTHS[channel] * 10e-3 / PITCH / 2e-6
    profile, x = stripes[channel].sum(0), torch.arange(-400.0, 401)
    for order in (-2, -1, 0, 1, 2, 3):
        near = (x - order * spacing).abs() < spacing / 2
        weights = profile[near] ** 2
        assert (weights * x[near]).sum() / weights.sum() == pytest.approx(order * spacing, abs=0.3)
        expected = (OPEN * np.sinc(order * OPEN)) ** 2
        assert profile[near].sum() == pytest.approx(expected, rel=0.1)
    assert stripes[channel, 395:406].sum() > 0.95 * stripes[channel].sum()


def test_energy_is_conserved(stripes):
    assert stripes.min() >= 0
    assert stripes.sum((1, 2)).tolist() == pytest.approx([OPEN] * 3, rel=0.01)


def test_a_clear_display_gives_the_airy_disc():
    psf = layout_psf(torch.ones(1, 1), PITCH, Camera(pixel_size=0.5e-6), size=101)[1]
    offsets = torch.arange(-50, 51) * 0.5e-6
    within_first_ring = torch.hypot(offsets[:, None], offsets) < 1.22 * 530e-9 * 2.5
    assert psf[within_first_ring].sum() == pytest.approx(0.838, abs=0.02)


@pytest.mark.parametrize(
    ("layout", "pitch", "cause"),
    [(torch.ones(2, 2), 168, "metres"), (torch.full((2, 2), 255), PITCH, "from 0 to 1")],
)
def test_wrong_units_are_refused(layout, pitch, cause):
    with pytest.raises(UDCError, match=cause):
        layout_psf(layout, pitch)


def test_a_psf_split_into_core_and_veil_keeps_its_light_and_nearly_its_effect(stripes):
    scene = torch.zeros(1, 3, 64, 900)
    scene[..., 400:500] = 1
    exact, split = panel_from_psf(stripes), panel_from_psf(stripes, core_size=161)
    torch.testing.assert_close(split.transmittance, exact.transmittance, atol=1e-3, rtol=0)
    assert (split.blur(scene) - exact.blur(scene)).abs().max() < 0.03 * OPEN


@pytest.mark.parametrize("arrange", [lambda a: a, lambda a: a[0], lambda a: a.transpose(1, 2, 0)])
def test_a_psf_file_is_centred_and_normalised(arrange, tmp_path):
    psf = np.zeros((3, 20, 20))
    psf[:, 8, 11], psf[:, 8, 14] = 30, 10
    np.save(tmp_path / "psf.npy", arrange(psf))
    core = load_family(tmp_path / "psf.npy").typical().core
    assert core[:, 10, 10].tolist() == [0.75] * 3 and core[:, 10, 13].tolist() == [0.25] * 3


@pytest.mark.parametrize("content", [np.zeros((5, 5)), np.ones(5), np.full((5, 5), math.nan)])
def test_a_file_that_holds_no_psf_is_refused(content, tmp_path):
    np.save(tmp_path / "psf.npy", content)
    with pytest.raises(UDCError, match=r"psf\.npy"):
        read_psf(tmp_path / "psf.npy")


def bracket(psf, exposures):
    light = torch.nn.functional.pad(psf / psf.max(), (30, 50, 45, 35))[None]
    noise = 1e-3 * torch.randn(len(exposures), *light.shape, generator=torch.Generator())
    return [(0.7 * t * light + 0.02 + n).clamp(0, 1) for t, n in zip(exposures, noise, strict=True)]


@pytest.mark.parametrize("known", [True, False])
def test_brackets_recover_a_psf_over_four_decades(known):
    psf = load_family("axon30").typical().core
    psf, exposures = psf / psf.sum((1, 2), keepdim=True), [64, 1, 512, 8, 4096]
    found = psf_from_brackets(bracket(psf, exposures), exposures if known else None, psf.shape[-1])
    assert (found - psf).abs().sum((1, 2)).max() < 0.03
    faint = (psf > 1e-4 * psf.max()) & (psf < 3e-4 * psf.max())
    assert (found[faint] / psf[faint]).median() == pytest.approx(1, abs=0.03)


def test_a_bracket_that_always_clips_is_refused():
    with pytest.raises(UDCError, match="shorter exposure"):
        psf_from_brackets(bracket(load_family("axon30").typical().core, [4, 32]))
