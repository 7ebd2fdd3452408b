import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from udclib import UDCError
from udclib.datasets import Pair, open_pairs
from udclib.io import RawImage, write_dng
from udclib.isp import CFAS, PAPER_DOMAIN, Domain, decode, mosaic, paper_isp


def random(seed, shape=(8, 12, 3), top=256, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, top, shape).astype(dtype)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array) if path.suffix == ".npy" else Image.fromarray(array).save(path)


def tensor(array, scale=255):
    return torch.from_numpy(np.atleast_3d(array) / scale).float().permute(2, 0, 1)


def test_oled_folders_pair_by_stem(tmp_path):
    for number in (1, 2, 10):
        save(tmp_path / f"TRAIN/Poled/LQ/{number}.png", random(number))
        save(tmp_path / f"TRAIN/Poled/HQ/{number}.png", random(100 + number))
    pairs = open_pairs(tmp_path, "oled", subset="poled")
    assert sorted(pairs.names) == ["1", "10", "2"]
    (pair,) = pairs.only(["10"])
    torch.testing.assert_close((pair.lq, pair.hq), (tensor(random(10)), tensor(random(110))))
    assert pair.encoding == "linear"
    with pytest.raises(UDCError, match="no folder toled"):
        open_pairs(tmp_path, "oled", subset="toled")
    with pytest.raises(UDCError, match="toled, poled"):
        open_pairs(tmp_path, "oled")


def test_oled_mat_files(tmp_path):
    captures, truths = random(0, (3, 8, 12, 3)), random(1, (3, 8, 12, 3))
    (tmp_path / "Test").mkdir()
    savemat(tmp_path / "Test/toled_test_display.mat", {"test_display": captures})
    with pytest.raises(UDCError, match=r"no toled_test_gt\.mat"):
        open_pairs(tmp_path, "oled", subset="toled", split="test")
    savemat(tmp_path / "toled_test_gt.mat", {"val_gt": truths})
    with pytest.raises(UDCError, match="no array test_gt"):
        open_pairs(tmp_path, "oled", subset="toled", split="test")
    savemat(tmp_path / "toled_test_gt.mat", {"test_gt": truths})
    pairs = open_pairs(tmp_path, "oled", subset="toled", split="test")
    assert pairs.names == ("1", "2", "3")
    torch.testing.assert_close((pairs[2].lq, pairs[2].hq), (tensor(captures[2]), tensor(truths[2])))


def test_the_dreudc_set_pairs_by_order_and_gets_the_papers_isp(tmp_path):
    mosaics = random(0, (4, 8, 12), 30000, np.uint16)
    for name, array in zip(["axon/a1", "axon/a2", "clean/c1", "clean/c2"], mosaics, strict=True):
        save(tmp_path / f"dataset/raw/train/{name}.png", array)
    pair = open_pairs(tmp_path, "dreudc", subset="axon")[1]
    lq, hq = (tensor(mosaics[index], 65535)[None] for index in (1, 3))
    developed = [(paper_isp(image) * 255).round() / 255 for image in (lq, hq)]
    torch.testing.assert_close(pair.in_domain(PAPER_DOMAIN), (lq, developed[1]))
    torch.testing.assert_close(pair.in_domain(Domain("rgb")), tuple(developed))
    raw_to_raw = Domain("raw", "srgb", "GBRG", PAPER_DOMAIN.white_balance, "raw")
    torch.testing.assert_close(pair.in_domain(raw_to_raw), (lq, hq))
    save(tmp_path / "dataset/raw/train/axon/a3.png", mosaics[0])
    with pytest.raises(UDCError, match=r"partner.*a3\.png"):
        open_pairs(tmp_path / "dataset", "dreudc", subset="axon")


