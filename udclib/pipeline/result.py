"""One restored image, as an array and as a file."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from udclib import io
from udclib.isp import Encoding
from udclib.pipeline.options import Options


@dataclass(frozen=True)
class Result:
    """Pixels in stored orientation, with the image that they came from."""

    source: io.Photo | io.RawImage
    #: float32, H x W x 3.
    pixels: np.ndarray
    encoding: Encoding | None
    #: The sensor's values, if a DNG was asked for.
    sensor: np.ndarray | None = None
    #: False if no model ran: there was no panel, or the strength is 0.
    is_restored: bool = True
    #: True if the pixels are the source's own.
    is_input: bool = False

    def upright(self) -> np.ndarray:
        """float32, H x W x 3 in [0, 1], the way up that it is shown. A grey photo stays grey."""
        pixels, source = self.pixels.clip(0, 1) if self.is_input else self.pixels, self.source
        if isinstance(source, io.Photo) and source.grey and not self.is_input:
            grey = replace(source, alpha=None, dtype=pixels.dtype, layout="HWC")
            pixels = np.asarray(io.to_array(pixels, grey)).repeat(3, axis=2).clip(0, 1)
        return source.shown(pixels)

    def write(self, path: Path, options: Options, origin: Path | None) -> None:
        """Write to ``path``. ``origin`` is the file that the source was read from."""
        if self.sensor is not None:
            assert isinstance(self.source, io.RawImage)
            io.write_dng(path, self.sensor, self.source, overwrite=options.overwrite)
        elif self.is_input and origin and io.format_of_suffix(path) == self.source.format:
            # Encoding a JPEG again would change its pixels.
            io.copy_image(
                origin, path, strip_private=options.strip_private, overwrite=options.overwrite
            )
        else:
            io.write_image(
                path,
                self.pixels,
                self.source,
                encoding=self.encoding,
                quality=options.quality,
                overwrite=options.overwrite,
            )
