"""Videos through the public calls, with models so simple that the right result is known."""

import re
import struct
import subprocess
import sys
import threading
import time

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import udclib
from tests.video.clips import TAGS, TICKS, decoded, pan, psnr, rgb, sound_of, write_clip
from udclib.cli import main
from udclib.video import colour
from udclib.video.overlap import ahead, behind


class Dim(torch.nn.Module):
    """Scales each colour's stored values."""

    GAINS = (0.9, 0.7, 0.5)

    def forward(self, x):
        return x * torch.tensor(self.GAINS)[:, None, None]


def restore(source, name, model=None, **options):
    report = udclib.restore_files(source, source.with_name(name), model or Dim(), **options)
    if report.failed:
        raise udclib.UDCError(report.failed[source])
    return report.written[source]


@pytest.mark.parametrize(
    ("name", "codec", "format", "sound", "tags"),
    [
        ("a.mp4", "libx264", "yuv420p", "aac", (1, 1, 1, 1)),
        ("a.mp4", "libx264", "yuv420p", None, (5, 2, 6, 5)),
        ("a.mov", "libx265", "yuv420p10le", "pcm_s16le", (9, 1, 14, 9)),
        ("a.mkv", "libx264", "yuv420p10le", "aac", (1, 2, 13, 12)),
        ("a.mkv", "libx265", "yuv420p", "flac", (6, 1, 6, 6)),
        ("a.webm", "libvpx-vp9", "yuv420p", "libopus", (1, 1, 1, 1)),
    ],
)
def test_only_the_pictures_change(tmp_path, name, codec, format, sound, tags):
    stamps = np.cumsum([4500, 3001, 2999, 6030, 3000, 1500, 9000, 3000]).tolist()
    source = write_clip(
        tmp_path / name,
        pan(8, (64, 96)),
        codec,
        format=format,
        sound=sound,
        stamps=stamps,
        tags=tags,
        turn=(90, True),
        metadata={"title": "Grüße", "creation_time": "2024-05-06T07:08:09.000000Z"},
    )
    result = restore(source, f"b{source.suffix}")

    def facts(path):
        frames = decoded(path)
        with av.open(path) as file:
            about = {key.lower(): value for key, value in file.metadata.items()}
            codec = file.streams.video[0].codec_context.name
        first = frames[0]
        return (
            (codec, first.format.name, [getattr(first, tag) for tag in TAGS]),
            [frame.pts * frame.time_base for frame in frames],
            bytes(first.side_data["DISPLAYMATRIX"]),
            sound and sound_of(path),
            (about["title"], {*about["creation_time"].split(";")}),
        )

    assert facts(result) == facts(source)
    assert psnr(rgb(result), rgb(source) * Dim.GAINS) > 36


def test_the_date_survives_being_restored_twice(tmp_path):
    date = {"creation_time": "2024-05-06T07:08:09.000000Z"}
    once = restore(write_clip(tmp_path / "a.mp4", pan(2, (64, 96)), metadata=date), "b.mp4")
    with av.open(once) as first, av.open(restore(once, "c.mp4")) as second:
        assert second.metadata["creation_time"] == first.metadata["creation_time"]


# BT.2111 and BT.709 give the 10-bit codes of 100% red, and BT.601 the 8-bit ones.
@pytest.mark.parametrize(
    ("format", "matrix", "full", "size", "red"),
    [
        ("yuv420p", 6, False, 16, (81, 90, 240)),
        ("yuv420p", 5, True, 16, (76, 85, 255)),
        ("yuv422p10le", 1, False, 16, (250, 409, 960)),
        ("yuv420p10le", 9, False, 16, (294, 387, 960)),
        ("yuv444p", 2, False, 16, (81, 90, 240)),
        ("yuv420p", 2, False, 1280, (63, 102, 240)),
    ],
)
def test_the_standards_red_is_red(format, matrix, full, size, red):
    frame = av.VideoFrame(size, 16, format)
    frame.colorspace, frame.color_range = matrix, 1 + full
    for plane, value in zip(frame.planes, red, strict=True):
        np.frombuffer(plane, "<u2" if "10" in format else "u1")[:] = value
    assert colour.to_rgb(frame).mean((0, 2, 3)).tolist() == pytest.approx([1, 0, 0], abs=0.005)


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from(["yuv420p", "yuv422p10le", "yuv444p"]))
def test_no_change_keeps_every_stored_value(width, height, format):
    frame, draws = av.VideoFrame(width, height, format), np.random.default_rng(width)
    frame.time_base = 1
    for plane in colour._planes(frame):
        plane[:] = draws.integers(0, 256, plane.shape)
    same = colour.changed(frame, torch.zeros_like(colour.to_rgb(frame)))
    assert all(map(np.array_equal, colour._planes(same), colour._planes(frame)))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_frames_come_upright_with_their_times(tmp_path, quarters, mirrored):
    turn, stamps = (90 * quarters, mirrored), [0, 3000, 7500]
    source = write_clip(tmp_path / "a.mp4", pan(3), turn=turn, stamps=stamps)
    frames = list(udclib.restore_frames(source, Dim()))
    shown = np.rot90(rgb(source) * Dim.GAINS, quarters, (1, 2))  # anticlockwise, then mirrored
    assert psnr([255 * each.pixels for each in frames], shown[:, :, :: 1 - 2 * mirrored]) > 42
    assert [each.time for each in frames] == pytest.approx(np.divide(stamps, TICKS))


