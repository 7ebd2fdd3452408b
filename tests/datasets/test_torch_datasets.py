"""``RealPairs`` and ``SimulatedPairs`` in a researcher's own loop."""

import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data
from torch.utils.data import DataLoader

from udclib import UDCError, isp
from udclib.datasets import Pair, RealPairs, SimulatedPairs
from udclib.evaluation import psnr
from udclib.panels import Noise, Panel

SMALL = {"frame": (64, 96), "length": 16}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name in "astronaut", "coffee":
        Image.fromarray(getattr(data, name)()[::3, ::3]).save(folder / f"{name}.png")
    return folder


def half_light():
    return Panel(torch.full((3, 1, 1), 0.5), noise=Noise((0, 0, 0), (0, 0, 0)), encoding="linear")


def test_workers_and_epochs_draw_different_crops(photos):
    loader = DataLoader(SimulatedPairs(photos, "axon30", crop=32, **SMALL), 4, num_workers=2)
    torch.manual_seed(0)
    captures, truths = map(torch.cat, zip(*loader, *loader, strict=True))
    assert captures.shape == truths.shape == (32, 3, 32, 32) and captures.dtype == torch.float32
    assert min(captures.min(), truths.min()) >= 0 and max(captures.max(), truths.max()) <= 1
    assert len(captures.unique(dim=0)) == 32 and 8 < psnr(captures, truths).median() < 35


@pytest.mark.parametrize("crop", [None, 16])
def test_a_seed_fixes_each_item_in_any_order_and_process(photos, crop):
    pairs = SimulatedPairs(photos, half_light(), crop, seed=1, lights=0, **SMALL)
    state = torch.get_rng_state()
    in_order = list(pairs)
    assert torch.equal(state, torch.get_rng_state()) and len(in_order) == 16
    copy = pickle.loads(pickle.dumps(pairs))
    for index in 9, 0, -1, 1:
        torch.testing.assert_close(copy[index], in_order[index], rtol=0, atol=0)
    for capture, truth in in_order:  # the family varies the gain by half a percent
        torch.testing.assert_close(capture, truth / 2, rtol=0.02, atol=1e-3)
    assert len(torch.stack([truth for _, truth in in_order]).unique(dim=0)) == 16


def test_a_raw_domain_gets_the_mosaic_of_its_truth(photos):
    domain = isp.Domain("raw", "srgb", "GRBG", (2.0, 1.0, 1.5))
    for capture, truth in SimulatedPairs(
        photos, half_light(), 16, lights=0, domain=domain, **SMALL
    ):
        assert capture.shape == (1, 16, 16) and truth.shape == (3, 16, 16)
        torch.testing.assert_close(
            capture, domain.capture(truth[None])[0] / 2, rtol=0.02, atol=1e-3
        )


@given(st.integers(0, 99), st.sampled_from([1, 3]), st.integers(1, 9))
def test_real_crops_match_stay_in_the_mask_and_keep_the_bayer_order(seed, channels, crop):
    places = torch.arange(20 * 31.0).view(1, 20, 31).expand(channels, -1, -1) / 1024
    mask = torch.ones(20, 31, dtype=torch.bool)
    mask[9], mask[:, 13] = False, False
    pairs = RealPairs([Pair("a", places, places / 2, "RGGB", mask=mask)], crop, seed=seed)
    capture, truth = pickle.loads(pickle.dumps(pairs))[0]
    assert capture.shape == (channels, crop, crop) and torch.equal(capture / 2, truth)
    assert mask.flatten()[(capture * 1024).long()].all() and torch.equal(pairs[0][0], capture)
    top, left = divmod(int(capture[0, 0, 0] * 1024), 31)
    assert channels == 3 or top % 2 == left % 2 == 0


def test_a_folder_of_real_pairs_goes_through_a_loader(photos, tmp_path):
    for side in "LQ", "HQ":
        (tmp_path / side).symlink_to(photos)
    assert RealPairs(tmp_path)[1][0].shape == (3, 134, 200)
    pairs = RealPairs(tmp_path, 24, domain=isp.PAPER_DOMAIN)
    ((captures, truths),) = DataLoader(pairs, 2, num_workers=1)
    torch.testing.assert_close(captures, isp.PAPER_DOMAIN.capture(truths))


def test_bad_settings_are_named(photos):
    image, mask = torch.zeros(3, 8, 8), torch.eye(8, dtype=torch.bool)
    for call, cause in [
        (lambda: SimulatedPairs(photos / "none", "axon30"), "no file or folder"),
        (lambda: SimulatedPairs(photos, "axon30", 65, **SMALL), "does not fit"),
        (lambda: SimulatedPairs(photos, "axon30", 0), "side of a square"),
        (lambda: RealPairs([Pair("a", image, image)], 9)[0], "pair a: A crop of 9"),
        (lambda: RealPairs([Pair("a", image, image, mask=mask)], 2)[0], "no room"),
        (lambda: RealPairs([Pair("a", image, image, mask=mask)])[0], "crops only"),
    ]:
        with pytest.raises(UDCError, match=cause):
            call()
