"""Between a frame's Y'CbCr planes and RGB in floats, by ITU-T H.273."""

import av
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError

_BT709, _UNSPECIFIED, _BT601 = 1, 2, 6
#: The shares of red and blue in luma, by the matrix's code.
_LUMA_SHARES = {
    _BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    _BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
_UNTAGGED = (0, _UNSPECIFIED, 3)  # the other two mean nothing for Y'CbCr, yet encoders write them
_FULL_RANGE = 2
#: The colour tags, by their names on a frame and on a codec.
TAGS = ("colorspace", "color_range", "color_trc", "color_primaries")


def matrix_code(frame: av.VideoFrame) -> int:
    """The frame's matrix. Without a tag it is BT.709 for HD and BT.601 below, as players assume."""
    if frame.colorspace in _UNTAGGED:
        sides = frame.width, frame.height
        return _BT709 if max(sides) >= 1280 or min(sides) > 576 else _BT601
    if frame.colorspace not in _LUMA_SHARES:
        raise UDCError(
            f"Its colour matrix (number {frame.colorspace}) is none of BT.601, 709 and 2020."
        )
    return frame.colorspace


def to_rgb(frame: av.VideoFrame) -> Tensor:
    """A planar frame as 1 x 3 x H x W in [0, 1], with its transfer curve and primaries."""
    counts = torch.empty(3, frame.height, frame.width)
    for full, stored, zero in zip(counts, _planes(frame), _zeros(frame), strict=True):
        _enlarge(torch.from_numpy(np.subtract(stored, zero, dtype=np.float32)), full)
    rgb = _rgb_to_counts(frame).inverse().float() @ counts.flatten(1)
    return rgb.clamp_(0, 1).view(1, *counts.shape)


def changed(frame: av.VideoFrame, change: Tensor) -> av.VideoFrame:
    """A new frame: ``frame`` with ``change`` (1 x 3 x H x W) added to its RGB.

    Only the change is converted. So colour is not blurred by being resampled twice, and what the
    model leaves alone keeps its stored values.
    """
    result = av.VideoFrame(frame.width, frame.height, frame.format.name)
    for name in (*TAGS, "pts", "duration", "time_base"):
        setattr(result, name, getattr(frame, name))
    counts = (_rgb_to_counts(frame).float() @ change[0].flatten(1)).view(change.shape[1:])
    for full, before, after in zip(counts, _planes(frame), _planes(result), strict=True):
        values = _shrink(full, before.shape).numpy()
        values += before
        after[:] = np.rint(values, out=values).clip(0, 2 ** bit_depth(frame) - 1, out=values)
    return result


def bit_depth(frame: av.VideoFrame) -> int:
    """The bits of each value."""
    return frame.format.components[0].bits


def _planes(frame: av.VideoFrame) -> list[np.ndarray]:
    dtype = "u1" if bit_depth(frame) == 8 else "<u2"
    return [
        np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]


def _zeros(frame: av.VideoFrame) -> tuple[int, int, int]:
    """The counts of black."""
    grey = 2 ** (bit_depth(frame) - 1)
    return 0 if frame.color_range == _FULL_RANGE else grey // 8, grey, grey


def _rgb_to_counts(frame: av.VideoFrame) -> Tensor:
    red, blue = _LUMA_SHARES[matrix_code(frame)]
    luma, unit = torch.tensor([red, 1 - red - blue, blue], dtype=torch.float64), torch.eye(3)
    rows = torch.stack([luma, (unit[2] - luma) / (2 - 2 * blue), (unit[0] - luma) / (2 - 2 * red)])
    if frame.color_range == _FULL_RANGE:
        return rows * (2 ** bit_depth(frame) - 1)
    return rows * torch.tensor([[219], [224], [224]]) * 2 ** (bit_depth(frame) - 8)


# H.264 and HEVC place halved chroma on the even columns, and midway between two rows.
def _enlarge(plane: Tensor, full: Tensor) -> None:
    height, width = full.shape
    if len(plane) < height:
        plane = F.interpolate(plane[None, None], scale_factor=(2, 1), mode="bilinear")
        plane = plane[0, 0, :height]
    if plane.shape[1] == width:
        full.copy_(plane)
        return
    following = torch.cat([plane[:, 1:], plane[:, -1:]], 1)
    full[:, 0::2] = plane
    full[:, 1::2] = following.lerp_(plane, 0.5)[:, : width // 2]


def _shrink(full: Tensor, shape: tuple[int, ...]) -> Tensor:
    if shape[0] < len(full):
        full = torch.cat([full, full[-1:]]) if len(full) % 2 else full
        full = full[0::2].lerp(full[1::2], 0.5)
    if shape[1] < full.shape[1]:
        padded = F.pad(full[None], (1, 1), mode="replicate")[0]
        full = full[:, 0::2].lerp(padded[:, :-2:2].lerp(padded[:, 2::2], 0.5), 0.5)
    return full