def test_hdr10_metadata_stays(tmp_path):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    settings = {"x265-params": f"log-level=none:master-display={display}:max-cll=1000,400"}
    source = write_clip(
        tmp_path / "a.mp4",
        pan(3, (64, 64)),
        "libx265",
        format="yuv420p10le",
        tags=(9, 1, 16, 9),
        options=settings,
    )
    before, after = (decoded(path)[0].side_data for path in (source, restore(source, "b.mp4")))
    assert bytes(after["MASTERING_DISPLAY_METADATA"]) == bytes(before["MASTERING_DISPLAY_METADATA"])
    assert struct.unpack("2I", after["CONTENT_LIGHT_LEVEL"]) == (1000, 400)


@pytest.mark.parametrize(
    ("name", "codec", "format", "size", "output"),
    [
        ("a.webm", "libvpx", "yuv420p", (49, 65), "b.mp4"),
        ("a.mkv", "libx265", "yuv420p10le", (64, 64), "b.webm"),
        ("a.mkv", "ffv1", "bgr0", (48, 64), "b.mov"),
    ],
)
def test_another_container_gets_a_codec_that_it_holds(tmp_path, name, codec, format, size, output):
    source = write_clip(tmp_path / name, pan(3, size), codec, format=format)
    result = restore(source, output)
    assert psnr(rgb(result), rgb(source) * Dim.GAINS) > 34
    assert ("10" in decoded(result)[0].format.name) == ("10" in format)


def test_sound_that_does_not_fit_is_refused_and_not_dropped(tmp_path):
    source = write_clip(tmp_path / "a.mp4", pan(2), sound="aac")
    with pytest.raises(udclib.UDCError, match=r"cannot hold the sound.*\.mp4"):
        restore(source, "b.webm")
    assert list(tmp_path.iterdir()) == [source]


def test_a_call_that_changes_its_size_keeps_the_first(tmp_path):
    parts = [
        write_clip(tmp_path / f"{i}.webm", pan(2, size), "libvpx")
        for i, size in enumerate([(48, 64), (24, 32)])
    ]
    with av.open(tmp_path / "call.webm", "w") as call:
        for index, part in enumerate(parts):
            with av.open(part) as file:
                if not index:
                    stream = call.add_stream_from_template(file.streams.video[0], opaque=True)
                for packet in filter(lambda packet: packet.size, file.demux()):
                    packet.pts = packet.dts = packet.pts + 33 * index  # one timestamp repeats
                    packet.stream = stream
                    call.mux(packet)
    assert rgb(restore(tmp_path / "call.webm", "b.webm")).shape == (4, 48, 64, 3)


@pytest.mark.parametrize("damage", ["cut", "cut between frames", "zeros"])
@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mov", "libx265"), ("a.mkv", "libx264"), ("a.webm", "libvpx-vp9")],
)
def test_damage_is_named_by_its_time_and_leaves_no_file(tmp_path, name, codec, damage):
    source = write_clip(tmp_path / name, pan(24, (64, 64), step=12), codec)
    with av.open(source) as file:
        packet = list(file.demux(video=0))[15]
    start, data = packet.pos + packet.size // 2 * (damage == "cut"), source.read_bytes()
    source.write_bytes(data[:start] + (bytes(600) + data[start + 600 :]) * (damage == "zeros"))
    with pytest.raises(udclib.UDCError, match="damaged") as error:
        restore(source, f"b{source.suffix}")
    assert float(re.search(r"at ([\d.]+) s", str(error.value))[1]) == pytest.approx(0.5, abs=0.15)
    assert list(tmp_path.iterdir()) == [source]

    frames = []
    with pytest.raises(udclib.UDCError, match="damaged"):
        frames.extend(udclib.restore_frames(source, Dim()))
    assert 8 <= len(frames) <= 16


def test_a_folder_s_videos_are_restored_and_a_bad_one_stops_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "in").mkdir()
    write_clip(folder / "call 12:30.mp4", pan(2)).rename(folder / "call 12:30.MP4")
    write_clip(folder / "b.mkv", pan(2)).rename(folder / "unnamed")
    Image.fromarray(pan(1)[0]).save(folder / "photo.png")
    (folder / "list.mp4").write_text("ffconcat version 1.0\nfile unnamed\n")
    with pytest.raises(SystemExit, match="1"):
        main(["restore", "in", "-o", "out", "-m", "dreudc-blind", "--format", "jpg"])
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert names == ["call 12:30.MP4", "photo.jpg", "unnamed.mkv"]
    assert "3 restored, 1 failed" in capsys.readouterr().out


