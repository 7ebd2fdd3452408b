"""The packaged checkpoints on compressed clips through simulated panels."""

import logging

import numpy as np
import pytest
import torch
from skimage import data

import udclib
from tests.video.clips import pan, psnr, rgb, write_clip
from udclib import io, isp, panels
from udclib.video.levels import Leveller, squeezed
from udclib.video.steadying import Steadier

STEP = 4


def through_panel(frames, seed):
    generator = torch.Generator().manual_seed(seed)
    panel = panels.load_family("random").sample(generator)
    scenes = isp.decode(torch.tensor(np.stack(frames)).permute(0, 3, 1, 2) / 255, "srgb")
    captures = isp.encode(panels.simulate(scenes, panel, generator=generator), "srgb")
    return list((captures * 255).round().byte().permute(0, 2, 3, 1).numpy())


def flicker(frames):
    """The largest change, between two frames, of the mean of the scene that both show."""
    frames = np.asarray(frames)
    return np.abs((frames[:-1, :, STEP:] - frames[1:, :, :-STEP]).mean((1, 2, 3))).max()


HARD = pytest.mark.xfail(reason="dreudc-blind gains under 2.5 dB on this panel, on photos too")


@pytest.mark.parametrize(
    ("photo", "seed"),
    [(data.astronaut, 0), pytest.param(data.coffee, 1, marks=HARD), (data.chelsea, 2)],
)
def test_a_pan_through_an_unknown_panel_gains_and_does_not_flicker(tmp_path, photo, seed):
    truth = pan(12, (192, 256), STEP, photo)
    source = write_clip(tmp_path / "a.mp4", through_panel(truth, seed), options={"crf": "20"})
    udclib.restore_files(source, tmp_path / "b.mp4", "dreudc-blind")
    before, after = rgb(source), rgb(tmp_path / "b.mp4")
    assert psnr(after, truth) > psnr(before, truth) + 2.5
    alone = [255 * udclib.restore(np.float32(frame / 255), "dreudc-blind") for frame in before]
    assert flicker(after) < 0.3 < flicker(alone)


def test_the_first_frame_after_a_cut_is_restored_as_a_photo_is(tmp_path):
    shots = [pan(3, (96, 128), photo=photo) for photo in (data.astronaut, data.coffee)]
    source = write_clip(tmp_path / "a.mp4", through_panel(shots[0] + shots[1], 0))
    model = udclib.load_pretrained("dreudc-blind")
    captured = [frame.pixels for frame in udclib.restore_frames(source, model, strength=0)]
    restored = [frame.pixels for frame in udclib.restore_frames(source, model)]
    # This also shows that the clip has left nothing behind in the caller's model.
    photos = [udclib.restore(frame, model) for frame in captured]
    same = [np.allclose(a, b, atol=1e-4) for a, b in zip(restored, photos, strict=True)]
    assert same == [True, False, False, True, False, False]


def test_a_fast_pan_is_no_cut():
    steadier = Steadier(udclib.load_pretrained("dreudc-blind"))
    frames = [io.to_tensor(np.float32(frame / 255)) for frame in pan(8, (192, 256), step=12)]
    assert [steadier.advance(x, i / 30) for i, x in enumerate(frames)] == [True] + [False] * 7


@pytest.mark.parametrize(("rate", "lag"), [(0, 0.1), (0.8, 6.5), (3, 0.5)])
def test_a_fade_is_followed_and_a_jump_of_the_correction_is_not(rate, lag):
    scene = io.to_tensor(np.float32(pan(1, (96, 128))[0] / 255)) / 10 + 0.39
    level = Leveller()
    for index in range(20):
        frame = scene - index * rate / 255
        shown = level(squeezed(frame), 2 * frame)
    assert torch.allclose(shown, 2 * frame, atol=lag / 255)
    assert torch.allclose(level(squeezed(frame), 2 * frame + 5 / 255), shown, atol=0.5 / 255)


@pytest.mark.parametrize("length", [6, 310])
def test_the_panel_is_recognised_once_and_from_more_than_the_start(tmp_path, caplog, length):
    capture = through_panel(pan(1, (192, 256)), 0)
    frames = [np.zeros_like(capture[0])] * 2 + capture * (length - 2)
    source = write_clip(tmp_path / "a.mp4", frames, options={"g": "60", "preset": "ultrafast"})
    with caplog.at_level(logging.WARNING, "udclib"):
        frames = udclib.restore_frames(source)
        next(frames), next(frames), next(frames)
    assert len(caplog.messages) == 1 and "using dreudc" in caplog.text


def test_a_clean_clip_is_left_as_it_is(tmp_path):
    source = write_clip(tmp_path / "a.mp4", pan(4, (192, 256)))
    report = udclib.restore_files(source, tmp_path / "b.mp4")
    assert report.models == {source: None}
    assert (tmp_path / "b.mp4").read_bytes() == source.read_bytes()
