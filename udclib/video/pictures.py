"""A video's frame as a photo, and back."""

import av
import numpy as np
from torch import Tensor

from udclib import io
from udclib.io import hdr
from udclib.video import colour

# One white for all frames, where a PQ photo takes its own peak: that would flicker. What is
# brighter counts as clipped, and keeps its excess.
_WHITE_NITS = 1000.0


class Picture:
    """A decoded ``frame``, and the ``photo`` that a model is given for it."""

    def __init__(self, frame: av.VideoFrame, orientation: int) -> None:
        self.frame, self._is_hdr = frame, frame.color_trc in (hdr.HLG, hdr.PQ)
        self.time = frame.time or 0.0
        # Whatever curve an ordinary clip names, phones show it as they show an sRGB photo.
        self._signal = self._seen = pixels = io.from_tensor(colour.to_rgb(frame))
        if self._is_hdr:
            white = hdr.to_curve(np.ones((1, 1)), frame.color_trc, _WHITE_NITS).item()
            self._seen = np.minimum(self._signal, white)
            pixels, _ = hdr.from_curve(self._seen, frame.color_trc)
        self.photo = io.Photo(pixels, encoding="srgb", orientation=orientation)

    def to_frame(self, restored: Tensor) -> av.VideoFrame:
        """A frame like this one, for the photo's ``restored`` pixels (1 x 3 x H x W)."""
        return colour.changed(self.frame, io.to_tensor(self._change(restored)))

    def to_pixels(self, restored: Tensor) -> np.ndarray:
        """Upright H x W x 3 with the clip's own curve, for the photo's ``restored`` pixels."""
        pixels = (self._signal + self._change(restored)).clip(0, 1)
        return io.upright(pixels, self.photo.orientation)

    def _change(self, restored: Tensor) -> np.ndarray:
        pixels = io.from_tensor(restored)
        if self._is_hdr:
            pixels = hdr.to_curve(pixels, self.frame.color_trc, _WHITE_NITS)
        return np.subtract(pixels, self._seen, out=np.empty_like(self._seen))  # planes, as it is
