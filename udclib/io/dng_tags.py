"""The tags of a DNG as checked numbers, and the colour that they describe."""

import numpy as np
from tifffile import TiffPage

from udclib.errors import UDCError
from udclib.io.camera_colour import camera_to_srgb
from udclib.io.images import TiffTag
from udclib.io.sensor import Gains, usable_gains

_RATIONAL_TYPES = (5, 10)
_IDENTITY = (1, 0, 0, 0, 1, 0, 0, 0, 1)
_D65, _OTHER_DAYLIGHTS = 21, (1, 4, 20, 22, 23)  # EXIF's light sources
# The camera's colour profile, with all that refers to it. It holds for any picture of the sensor.
_PROFILE_TAGS = (
    *(50708, 50721, 50722, 50723, 50724, 50727, 50730, 50778, 50779, 50931, 50932),
    *(50936, 50937, 50938, 50939, 50940, 50941, 50942, 50964, 50965, 50981, 50982),
    *(51107, 51108, 51109, 51110),
)


class DngTags:
    """Looks a tag up in the raw image's directory, then in the first one."""

    def __init__(self, raw_page: TiffPage) -> None:
        tags = (*raw_page.parent.pages.first.tags, *raw_page.tags)
        self._tags = {key: tag for tag in tags for key in (tag.code, tag.name)}
        self._file = raw_page.parent.filehandle
        self._order = raw_page.parent.byteorder

    def _stored(self, key: str | int) -> tuple[int, int, int, np.ndarray] | None:
        """Code, type, count and stored items. tifffile's own values cut long rationals short."""
        tag = self._tags.get(key)
        if tag is None:
            return None
        self._file.seek(tag.valueoffset)
        item = "B" if tag.dataformat[-1] == "s" else tag.dataformat[-1]
        items = np.frombuffer(self._file.read(tag.valuebytecount), self._order + item)
        return tag.code, int(tag.dtype), tag.count, items

    def data(self, name: str) -> bytes | None:
        stored = self._stored(name)
        return stored[3].tobytes() if stored else None

    def numbers(self, name: str) -> np.ndarray:
        """The tag's values as float64; none if it is absent. A zero denominator gives 0."""
        stored = self._stored(name)
        if stored is None:
            return np.empty(0)
        values = stored[3].astype(np.float64)
        if stored[1] in _RATIONAL_TYPES:
            above, below = values[::2], values[1::2]
            values = np.divide(above, below, out=np.zeros_like(above), where=below != 0)
        if not (abs(values) < 2**32).all():
            raise UDCError(f"Its {name} tag is damaged.")
        return values

    def sized(self, name: str, size: int, default: float | tuple[float, ...]) -> np.ndarray:
        """Exactly ``size`` values. One value, however often it is given, stands for all."""
        values = self.numbers(name)
        if values.size > 1 and (values == values[0]).all():
            values = values[:1]
        if values.size not in (0, 1, size):
            raise UDCError(f"Its {name} tag has {values.size} values, where {size} are needed.")
        return np.full(size, values if values.size else default, np.float64)

    def _xyz_to_camera(self) -> np.ndarray | None:
        """The calibration for daylight, or else the last one."""

        def rank(index: int) -> tuple[bool, bool, int]:
            light = self.numbers(f"CalibrationIlluminant{index}")[:1].sum()
            return light == _D65, light in _OTHER_DAYLIGHTS, index

        present = [index for index in (1, 2) if self.numbers(f"ColorMatrix{index}").size == 9]
        if not present:
            return None
        index = max(present, key=rank)
        calibration = self.sized(f"CameraCalibration{index}", 9, _IDENTITY).reshape(3, 3)
        balance = np.diag(self.sized("AnalogBalance", 3, 1))
        return balance @ calibration @ self.numbers(f"ColorMatrix{index}").reshape(3, 3)

    def colour(self) -> tuple[Gains | None, np.ndarray | None]:
        """The as-shot white balance and the matrix to sRGB, where the file has them."""
        to_camera = self._xyz_to_camera()
        neutral, white = self.numbers("AsShotNeutral"), self.numbers("AsShotWhiteXY")
        if neutral.size != 3 and white.size == 2 and to_camera is not None:
            neutral = to_camera @ (*white, 1 - white.sum())
        gains = usable_gains(1 / neutral) if (neutral > 1e-9).all() else None
        return gains, None if to_camera is None else camera_to_srgb(to_camera)

    def profile(self) -> list[TiffTag]:
        """The colour profile's tags, as tifffile writes them."""
        found = filter(None, map(self._stored, _PROFILE_TAGS))
        return [
            (code, kind, count, items.tobytes() if items.itemsize == 1 else items.tolist())
            for code, kind, count, items in found
            if count
        ]
