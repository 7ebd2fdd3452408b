import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from udclib import UDCError
from udclib.cli import main
from udclib.io import RawImage, find_pairs, read_image, write_dng, write_image
from udclib.panels import load_family, load_panel, write_pairs


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    Image.fromarray(data.astronaut()[:95, 150:281]).save(tmp_path / "photos/a.b.png")
    Image.fromarray(data.coffee()[:64, :64]).save(tmp_path / "photos/cup.jpg")
    return tmp_path / "photos"


def run(*arguments):
    with pytest.raises(SystemExit) as exit:
        main([str(argument) for argument in arguments])
    return exit.value.code


def test_the_command_writes_pairs_whose_truth_is_the_photo(photos, tmp_path):
    assert run("simulate", photos, "--panel", "axon30", "-o", tmp_path / "out") == 0
    (lq, hq), _ = find_pairs(tmp_path / "out")
    lq, hq = read_image(lq).pixels, read_image(hq).pixels
    assert np.array_equal(hq, read_image(photos / "a.b.png").pixels)
    assert lq.shape == hq.shape and lq.std() < 0.8 * hq.std()
    assert run("simulate", photos, "--panel", "axon30", "-o", tmp_path / "out") == 1


def test_a_pair_depends_on_the_seed_and_not_on_the_other_inputs(photos, tmp_path):
    def capture(inputs, seed):
        pairs = write_pairs(inputs, "random", tmp_path, seed=seed, lights=True, overwrite=True)
        return pairs[-1][0].read_bytes()

    assert capture([photos], 1) == capture([photos / "cup.jpg"], 1) != capture([photos], 2)


def test_raw_and_linear_pairs_describe_themselves(photos, tmp_path):
    raw = write_pairs([photos], "zfold3", tmp_path / "raw", cfa="grbg")[1]
    linear = write_pairs([photos], "toled", tmp_path / "linear")[1]
    assert [read_image(path).cfa for path in raw] == ["GRBG"] * 2
    assert [read_image(path).encoding for path in linear] == ["linear"] * 2
    assert (
        np.abs(read_image(raw[1]).develop() - read_image(photos / "cup.jpg").pixels).mean() < 0.02
    )


def test_an_hdr_scene_is_metered_unless_it_is_tone_mapped(tmp_path):
    np.save(tmp_path / "scene.npy", np.full((32, 32, 3), 4.0, np.float32))
    for encoding, level in (("linear", 0.15), ("reinhard", 4 / 4.25)):
        ((_, hq),) = write_pairs(
            [tmp_path / "scene.npy"], "axon30", tmp_path / encoding, encoding=encoding
        )
        assert read_image(hq).pixels.mean() == pytest.approx(level, abs=0.004)


def test_nothing_is_written_over_an_input_or_for_clashing_names(photos, tmp_path):
    write_pairs([photos], "axon30", tmp_path / "out")
    with pytest.raises(UDCError, match="one of the inputs"):
        write_pairs([tmp_path / "out/HQ"], "axon30", tmp_path / "out", overwrite=True)
    with pytest.raises(UDCError, match="same pair"):
        write_pairs([photos, tmp_path / "out/HQ"], "axon30", tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("raw", [False, True])
def test_the_psf_command_recovers_a_panel_from_a_bracket(raw, tmp_path):
    core = load_family("axon30").typical().core[:, 64:-64, 64:-64]  # 129 px, as is asked for
    core = core / core.sum((1, 2), keepdim=True)
    light = torch.nn.functional.pad(core / core.max(), (50, 41, 32, 39)).permute(1, 2, 0).numpy()
    for time in (0.7, 5, 40, 300):
        frame = (light * time).clip(0, 1)
        if raw:
            write_dng(tmp_path / f"{time}.dng", frame, RawImage(frame, None, (2.0, 1.0, 1.5)))
        else:
            write_image(tmp_path / f"{time}.png", frame, encoding="linear", bit_depth=16)
    assert run("psf", tmp_path, "-o", tmp_path / "my.panel", "--size", 129) == 0
    panel = load_panel(tmp_path / "my.panel")
    assert panel.transmittance.tolist() == pytest.approx([1, 1, 1], abs=0.01)
    reach = panel.core.shape[-1] // 2
    middle = slice(core.shape[-1] // 2 - reach, core.shape[-1] // 2 + 1 + reach)
    assert (panel.core - core[:, middle, middle]).abs().sum() < 0.02
