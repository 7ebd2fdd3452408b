import json
import random
from contextlib import suppress
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.panels.rig import KNOWN, scene
from tests.zoo import tiny
from udclib import UDCError, restore
from udclib.evaluation import psnr
from udclib.panels import Noise, Precompensation, load_panel
from udclib.panels.panel_file import panel_from_data, panel_to_data
from udclib.panels.profiles import PROFILES


@pytest.mark.parametrize("name", PROFILES)
def test_a_profile_says_what_was_measured_and_survives_a_file(name, tmp_path):
    panel = load_panel(name)
    assert "Measured" in panel.description and "Assumed" in panel.description
    panel.save(tmp_path / "copy")
    (settings, tensors), (again, stored) = map(
        panel_to_data, (panel, load_panel(tmp_path / "copy"))
    )
    assert settings == again and (tmp_path / "copy").stat().st_size < 700_000
    torch.testing.assert_close(tensors, stored, rtol=0, atol=0)
    with pytest.raises(UDCError, match="exists"):
        panel.save(tmp_path / "copy")


def test_a_newer_format_and_other_files_are_refused_with_the_cause(tmp_path):
    settings, tensors = panel_to_data(KNOWN)
    header = {"udclib_panel": json.dumps(settings | {"format_version": 3})}
    safetensors.torch.save_file(tensors, tmp_path / "newer", header)
    safetensors.torch.save_file(tensors, tmp_path / "weights")
    (tmp_path / "text").write_text("a panel")
    causes = {"newer": "Upgrade", "weights": "no panel", "text": "Cannot read", "none": "neither"}
    for name, cause in causes.items():
        with pytest.raises(UDCError, match=cause):
            load_panel(tmp_path / name)


def test_damaged_files_give_a_finite_picture_or_a_udc_error(tmp_path):
    tiny.panel().save(tmp_path / "good")
    good, draws, refused = (tmp_path / "good").read_bytes(), random.Random(0), 0
    for number in range(300):
        damaged = bytearray(good[: draws.randrange(len(good))] if number % 10 == 0 else good)
        for _ in range(draws.randint(1, 3) * bool(damaged)):
            damaged[draws.randrange(len(damaged))] = draws.choice(b'0189-e."[]\x00\xff\x7f')
        (tmp_path / "bad").write_bytes(damaged)
        try:
            panel = load_panel(tmp_path / "bad")
            if number % 6 == 0:
                assert restore(torch.rand(3, *tiny.FRAME), panel).isfinite().all()
        except UDCError:
            refused += 1
    assert 100 < refused < 300


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)


@given(st.sampled_from(sorted(panel_to_data(KNOWN)[0])), VALUES | st.lists(VALUES, max_size=4))
def test_any_setting_is_kept_or_refused(key, value):
    settings, tensors = panel_to_data(KNOWN)
    with suppress(UDCError):
        assert panel_from_data(settings | {key: value}, tensors, "test").core.shape == (3, 15, 15)


def test_a_crosstalk_that_cannot_be_undone_is_refused(tmp_path):
    with pytest.raises(UDCError, match="crosstalk"):
        replace(KNOWN, crosstalk=((0.0, 0.0, 0.0),) * 3).save(tmp_path / "panel")


@pytest.mark.parametrize("size", [(320, 448), (200, 131)])
def test_precompensation_inverts_whole_frames_and_others(size):
    panel, truth = replace(KNOWN, noise=Noise(), bend=0.1, offset=(0.02, 0, 0.01)), scene(3, size)
    assert psnr(Precompensation(panel)(panel.expose(truth)), truth) > 38


@pytest.mark.parametrize("size", [(1, 1), (7, 7), (48, 72), (3, 800)])
def test_a_strong_veil_stays_bounded_on_small_crops_and_flat_colours_stay_flat(size):
    undo = Precompensation(load_panel("poled"))
    noise = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
    assert undo(0.1 + 0.02 * noise).abs().max() < 1
    flat = undo(torch.full((1, 3, *size), 0.1))
    assert (flat - flat.mean((2, 3), keepdim=True)).abs().max() < 1e-3