def test_synth_is_clipped_and_tone_mapped(tmp_path):
    save(tmp_path / "input/ZTE_new_5/test/x.npy", np.full((4, 6, 3), 0.25, np.float32))
    save(tmp_path / "GT/test/x.npy", np.full((4, 6, 3), 9000, np.float32))
    (pair,) = open_pairs(tmp_path, "synth", split="test")
    assert pair.lq.shape == (3, 4, 6) and pair.lq.unique().tolist() == [0.5]
    assert pair.hq.unique().item() == pytest.approx(500 / 500.25, abs=1e-6)


def test_udc_sit_planes_are_transposed_into_a_mosaic(tmp_path):
    planes = random(0, (6, 4, 4), 1024, np.float32)
    for side in ("input", "GT"):
        save(tmp_path / f"validation/{side}/7.npy", planes)
    (pair,) = open_pairs(tmp_path, "udc-sit", split="val")
    assert (pair.cfa, pair.lq.shape) == ("GRBG", (1, 8, 12))
    for (i, j, c), value in np.ndenumerate(planes):
        assert pair.lq[0, 2 * j + c // 2, 2 * i + c % 2] == pytest.approx(value / 1023)
    np.save(tmp_path / "validation/GT/7.npy", np.array([print]), allow_pickle=True)
    with pytest.raises(UDCError, match=r"Cannot read .*7\.npy"):
        open_pairs(tmp_path, "udc-sit", split="val")[0]


def test_folders_of_unequal_images_are_named(tmp_path):
    save(tmp_path / "LQ/a.png", random(0))
    save(tmp_path / "HQ/a.png", random(0, (8, 10, 3)))
    with pytest.raises(UDCError, match=r"pair a .*one size"):
        open_pairs(tmp_path)[0]


def test_pseudo_raw_and_other_encodings():
    image = tensor(random(0))
    pair = Pair("a", image, image, encoding="srgb")
    capture, target = pair.in_domain(Domain("raw", "linear", "RGGB", (2, 1, 1)))
    linear = decode(image[None], "srgb")
    torch.testing.assert_close(target, linear)
    torch.testing.assert_close(capture[..., ::2, ::2], linear[:, :1, ::2, ::2] / 2)


@pytest.mark.parametrize("cfa", CFAS)
def test_mosaics_take_the_models_order_and_white_balance(cfa):
    colour = torch.tensor([0.2, 0.5, 0.3])[None, :, None, None].expand(1, 3, 8, 12)
    raw = mosaic(colour, cfa)[0]
    pair = Pair("a", raw, raw, cfa=cfa, white_balance=(2, 1, 2))
    domain = Domain("raw", "linear", "GBRG", (1.6, 1, 1.2))
    capture, target = pair.in_domain(domain)
    torch.testing.assert_close(target.mean((0, 2, 3)), torch.tensor([0.4, 0.5, 0.6]))
    torch.testing.assert_close(domain.develop(capture), target)


def test_camera_raws_are_each_developed_with_their_own_white_balance(tmp_path):
    for side, gains in (("LQ", (2.0, 1.0, 4.0)), ("HQ", (1.6, 1.0, 2.0))):
        grey = (0.4 / torch.tensor(gains))[None, :, None, None].expand(1, 3, 32, 48)
        pixels = mosaic(grey, "RGGB")[0, 0].numpy()
        write_dng(tmp_path / side / "a.dng", pixels, RawImage(pixels, "RGGB", gains))
    for image in open_pairs(tmp_path)[0].in_domain(Domain("rgb", "linear")):
        torch.testing.assert_close(image, torch.full((1, 3, 32, 48), 0.4), rtol=0, atol=2e-3)


def test_a_ground_truth_saved_upright_is_turned_as_its_capture_is_stored(tmp_path):
    save(tmp_path / "HQ/a.png", np.rot90(random(0), -1).copy())
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "LQ").mkdir()
    Image.fromarray(random(0)).save(tmp_path / "LQ/a.png", exif=exif)
    (pair,) = open_pairs(tmp_path)
    torch.testing.assert_close((pair.lq, pair.hq), (tensor(random(0)),) * 2)


