"""Tiny clips, made and read with PyAV alone."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Interpolation
from skimage import data

EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
TAGS = ("colorspace", "color_range", "color_trc", "color_primaries")
SETTINGS = {
    "libx264": {"crf": "14"},
    "libx265": {"crf": "14", "x265-params": "log-level=none"},
    "libvpx": {"crf": "14", "deadline": "realtime"},
    "libvpx-vp9": {"crf": "14", "deadline": "realtime"},
}
TICKS = 90_000


def pan(count, size=(48, 64), step=2, photo=data.astronaut):
    """8-bit RGB frames that move along a photo."""
    picture, (height, width) = photo(), size
    top = (len(picture) - height) // 4
    return [picture[top : top + height, step * i : step * i + width] for i in range(count)]


def write_clip(
    path,
    frames,
    codec="libx264",
    *,
    format="yuv420p",
    sound=None,
    stamps=None,
    tags=(6, 1, 6, 6),
    turn=None,
    options=(),
    metadata=(),
):
    """``frames`` are RGB arrays or ready frames. ``stamps`` count ``TICKS`` a second."""
    stamps = stamps or [3000 * i for i in range(len(frames))]
    flags = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}
    with av.open(path, "w", container_options=flags) as file:
        file.metadata.update(metadata)
        settings = SETTINGS.get(codec, {})
        video = file.add_stream(codec, 30, settings | dict(options), time_base=Fraction(1, TICKS))
        frames = [each if isinstance(each, av.VideoFrame) else _frame(each) for each in frames]
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = frames[0].width, frames[0].height, format
        for name, value in zip(TAGS, tags, strict=True):
            setattr(encoder, name, value)
        if turn:
            video.set_display_rotation(*turn)
        if sound:
            audio = file.add_stream(sound, 48_000, layout="mono")
            wave = np.sin(np.arange(int(stamps[-1] / TICKS * 48_000) + 2000) / 9) * 9000
            samples = av.AudioFrame.from_ndarray(wave.astype("i2")[None], "s16", "mono")
            samples.sample_rate, samples.pts = 48_000, 0
            file.mux(audio.encode(samples) + audio.encode(None))
        for frame, stamp in zip(frames, stamps, strict=True):
            if frame.format.is_rgb:
                matrix = {1: "ITU709", 9: "BT2020"}.get(tags[0], "ITU601")
                frame = frame.reformat(None, None, format, None, matrix, EXACT, None, tags[1] or 1)
            frame.pts, frame.time_base = stamp, Fraction(1, TICKS)
            file.mux(video.encode(frame))
        file.mux(video.encode(None))
    return path


def _frame(pixels):
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))


def decoded(path):
    with av.open(path) as file:
        return list(file.decode(video=0))


def rgb(path):
    """T x H x W x 3 from 0 to 255, as FFmpeg converts it."""
    arrays = [frame.to_ndarray(format="rgb48le", interpolation=EXACT) for frame in decoded(path)]
    return np.stack(arrays) / 256


def sound_of(path):
    """Each packet's bytes and time."""
    with av.open(path) as file:
        return [(bytes(p), p.pts * p.time_base) for p in file.demux(audio=0) if p.size]


def psnr(first, second):
    return 10 * np.log10(255**2 / np.mean((np.asarray(first, float) - second) ** 2))
