import io

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from tools.zoo.recogniser.sources import read_stored, split_pairs, split_photos
from udclib import isp
from udclib.io import to_tensor
from udclib.panels import load_family, simulate_pair
from udclib.zoo.recognition import CHECKPOINTS, panel_probabilities, recognise


def photo(name):
    pixels = getattr(data, name)()
    return to_tensor(pixels / np.float32(255)).expand(1, 3, -1, -1)


def jpeg(image, quality=85):
    file = io.BytesIO()
    pixels = (image[0].permute(1, 2, 0).clamp(0, 1) * 255).round().byte().numpy()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return to_tensor(np.asarray(Image.open(file)) / np.float32(255))


def resized(image, side):
    factor = side / max(image.shape[-2:])
    size = [round(length * factor) for length in image.shape[-2:]]
    return torch.nn.functional.interpolate(image, size, mode="bicubic", antialias=True).clamp(0, 1)


VERSIONS = {
    "as it is": lambda x: x,
    "JPEG": lambda x: jpeg(x, 70),
    "small": lambda x: resized(x, 120),
    "large": lambda x: resized(x, 2000),
    "dark": lambda x: x * 0.25,
    "misty": lambda x: x * 0.45 + 0.42,
    "linear": lambda x: isp.decode(x, "srgb"),
}


@pytest.mark.parametrize("version", VERSIONS)
def test_clean_photos_show_no_panel(version):
    for name in ("astronaut", "chelsea", "coffee", "rocket", "camera"):
        assert recognise(VERSIONS[version](photo(name))) is None, name


@pytest.mark.parametrize(
    "image",
    [
        torch.zeros(1, 3, 200, 200),
        torch.full((1, 3, 64, 900), 0.4),
        torch.rand(1, 3, 1, 1),
        torch.rand(1, 3, 64, 64, generator=torch.Generator()),
        torch.linspace(0, 1, 300).expand(1, 3, 200, 300),
    ],
)
def test_flat_tiny_and_synthetic_images_show_no_panel(image):
    assert recognise(image) is None


@pytest.mark.parametrize("name", ["toled", "poled"])
def test_a_simulated_capture_gets_its_panels_checkpoint(name):
    scene = isp.decode(resized(photo("coffee"), 900), "srgb")
    capture, _ = simulate_pair(scene, load_family(name).typical(), generator=torch.Generator())
    assert recognise(capture) == CHECKPOINTS[name]


def test_a_simulated_phone_capture_gets_a_phone_checkpoint_or_the_blind_one():
    scene = isp.decode(resized(photo("coffee"), 900), "srgb")
    capture, _ = simulate_pair(scene, load_family("axon30").typical(), generator=torch.Generator())
    assert recognise(capture) in {CHECKPOINTS[name] for name in ("axon30", "zfold3", "unknown")}


def test_the_answer_is_a_distribution_and_leaves_random_numbers_alone():
    state = torch.get_rng_state()
    assert sum(panel_probabilities(photo("coffee")).values()) == pytest.approx(1)
    assert torch.equal(state, torch.get_rng_state())


def test_real_validation_captures_are_recognised_also_as_jpeg(real_data):
    zfold3 = []
    for pair in split_pairs(real_data)[1]:
        assert recognise(pair.hq) is None, pair.name
        if pair.label == "zfold3":
            zfold3.append(recognise(pair.lq))
        else:
            assert recognise(pair.lq) == recognise(jpeg(pair.lq)) == CHECKPOINTS[pair.label]
    assert zfold3.count(CHECKPOINTS["zfold3"]) == 12


def test_a_turned_and_recoloured_poled_is_an_unknown_panel(real_data):
    capture = read_stored(real_data / "pairs/poled/LQ/pipes.png")
    assert recognise(capture.rot90(1, (2, 3)).flip(1)) == "dreudc-blind"


def test_held_out_photos_and_a_clean_raw_file_show_no_panel(real_data):
    for path in (*split_photos(real_data)[1], real_data / "raw/colorchart.dng"):
        assert recognise(read_stored(path)) is None, path.name
