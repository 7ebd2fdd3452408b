"""A video file's frames, in order, with any damage named by its time."""

import itertools
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from udclib.errors import UDCError
from udclib.io.pixels import check_size
from udclib.video import colour, matroska
from udclib.video.containers import container_of, is_matroska

_PLANAR = re.compile(r"yuvj?4(20|22|44)p(1[026]le)?")
_HOLE = bytes(128)
_MAX_FRAMES_SEARCHED = 300
#: EXIF's orientation for the signs of a display matrix's upper left 2 x 2.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class Clip:
    """A video file, of which one pass over the packets has been made. It holds nothing open."""

    def __init__(self, path: Path) -> None:
        self.path, self.container = path, _container(path)
        #: How many frames there are, about; and how many of them can be decoded alone.
        self.length = self._key_frames = 0
        #: When the container breaks off, in seconds; None if it is whole.
        self._break: float | None = None
        with self.open() as file:
            stream = self.picture_stream(file)
            self.codec = stream.codec_context.codec.canonical_name
            self.time_base = stream.time_base or av.AVRational(1, 1000)
            self.rate = stream.average_rate or stream.guessed_rate or av.AVRational(30)
            self._scan(file, stream)
        self._like: av.VideoFrame | None = None
        with closing(self.frames()) as frames:
            #: All frames are given in the size and format of this one.
            self.first = self._like = next(frames)

    def open(self) -> InputContainer:
        """The file, open for reading."""
        # A fixed demuxer and protocol: FFmpeg would also follow playlists, and names like URLs.
        demuxer = "matroska" if is_matroska(self.container) else "mov"
        try:
            return av.open(f"file:{self.path}", "r", demuxer)
        except av.FFmpegError as error:
            raise UDCError(
                f"{self.path} is damaged at {clock(0)}: its index is broken or missing, as when a "
                "recording or a copy is not finished."
            ) from error

    def picture_stream(self, file: InputContainer) -> av.VideoStream:
        """The first stream of ``file`` that is a video, and not a cover."""
        streams = [s for s in file.streams.video if not s.disposition & Disposition.attached_pic]
        if not streams:
            raise UDCError(f"{self.path} has no video in it.")
        if streams[0].codec_context is None:
            raise UDCError(f"{self.path} is in a codec that cannot be decoded.")
        return streams[0]

    def require_whole(self) -> None:
        """Raise now if the container breaks off, and not when decoding gets there."""
        if self._break is not None:
            raise self._damaged(self._break)

    def frames(self) -> Generator[av.VideoFrame, None, None]:
        """Every frame, as planar Y'CbCr with a rising timestamp and a duration."""
        usual, last, end = max(1, round(1 / (self.rate * self.time_base))), None, 0
        with self.open() as file:
            for frame in self._decode(self._packets(file)):
                frame = self._conformed(frame)
                frame.pts = end if frame.pts is None else frame.pts
                if last is not None and frame.pts <= last:  # recorders of calls repeat timestamps
                    frame.pts = last + 1
                frame.time_base, frame.duration = self.time_base, frame.duration or usual
                last, end = frame.pts, frame.pts + frame.duration
                yield frame
        self.require_whole()
        if last is None:
            raise UDCError(f"{self.path} has no frames that can be decoded.")

    def samples(self, count: int) -> Iterator[av.VideoFrame]:
        """Up to ``count`` frames from all over the clip. Damage only ends them early."""
        with suppress(UDCError, av.FFmpegError), self.open() as file:
            if self.length <= _MAX_FRAMES_SEARCHED or self._key_frames == 1:
                searched = min(self.length, _MAX_FRAMES_SEARCHED)
                frames = self._decode(self._packets(file))
                yield from map(self._conformed, _spread(frames, searched, count))
                return
            keys = (packet for packet in self._packets(file) if packet.is_keyframe)
            for packet in _spread(keys, self._key_frames, count):
                decoder = packet.stream.codec_context
                yield from map(self._conformed, decoder.decode(packet) + decoder.decode(None))
                decoder.flush_buffers()

    @property
    def display_matrix(self) -> list[int] | None:
        """How players turn and mirror the frames: FFmpeg's nine numbers."""
        stored = self.first.side_data.get("DISPLAYMATRIX")
        return None if stored is None else np.frombuffer(bytes(stored), np.int32).tolist()

    @property
    def orientation(self) -> int:
        """The display matrix as EXIF's orientation, from 1 to 8."""
        corner = np.reshape(self.display_matrix or np.eye(3), (3, 3))[:2, :2].flatten()
        signs = np.rint(corner / max(np.abs(corner).max(), 1)).astype(int)
        return _ORIENTATIONS.get(tuple(signs.tolist()), 1)

    def _scan(self, file: InputContainer, stream: av.VideoStream) -> None:
        """Count the frames, and look for a break in any stream."""
        check_size(stream.codec_context.width or 1, stream.codec_context.height or 1)
        time = 0.0
        try:
            for packet in file.demux():
                if packet.is_corrupt or (packet.stream is stream and _has_hole(packet, stream)):
                    self._break = time
                    return
                if packet.stream is stream and packet.size:
                    time = max(time, _seconds(packet))
                    self.length += not packet.is_discard
                    self._key_frames += packet.is_keyframe
        except av.FFmpegError:
            self._break = time
        if is_matroska(self.container):
            if (stamp := matroska.find_break(self.path)) is not None:
                self._break = float(stamp * self.time_base)
        elif any(_ends_after(each, file.size or 0) for each in file.streams):
            self._break = time

    def _packets(self, file: InputContainer) -> Iterator[av.Packet]:
        """The video's packets from its first key frame, since none before it can be decoded."""
        stream = self.picture_stream(file)
        decoder = stream.codec_context
        # With threads, decoders report damage late or not at all.
        decoder.thread_count = 1
        # H.264's decoder marks a frame that it had to patch up. The others must be told to stop.
        if decoder.name != "h264":
            decoder.options = {"err_detect": "crccheck+explode"}
        packets = file.demux(stream)
        return itertools.dropwhile(lambda p: self._key_frames and not p.is_keyframe, packets)

    def _decode(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        time = 0.0
        try:
            for packet in packets:
                time = _seconds(packet) or time
                if self._break is not None and time > self._break:
                    raise self._damaged(self._break)
                for frame in packet.decode():
                    if frame.is_corrupt:
                        raise self._damaged(frame.time or time)
                    yield frame
        except av.FFmpegError as error:
            raise self._damaged(time) from error

    def _conformed(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Planar, and like the first frame: a recorded call changes its size as it goes."""
        like = frame if self._like is None else self._like
        name, bits = like.format.name, colour.bit_depth(like)
        if not _PLANAR.fullmatch(name):
            name = "yuv444p" if bits <= 8 else "yuv444p10le"
        if frame.format.is_rgb or frame.format.has_palette:
            return frame.reformat(like.width, like.height, name, None, "ITU709", None, None, "MPEG")
        if (frame.width, frame.height, frame.format.name) != (like.width, like.height, name):
            frame = frame.reformat(like.width, like.height, name, interpolation="BICUBIC")
        try:
            colour.matrix_code(frame)
        except UDCError as error:
            raise UDCError(f"Cannot read {self.path}. {error}") from error
        return frame

    def _damaged(self, time: float) -> UDCError:
        return UDCError(
            f"{self.path} is damaged or cut short at {clock(time)}. "
            "Copy it again from its source, or trim it to before that time."
        )


def clock(seconds: float) -> str:
    """A time as players show it, and in seconds."""
    seconds = round(max(seconds, 0), 2)
    return f"{seconds:.2f} s" + f" ({seconds // 60:.0f}:{int(seconds % 60):02})" * (seconds >= 60)


def _container(path: Path) -> str:
    try:
        path.open("rb").close() if path.is_file() else path.stat()
    except OSError as error:
        raise UDCError(f"Cannot read {path}: {error.strerror}.") from error
    if (found := container_of(path)) is None:
        raise UDCError(f"{path} is not an MP4, MOV, MKV or WebM video, or its start is damaged.")
    return found


def _seconds(packet: av.Packet) -> float:
    return float((packet.pts or 0) * packet.time_base)


def _has_hole(packet: av.Packet, stream: av.VideoStream) -> bool:
    """Whether data is zeroed, as by a bad disk. H.264 and HEVC have no such run before the end."""
    return stream.name in ("h264", "hevc") and _HOLE in bytes(packet).rstrip(b"\0")


def _ends_after(stream: av.stream.Stream, size: int) -> bool:
    """Whether MP4's index promises data beyond the file's end."""
    entries = stream.index_entries
    return len(entries) > 0 and entries[-1].pos + entries[-1].size > size


def _spread(items: Iterator, length: int, count: int) -> Iterator:
    return itertools.islice(items, 0, length, max(1, -(-length // count)))
