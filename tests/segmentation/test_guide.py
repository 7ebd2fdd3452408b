"""The guide image, and the segmenters that need no weights."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data, segmentation

from udclib import UDCError
from udclib.evaluation import psnr
from udclib.schema import parse
from udclib.segmentation import SAM, SLIC, Felzenszwalb, GuideConfig, Masks, guide_image

ROW = torch.tensor([0.0, 0.2, 0.4, 0.8, 1.0]).expand(1, 3, 1, 5)
OVERLAPPING = np.array([[[0, 0, 1, 1, 0]], [[1, 1, 1, 0, 0]]], dtype=bool)


@pytest.fixture(scope="module")
def photo():
    return torch.from_numpy(data.astronaut()[::2, ::2].copy()).permute(2, 0, 1)[None] / 255


def colours(regions, **options):
    return guide_image(ROW, Masks(regions), **options)[0, 0, 0].tolist()


def test_the_smallest_mask_wins_and_uncovered_pixels_stay():
    assert colours(OVERLAPPING, alpha=0) == pytest.approx([0.1, 0.1, 0.6, 0.6, 1])
    assert colours(OVERLAPPING[::-1], alpha=0.25) == pytest.approx([0.075, 0.125, 0.55, 0.65, 1])
    assert colours(OVERLAPPING[:0]) == ROW[0, 0, 0].tolist()


def test_the_papers_sum_adds_overlaps_and_darkens_gaps():
    assert colours(OVERLAPPING, alpha=0, overlap="sum") == pytest.approx([0.2, 0.2, 0.8, 0.6, 0])


def test_labels_may_be_any_numbers_and_negative_ones_are_uncovered():
    labels = np.array([[2**40, 2**40, -7, 0, 0]])
    assert colours(labels, alpha=0) == pytest.approx([0.1, 0.1, 0.4, 0.9, 0.9])


@pytest.mark.parametrize(
    "regions", [np.full((2, 1, 5), 0.3), np.zeros((5, 1), int), np.zeros((1, 5, 3), bool), [1, 0]]
)
def test_soft_transposed_and_misshapen_masks_are_refused(regions):
    with pytest.raises(UDCError):
        colours(regions)


@pytest.mark.parametrize("segmenter", [SLIC(), Felzenszwalb()])
@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([0.0, 0.3, 1.0]))
def test_a_flat_image_of_any_size_is_its_own_guide(segmenter, height, width, level):
    image = torch.full((1, 3, height, width), level)
    torch.testing.assert_close(guide_image(image, segmenter), image)


def test_slic_fits_a_photo_as_well_as_scikit_images(photo):
    labels = segmentation.slic(photo[0].permute(1, 2, 0).numpy(), 100, 10, sigma=0.8)
    assert 90 <= len(SLIC()(photo).unique()) <= 100
    fit, theirs = (psnr(guide_image(photo, one, 0), photo) for one in (SLIC(), Masks(labels)))
    assert fit > theirs


@pytest.mark.parametrize("segmenter", [SLIC(), Felzenszwalb()])
def test_regions_survive_a_panels_dimming(segmenter, photo):
    gains = torch.tensor([0.25, 0.25, 0.125])[:, None, None]
    assert segmenter(photo * gains).equal(segmenter(photo))


def test_batches_layouts_and_precisions_agree(photo):
    batch = torch.cat([photo, photo.flip(2)]).requires_grad_()
    with torch.autocast("cpu"):
        guides = guide_image(batch.contiguous(memory_format=torch.channels_last))
    assert not guides.requires_grad and guides.dtype == torch.float32
    assert psnr(guides[1:], guide_image(photo.flip(2))) > 50
    half = guide_image(photo.half())
    assert half.dtype == torch.half and psnr(half, guides[:1]) > 40


def test_a_large_image_gets_the_regions_of_its_small_copy(photo):
    def enlarged(x):
        return x.repeat_interleave(3, 2).repeat_interleave(3, 3)

    assert psnr(guide_image(enlarged(photo)), enlarged(guide_image(photo))) > 33


@pytest.mark.parametrize("segmenter", [SLIC(30), Felzenszwalb(50.0), SAM("my/model", points=8)])
def test_a_config_survives_a_checkpoint(segmenter):
    config = GuideConfig(segmenter, alpha=0.3)
    assert parse(GuideConfig, dataclasses.asdict(config), "config") == config


def test_wrong_arguments_are_named(photo):
    with pytest.raises(UDCError, match="B x 3 x H x W"):
        guide_image(photo[0])
    with pytest.raises(UDCError, match="alpha"):
        guide_image(photo, alpha=2)
