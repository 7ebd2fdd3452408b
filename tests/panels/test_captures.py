import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from tools.zoo.recogniser.sources import read_stored
from udclib import UDCError, isp
from udclib.io import find_pairs
from udclib.panels import align, average_burst, check_pair, load_family, measure_shift, simulate


def linear(pixels):
    return isp.decode(torch.from_numpy(pixels[:256, 100:356]).permute(2, 0, 1)[None] / 255, "srgb")


SCENE, OTHER = linear(data.astronaut()), linear(data.coffee())


def moved(image, y, x):
    """An exact shift, by another method than the library's."""
    frequency = torch.fft.fftfreq(256)
    phase = torch.exp(-2j * torch.pi * (frequency[:, None] * y + frequency * x))
    return torch.fft.ifft2(torch.fft.fft2(image) * phase).real


@given(st.floats(-12, 12), st.floats(-12, 12), st.sampled_from([None, "GBRG"]))
def test_a_shift_is_measured_to_a_tenth_of_a_pixel_through_haze_and_noise(y, x, cfa):
    lq = simulate(
        moved(SCENE, y, x), load_family("axon30").typical(), cfa=cfa, generator=torch.Generator()
    )
    hq = isp.mosaic(SCENE, cfa) if cfa else SCENE
    assert measure_shift(lq, hq) == pytest.approx((y, x), abs=0.1)


@pytest.mark.parametrize("as_stored", [lambda x: x, lambda x: isp.mosaic(x, "RGGB")[..., :-1]])
def test_aligning_moves_the_truth_onto_the_capture(as_stored):
    lq, hq = as_stored(moved(SCENE, 2.4, -3.7)), as_stored(SCENE)
    before, after = ((x - lq)[..., 16:-16, 16:-16].std() for x in (hq, align(lq, hq)))
    assert after < before / 5


def test_a_shaky_burst_averages_to_the_scene():
    noise = 0.05 * torch.randn(9, *SCENE.shape, generator=torch.Generator())
    frames = (moved(SCENE, 0.4 * i, -0.7 * i) + noise[i] for i in range(9))
    assert (average_burst(frames) - SCENE)[..., 16:-16, 16:-16].std() < 0.05 / 2.8


def test_bad_pairs_and_bursts_are_refused_by_name():
    with pytest.raises(UDCError, match=r"cat\.png do not show the same scene"):
        check_pair(SCENE, OTHER, "cat.png")
    with pytest.raises(UDCError, match=r"cat\.png differ in size: 256x256 and 255x256"):
        check_pair(SCENE, SCENE[..., 1:], "cat.png")
    with pytest.raises(UDCError, match="same scene"):
        check_pair(SCENE * 0, SCENE, "black.png")
    with pytest.raises(UDCError, match="frames 1 and 3"):
        average_burst([SCENE, SCENE, OTHER])
    with pytest.raises(UDCError, match="at least one"):
        average_burst([])


@pytest.mark.parametrize("folder", ["toled", "poled", "axon20", "zfold3-small", "dreudc-figure"])
def test_real_pairs_pass_and_swapped_ones_do_not(real_data, folder):
    pairs = [[*map(read_stored, pair)] for pair in find_pairs(real_data / "pairs" / folder)]
    for index, (lq, hq) in enumerate(pairs):
        check_pair(lq, hq, folder)
        with pytest.raises(UDCError, match="same scene"):
            check_pair(lq, pairs[index - 1][1], folder)
