"""A recipe's ``[[simulated]]`` table. Removed keys are listed in ``migration.REMOVED_KEYS``."""

from dataclasses import dataclass
from typing import Annotated

from udclib.schema import Range
from udclib.training.source_table import Share, Source

Side = Annotated[int, Range(16, 8192)]
Factor = Annotated[float, Range(1 / 16, 16)]
Scale = Annotated[float, Range(0.01, 8)]
Sigma = Annotated[float, Range(0, 4)]
Stops = Annotated[float, Range(-12, 12)]
Quality = Annotated[int, Range(1, 100)]


@dataclass(frozen=True, kw_only=True)
class Simulated(Source):
    """``[[simulated]]``: clean photos, degraded as whole frames. A pair of numbers is a range.

    :param panels: Profiles, panel files or ``"random"``. Each frame draws one of them, and a panel
        from its family. The triplet loss draws two.
    :param photos: Folders of clean photos and HDR panoramas.
    :param frame: Height and width. By default the panel's own, or else 512 x 512.
    :param panel_scale: Replaces the ``scale`` of a range of panels, so that a small frame can stand
        for the thumbnail of a large one.
    :param tile: Fill a frame with different scenes of this size, rather than enlarge one photo.
    :param vary: Vary the scenes' exposure, contrast, saturation and white balance.
    :param exposure: Stops by which a scene is then brightened.
    :param gamma: The power to which its linear light is raised.
    :param soften: The standard deviation, in pixels, of the lens's own blur, which the ground
        truth has too.
    :param iso: Half of the frames get up to this many times the panel's gain, and so its noise.
    :param swap_share: The share of scenes whose colour channels are shuffled.
    :param lights_share: The share of photos that get lights far above the clipping level. With 0,
        panoramas are not used either.
    :param dazzle_share: The share of scenes that also get up to three small, very bright lamps,
        which show a panel's far orders.
    :param spill_share: The share of scenes whose lamps light their surroundings. Without any, a
        dehazer takes a lit ceiling for glare, and darkens it.
    :param painted_share: The share of scenes that are random shapes in place of a photo. From few
        photos, the flare stage would learn what lies behind the flare, and paint that elsewhere.
    :param near_lamps: The share of a restorer's crops that hold a lamp, if their frame has one.
    :param clean_share: The share of frames that are not degraded at all.
    :param raw_share: The share of frames that reach a raw model as the sensor's mosaic. The rest
        pass through an 8-bit RGB file, and are mosaicked again. A flare stage gets it developed.
    :param shoulder_share: The share of those files whose highlights roll off, by a random curve, as
        a phone's do. They are still taken to be in the plain encoding.
    :param jpeg_share: The share of those files that are JPEGs, of ``jpeg_quality``.
    :param frames: In validation, the number of frames.
    """

    panels: Annotated[tuple[str, ...], Range(1, 100)]
    photos: Annotated[tuple[str, ...], Range(1, 100)] = ("photos",)
    frame: tuple[Side, Side] | None = None
    panel_scale: tuple[Scale, Scale] | None = None
    tile: tuple[Side, Side] | None = None
    vary: bool = True
    exposure: tuple[Stops, Stops] = (0.0, 0.0)
    gamma: tuple[Factor, Factor] = (1.0, 1.0)
    soften: tuple[Sigma, Sigma] = (0.0, 0.0)
    iso: Annotated[float, Range(1, 256)] = 1.0
    swap_share: Share = 0.0
    lights_share: Share = 0.0
    dazzle_share: Share = 0.0
    spill_share: Share = 0.0
    painted_share: Share = 0.0
    near_lamps: Share = 0.0
    clean_share: Share = 0.0
    raw_share: Share = 0.0
    shoulder_share: Share = 0.0
    jpeg_share: Share = 0.0
    jpeg_quality: tuple[Quality, Quality] = (75, 98)
    frames: Annotated[int, Range(1, 1000)] = 8
