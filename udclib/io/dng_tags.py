"""The tags of a DNG as checked numbers."""

import numpy as np
from tifffile import TiffPage

from udclib.errors import UDCError
from udclib.io.camera_colour import Calibration
from udclib.io.images import TiffTag

_RATIONAL_TYPES = (5, 10)
_IDENTITY = (1, 0, 0, 0, 1, 0, 0, 0, 1)
_MOST_STOPS = 10
_EXPOSURE_OFFSET = 51109
_SIGNATURE_TAGS = (50931, 50932)  # of the camera's calibration, and of the profile
# CalibrationIlluminant, ColorMatrix, CameraCalibration and ForwardMatrix, for up to three lights.
_CALIBRATION_TAGS = (
    (50778, 50721, 50723, 50964),
    (50779, 50722, 50724, 50965),
    (52529, 52531, 52530, 52532),
)
# The camera's colour profile, with all that refers to it. It holds for any picture of the sensor.
_PROFILE_TAGS = (
    *(50708, 50721, 50722, 50723, 50724, 50727, 50730, 50778, 50779, 50931, 50932),
    *(50936, 50937, 50938, 50939, 50940, 50941, 50942, 50964, 50965, 50981, 50982),
    *(51107, 51108, 51109, 51110, 52529, 52530, 52531, 52532, 52533, 52534, 52535, 52537),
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

    def data(self, name: str | int) -> bytes | None:
        stored = self._stored(name)
        return stored[3].tobytes() if stored else None

    def numbers(self, name: str | int) -> np.ndarray:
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

    def sized(self, name: str | int, size: int, default: float | tuple[float, ...]) -> np.ndarray:
        """Exactly ``size`` values. One value, however often it is given, stands for all."""
        values = self.numbers(name)
        if values.size > 1 and (values == values[0]).all():
            values = values[:1]
        if values.size not in (0, 1, size):
            raise UDCError(f"Its {name} tag has {values.size} values, where {size} are needed.")
        return np.full(size, values if values.size else default, np.float64)

    def calibrations(self) -> list[Calibration]:
        """The camera's colour under each light that it was measured in."""
        balance = np.diag(self.sized("AnalogBalance", 3, 1))
        # A unit's own calibration counts only with the profile that it was made for.
        signatures = (self.data(name) or b"" for name in _SIGNATURE_TAGS)
        is_calibrated = len({signature.rstrip(b"\0") for signature in signatures}) == 1
        found = []
        for light, colour, unit, forward in _CALIBRATION_TAGS:
            if self.numbers(colour).size != 9:
                continue
            own = self.sized(unit, 9, _IDENTITY) if is_calibrated else np.array(_IDENTITY)
            to_xyz = self.numbers(forward)
            found.append(
                Calibration(
                    int(self.numbers(light)[:1].sum()),
                    self.numbers(colour).reshape(3, 3),
                    balance @ own.reshape(3, 3),
                    to_xyz.reshape(3, 3) if to_xyz.size == 9 and to_xyz.any() else None,
                )
            )
        return found

    def exposure(self) -> float:
        """The factor on the light that BaselineExposure and its offset ask for."""
        stops = (
            self.numbers("BaselineExposure")[:1].sum() + self.numbers(_EXPOSURE_OFFSET)[:1].sum()
        )
        return float(2 ** np.clip(stops, -_MOST_STOPS, _MOST_STOPS))

    def crop(self, height: int, width: int) -> tuple[int, int, int, int] | None:
        """The default crop of an active area of this size; None if it is all of it, or damaged."""
        left, top = map(round, self.sized("DefaultCropOrigin", 2, 0))
        columns, rows = map(round, self.sized("DefaultCropSize", 2, (width, height)))
        crop = top, left, min(rows, height - top), min(columns, width - left)
        is_inside = min(top, left) >= 0 and min(crop[2:]) > 0
        return crop if is_inside and crop[2:] != (height, width) else None

    def noise_profile(self) -> np.ndarray | None:
        pairs = self.numbers("NoiseProfile")
        return np.resize(pairs, (3, 2)) if pairs.size in (2, 6) and (pairs >= 0).all() else None

    def profile(self) -> list[TiffTag]:
        """The colour profile's tags, as tifffile writes them."""
        found = filter(None, map(self._stored, _PROFILE_TAGS))
        return [
            (code, kind, count, items.tobytes() if items.itemsize == 1 else items.tolist())
            for code, kind, count, items in found
            if count
        ]