def test_a_video_and_a_photo_are_not_mistaken_for_each_other(tmp_path):
    clip, photo = write_clip(tmp_path / "a.mp4", pan(2)), tmp_path / "a.png"
    Image.fromarray(pan(1)[0]).save(photo)
    for source, name in (clip, "b.jpg"), (photo, "b.mp4"):
        with pytest.raises(udclib.UDCError, match="video"):
            restore(source, name)
    with pytest.raises(udclib.UDCError, match="restore_frames"):
        udclib.restore(clip)
    with pytest.raises(udclib.UDCError, match="never overwritten"):
        restore(clip, "a.mp4", overwrite=True)


def test_strength_goes_from_the_input_to_the_result(tmp_path):
    source = write_clip(tmp_path / "a.mp4", pan(3), sound="aac")
    assert restore(source, "none.mp4", strength=0).read_bytes() == source.read_bytes()
    assert np.array_equal(rgb(other := restore(source, "none.mkv", strength=0)), rgb(source))
    assert np.array_equal(rgb(restore(other, "back.mov", strength=0)), rgb(source))
    half = rgb(restore(source, "half.mp4", strength=0.5)).mean()
    assert rgb(source).mean() - 5 > half > rgb(restore(source, "all.mp4")).mean() + 5


def test_few_frames_are_in_hand_and_the_steps_overlap():
    made, taken, threads = [], [], set()

    def make():
        for index in range(50):
            threads.add(threading.get_ident())
            made.append(index)
            yield index

    def take(index):
        threads.add(threading.get_ident())
        taken.append(index)

    with behind(take) as pass_on:
        for index in ahead(make()):
            pass_on(index)
            assert len(made) - len(taken) <= 5
    assert taken == made and len(threads - {threading.get_ident()}) == 2


def test_leaving_the_iterator_early_leaves_no_thread(tmp_path):
    before = threading.active_count()
    for _ in udclib.restore_frames(write_clip(tmp_path / "a.mp4", pan(20)), Dim()):
        break
    assert threading.active_count() == before


@pytest.mark.slow
def test_a_kill_leaves_nothing_under_the_final_name(tmp_path):
    source = write_clip(tmp_path / "a.mp4", pan(1, (128, 128)) * 1500)
    command = ["-m", "udclib", "restore", source, "-o", tmp_path / "b.mp4", "-m", "dreudc-blind"]
    with subprocess.Popen([sys.executable, *command]) as process:
        while process.poll() is None and not any(
            path.exists() and path.stat().st_size for path in tmp_path.glob(".*.partial")
        ):
            time.sleep(0.05)
        process.kill()
    assert process.returncode < 0 and not (tmp_path / "b.mp4").exists()


class HalfLight(torch.nn.Module):
    def forward(self, x):
        return udclib.isp.encode(udclib.isp.decode(x, "srgb") / 2, "srgb")


# PQ: 0.5807 is 203 nits and 0.5096 half of that. HLG: 0.5 is 1/12 of the peak, on a square root.
@pytest.mark.parametrize(("curve", "before", "after"), [(16, 0.5807, 0.5096), (18, 0.5, 0.3536)])
def test_hdr_is_restored_in_light_and_keeps_its_curve(tmp_path, curve, before, after):
    grey = np.full((64, 64, 3), round(before * 255), np.uint8)
    source = write_clip(
        tmp_path / "a.mp4", [grey] * 3, "libx265", format="yuv420p10le", tags=(9, 1, curve, 9)
    )
    result = restore(source, "b.mp4", HalfLight())
    luma = np.frombuffer(decoded(result)[0].planes[0], "<u2")[:64]
    assert (luma.mean() - 64) / 876 == pytest.approx(after, abs=0.004)
    assert decoded(result)[0].color_trc == curve


@pytest.mark.parametrize("strength", [0, 1])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_the_place_is_kept_unless_it_is_to_be_stripped(tmp_path, name, strength):
    tags = {"location": "+48.8584+002.2945/", "title": "Call"}
    source = write_clip(tmp_path / name, pan(2), metadata=tags)
    for strip in (False, True):
        result = restore(source, f"{strip}-{name}", strength=strength, strip_private=strip)
        with av.open(result) as file:
            text = str(file.metadata)
        assert "Call" in text and ("48.85" in text) != strip


def test_without_the_extra_the_error_gives_the_install_command(tmp_path, monkeypatch):
    source = write_clip(tmp_path / "a.mp4", pan(2))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(udclib.UDCError, match=r"udclib\[video\]"):
        restore(source, "b.mp4")


def test_progress_is_reported_for_every_frame(tmp_path):
    shares = []
    restore(write_clip(tmp_path / "a.mp4", pan(5)), "b.mp4", progress=shares.append)
    assert shares[:5] == pytest.approx([0.2] * 5) and sum(shares) == pytest.approx(1)