def test_raw_pairs_share_one_white_balance_that_overrides_their_own(tmp_path):
    red, white, blown = (0.15, 0.02, 0.01), (0.2, 0.4, 0.2), (0.9, 1.0, 0.9)
    colours = {"HQ": [red, white, blown], "LQ": [(0.1, 0.1, 0.1)] * 3}
    for side, scenes in colours.items():
        for name, colour in zip("abc", scenes, strict=True):
            pixels = mosaic(torch.tensor(colour).view(1, 3, 1, 1).expand(1, 3, 32, 32), "RGGB")
            like = RawImage(pixels[0, 0].numpy(), "RGGB", white_balance=(1.2, 1, 1.2))
            write_dng(tmp_path / side / f"{name}.dng", like.pixels, like)
    for given, expected in ("auto", (2, 1, 2)), ([3, 1, 1.5], (3, 1, 1.5)):
        for pair in open_pairs(tmp_path, white_balance=given):
            assert pair.white_balance == pytest.approx(expected, rel=1e-3)
            assert pair.lq.numpy() == pytest.approx(0.1, abs=1e-4)


@pytest.mark.parametrize("layout", ["dreudc", "udc-sit"])
def test_the_users_levels_replace_a_sets_own(tmp_path, layout):
    for side in ("axon", "clean"):
        save(tmp_path / "raw" / "train" / side / "1.png", np.full((8, 12), 564, np.uint16))
    for side in ("input", "GT"):
        (tmp_path / "train" / side).mkdir(parents=True)
        np.save(tmp_path / "train" / side / "1.npy", np.full((6, 4, 4), 564.0))
    levels = {"black_level": 64, "white_level": 2064, "white_balance": (2, 1, 3), "cfa": "BGGR"}
    (pair,) = open_pairs(tmp_path, layout, subset="axon", size=None, **levels)
    assert (pair.cfa, pair.white_balance) == ("BGGR", (2, 1, 3))
    assert np.allclose(pair.lq, 0.25) and np.allclose(pair.hq, 0.25)
    (pair,) = open_pairs(tmp_path, layout, subset="axon", bit_depth=12)
    assert np.allclose(pair.lq, 564 / 4095)


def test_all_of_synths_psfs_and_stacks_can_go_to_worker_processes(tmp_path):
    for side in ("GT", *(f"input/ZTE_new_{psf}" for psf in range(1, 10))):
        (tmp_path / side / "train").mkdir(parents=True)
        np.save(tmp_path / side / "train" / "001.npy", np.ones((4, 4, 3), np.float32))
    pairs = pickle.loads(pickle.dumps(open_pairs(tmp_path, "synth", subset="all")))
    assert [pair.name for pair in pairs] == list(pairs.names) == [f"{n}-001" for n in range(1, 10)]
    stack = random(0, (2, 8, 12, 3))
    for side in ("display", "gt"):
        savemat(tmp_path / f"toled_val_{side}.mat", {f"val_{side}": stack})
    pairs = pickle.loads(pickle.dumps(open_pairs(tmp_path, "oled", subset="toled", split="val")))
    assert np.allclose(pairs[1].hq.permute(1, 2, 0), stack[1] / 255)


def test_another_cameras_truth_is_cropped_to_the_captures_bayer_order(tmp_path):
    colours = torch.tensor([0.2, 0.4, 0.6]).view(1, 3, 1, 1).expand(1, 3, 8, 12)
    for side, cfa in (("LQ", "RGGB"), ("HQ", "GBRG")):
        pixels = mosaic(colours, cfa)[0, 0].numpy()
        write_dng(tmp_path / side / "a.dng", pixels, RawImage(pixels, cfa))
    with pytest.raises(UDCError, match="different Bayer orders"):
        open_pairs(tmp_path)[0]
    (pair,) = open_pairs(tmp_path, aligned=False)
    assert not pair.aligned and torch.equal(pair.hq, pair.lq[:, :7])
