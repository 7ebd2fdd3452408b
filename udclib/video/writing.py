"""A new video file that is like its source in all but the pictures."""

import math
import os
import re
import shutil
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from udclib.atomic import atomic_file
from udclib.errors import UDCError
from udclib.messages import tell
from udclib.video.colour import TAGS, bit_depth
from udclib.video.containers import MUXERS, is_matroska
from udclib.video.reading import Clip

#: Tags that describe the old file's own bytes.
_STALE = re.compile(
    r"major_brand|minor_version|compatible_brands|encoder|vendor_id|duration|bps|number_of_.*"
    r"|_statistics_.*|alpha_mode",
    re.IGNORECASE,
)
_MPEG = ("h264", "hevc")
_PRIVATE = re.compile(r"loc[ia]|gps|xyz|geo|latitude|longitude|serial|identifier", re.IGNORECASE)


@contextmanager
def writing(
    clip: Clip, path: Path, quality: int, strip_private: bool
) -> Iterator[Callable[[av.VideoFrame], None]]:
    """Yield a function that takes the clip's new frames. ``path`` appears when all went well."""
    with _creating(clip, path) as (source, file):
        pictures = clip.picture_stream(source)
        video, durations = _add_encoder(file, clip, pictures, quality), dict[int | None, int]()
        copies = _add_copies(file, clip, source)
        _start(file, clip, source, copies | {pictures: video}, strip_private)
        copy_until = _copier(source, file, copies)

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in video.encode(frame):
                packet.duration = durations.pop(packet.pts, 0)
                file.mux(packet)

        def write(frame: av.VideoFrame) -> None:
            durations[frame.pts] = frame.duration
            copy_until(frame.time or 0)  # in step, so that the muxer has to hold nothing back
            encode(frame)

        yield write
        encode(None)
        copy_until(math.inf)


def copy_clip(clip: Clip, path: Path, strip_private: bool) -> bool:
    """Write the clip with its frames as they are stored. False if ``path`` cannot hold those."""
    suffix = path.suffix.lower()
    if suffix == clip.container and not strip_private:
        with atomic_file(path) as draft:
            shutil.copyfile(clip.path, draft)
        return True
    if suffix not in (clip.container, ".mkv") and (suffix == ".webm" or clip.codec not in _MPEG):
        return False
    with _creating(clip, path) as (source, file):
        pictures = clip.picture_stream(source)
        video = file.add_stream_from_template(pictures, opaque=True)
        copies = _add_copies(file, clip, source) | {pictures: video}
        _start(file, clip, source, copies, strip_private)
        _copier(source, file, copies)(math.inf)
    return True


@contextmanager
def _creating(clip: Clip, path: Path) -> Iterator[tuple[InputContainer, OutputContainer]]:
    suffix = path.suffix.lower()
    options = {"avoid_negative_ts": "disabled"}  # else the sound's lead-in would delay the frames
    if not is_matroska(suffix):
        options = {
            "movflags": "faststart+use_metadata_tags",
            "movie_timescale": str(clip.time_base.denominator),  # else starts are rounded to 1 ms
        }
    with atomic_file(path) as draft, clip.open() as source:
        try:
            with av.open(f"file:{draft}", "w", MUXERS[suffix], container_options=options) as file:
                yield source, file
        except av.FFmpegError as error:
            raise UDCError(f"Cannot write {path}: {error.strerror}.") from error


def _start(
    file: OutputContainer,
    clip: Clip,
    source: InputContainer,
    streams: dict[Stream, Stream],
    strip_private: bool,
) -> None:
    """Write the header, with what ``source`` says of itself and of the old ``streams``."""
    for old, new in streams.items():
        new.metadata.update(_lasting(old.metadata, strip_private))
        new.disposition = old.disposition
        if new.name in ("hevc", "libx265") and file.format.name != "matroska":
            assert new.codec_context is not None
            new.codec_context.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's default
    file.metadata.update(_lasting(source.metadata, strip_private))
    file.set_chapters(source.chapters())
    try:
        file.start_encoding()
    except ValueError as error:
        if not source.streams.audio or "avcodec_open2" in str(error):
            raise
        raise _cannot_hold(file, clip) from error


def _copier(
    source: InputContainer, file: OutputContainer, copies: dict[Stream, Stream]
) -> Callable[[float], None]:
    """A function that copies packets up to a time."""
    packets = (packet for packet in (source.demux(list(copies)) if copies else ()) if packet.size)
    waiting = next(packets, None)

    def copy_until(time: float) -> None:
        nonlocal waiting
        while waiting is not None and (waiting.dts or 0) * waiting.time_base <= time:
            assert waiting.stream is not None
            waiting.stream = copies[waiting.stream]
            file.mux(waiting)
            waiting = next(packets, None)

    return copy_until


def _lasting(tags: dict[str, str], strip_private: bool) -> dict[str, str]:
    return {
        # MP4 may store the date twice, and FFmpeg then reads both as one text, which is no date.
        name: value.partition(";")[0] if name == "creation_time" else value
        for name, value in tags.items()
        if not _STALE.fullmatch(name) and not (strip_private and _PRIVATE.search(name))
    }


def _add_copies(file: OutputContainer, clip: Clip, source: InputContainer) -> dict[Stream, Stream]:
    """A new stream for each of sound and of subtitles."""
    copies: dict[Stream, Stream] = {}
    for stream in (*source.streams.audio, *source.streams.subtitles):
        try:
            copies[stream] = file.add_stream_from_template(stream)
        except ValueError as error:
            if stream.type == "audio" and stream.codec_context is not None:
                raise _cannot_hold(file, clip) from error
            tell(f"{clip.path}: its {stream.type} track {stream.index} cannot be copied.")
    return copies


def _cannot_hold(file: OutputContainer, clip: Clip) -> UDCError:
    return UDCError(
        f"The format {file.format.name} cannot hold the sound of {clip.path}, which is never "
        f"encoded again. Write a {clip.container} file."
    )


def _add_encoder(
    file: OutputContainer, clip: Clip, source: av.VideoStream, quality: int
) -> av.VideoStream:
    """The source's codec where it can be kept, else the container's usual one."""
    codec, first, muxer = clip.codec, clip.first, file.format.name
    # The default quality, 95, is a rate factor of 16: a loss that cannot be seen.
    factor = 12 + (100 - quality) * 0.8 if quality > 75 else 32 + (75 - quality) / 4
    for_web = muxer == "webm" or (codec in ("vp8", "vp9", "av1") and muxer == "matroska")
    if for_web and bit_depth(first) > 8:  # PyAV's VP9 has 8 bits only
        os.environ.setdefault("SVT_LOG", "1")  # its only switch for a page of settings on stderr
        name, options = "libsvtav1", {"crf": f"{factor:.0f}", "preset": "10"}
    elif for_web:
        name = "libvpx-vp9"
        options = {"crf": f"{factor:.0f}", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
    elif codec == "hevc":
        name = "libx265"
        # Without B-frames, every frame is stored with its own duration and an even quality.
        settings = ["log-level=none", "bframes=0", *_hdr_settings(first, "master-display", "max-")]
        options = {
            "crf": f"{factor - 2:.1f}",
            "preset": "ultrafast",
            "x265-params": ":".join(settings),
        }
    else:
        name = "libx264"
        settings = ["bframes=0", *_hdr_settings(first, "mastering-display", "")]
        options = {"crf": f"{factor:.1f}", "preset": "veryfast", "x264-params": ":".join(settings)}
    stream = file.add_stream(name, clip.rate, options, time_base=clip.time_base)
    assert isinstance(stream, av.VideoStream)
    encoder = stream.codec_context
    encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, _format(first, name)
    encoder.thread_type = "AUTO"
    for tag in TAGS:
        setattr(encoder, tag, getattr(first, tag))
    if ratio := source.sample_aspect_ratio:
        encoder.sample_aspect_ratio = ratio
    stream.set_display_matrix(clip.display_matrix)
    return stream


def _format(frame: av.VideoFrame, encoder: str) -> str:
    """The frame's own pixel format, as far as the encoder has it."""
    sampling = frame.format.name.removeprefix("yuv").removeprefix("j")[:3]
    if encoder == "libsvtav1":
        sampling = "420"
    elif (frame.width % 2 or frame.height % 2) and encoder != "libvpx-vp9":
        sampling = "444"  # H.264 and HEVC cannot halve an odd side
    return f"yuv{sampling}p" + "10le" * (bit_depth(frame) > 8)


def _hdr_settings(frame: av.VideoFrame, display_key: str, prefix: str) -> Iterator[str]:
    """HDR10's static metadata, as x264 and x265 take it."""
    if stored := frame.side_data.get("MASTERING_DISPLAY_METADATA"):
        numbers = struct.unpack_from("20i", stored)  # AVMasteringDisplayMetadata's ten fractions
        values = [Fraction(a, b or 1) for a, b in zip(numbers[::2], numbers[1::2], strict=True)]
        red, green, blue, white = (
            f"({round(values[i] * 50000)},{round(values[i + 1] * 50000)})" for i in range(0, 8, 2)
        )
        light = f"({round(values[9] * 10000)},{round(values[8] * 10000)})"
        yield f"{display_key}=G{green}B{blue}R{red}WP{white}L{light}"
    if stored := frame.side_data.get("CONTENT_LIGHT_LEVEL"):
        yield "{}cll={},{}".format(prefix, *struct.unpack_from("2I", stored))
