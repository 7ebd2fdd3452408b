"""From a camera's colours to sRGB: by chapter 6 of the DNG specification, or as LibRaw does."""

from typing import NamedTuple

import numpy as np

SRGB_TO_XYZ = np.array(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_D50, _D65 = np.array([0.9642, 1.0, 0.8249]), SRGB_TO_XYZ.sum(axis=1)
# The colour temperatures of EXIF's light sources, as Adobe's DNG SDK takes them.
_KELVINS = {17: 2850, 3: 2850, 16: 2925, 24: 3200, 15: 3525, 2: 4150, 14: 4150, 23: 5000, 13: 5050}
_KELVINS |= {1: 5500, 4: 5500, 9: 5500, 18: 5500, 20: 5500, 12: 6400, 10: 6500, 19: 6500}
_KELVINS |= {21: 6500, 11: 7500, 22: 7500}


class Calibration(NamedTuple):
    """A DNG's matrices for one light."""

    #: EXIF's code for the light.
    light: int
    #: ColorMatrix: from XYZ to the camera model's reference unit.
    colour: np.ndarray
    #: AnalogBalance times CameraCalibration: from the reference unit to this one.
    unit: np.ndarray
    #: ForwardMatrix: from the white-balanced reference unit to XYZ under D50.
    forward: np.ndarray | None


def _mireds(white: np.ndarray) -> float:
    """A million over the temperature of the nearest black body, by Krystek's (1985) fit."""
    mireds = np.linspace(66, 500, 869)
    t = 1e6 / mireds
    u = (0.860117757 + 1.54118254e-4 * t + 1.28641212e-7 * t**2) / (
        1 + 8.42420235e-4 * t + 7.08145163e-7 * t**2
    )
    v = (0.317398726 + 4.22806245e-5 * t + 4.20481691e-8 * t**2) / (
        1 - 2.89741816e-5 * t + 1.61456053e-7 * t**2
    )
    scale = white @ (1, 15, 3)
    return mireds[np.hypot(u - 4 * white[0] / scale, v - 6 * white[1] / scale).argmin()]


def _interpolated(calibrations: list[Calibration], white: np.ndarray) -> Calibration:
    """The matrices for a light of this XYZ, linear in inverse temperature."""
    known = {1e6 / _KELVINS[one.light]: one for one in calibrations if one.light in _KELVINS}
    if len(known) < 2:
        return next(iter(known.values()), calibrations[0])
    points = sorted(known)
    weights = [np.interp(_mireds(white), points, row) for row in np.eye(len(points))]
    _, colours, units, forwards = zip(*(known[point] for point in points), strict=True)
    forward = next((one for one in forwards if one is not None), None)
    if all(one is not None for one in forwards):
        forward = np.tensordot(weights, forwards, 1)
    return Calibration(
        0, np.tensordot(weights, colours, 1), np.tensordot(weights, units, 1), forward
    )


def _adaptation(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The linear Bradford transform from one white to another."""
    ratios = (_BRADFORD @ target) / (_BRADFORD @ source)
    return np.linalg.solve(_BRADFORD, ratios[:, None] * _BRADFORD)


def camera_neutral(calibrations: list[Calibration], white: np.ndarray) -> np.ndarray:
    """What the camera records of a light of this XYZ."""
    mixed = _interpolated(calibrations, white)
    return mixed.unit @ mixed.colour @ white


def dng_to_srgb(calibrations: list[Calibration], neutral: np.ndarray) -> np.ndarray | None:
    """The matrix from camera RGB, balanced for ``neutral``, to linear sRGB; None if damaged."""
    white = _D50
    with np.errstate(all="ignore"):
        for _ in range(30):  # the matrices depend on the light, which is found through them
            mixed = _interpolated(calibrations, white)
            to_xyz = np.linalg.pinv(mixed.unit @ mixed.colour)
            white, before = to_xyz @ neutral, white
            if np.allclose(white, before):
                break
        if mixed.forward is None:
            to_xyz = _adaptation(white, _D65) @ to_xyz
        else:
            to_reference = np.linalg.pinv(mixed.unit)
            to_xyz = mixed.forward / (to_reference @ neutral) @ to_reference
            to_xyz = _adaptation(_D50, _D65) @ ((_D50 / (to_xyz @ neutral))[:, None] * to_xyz)
        matrix = np.linalg.inv(SRGB_TO_XYZ) @ to_xyz * neutral
    is_usable = np.isfinite(matrix).all() and np.linalg.cond(matrix) < 1e4
    return matrix.astype(np.float32) if is_usable else None


def camera_to_srgb(xyz_to_camera: np.ndarray) -> np.ndarray | None:
    """LibRaw's matrix from white-balanced camera RGB to linear sRGB; None if damaged."""
    srgb_to_camera = xyz_to_camera @ SRGB_TO_XYZ
    white = srgb_to_camera.sum(axis=1, keepdims=True)
    if not np.isfinite(white).all() or white.min() < 1e-5:
        return None
    balanced = srgb_to_camera / white
    return np.linalg.inv(balanced).astype(np.float32) if np.linalg.cond(balanced) < 1e4 else None


def xyz_to_camera(colour_matrix: np.ndarray | None, gains: tuple[float, ...]) -> np.ndarray:
    """The inverse of :func:`camera_to_srgb`: a DNG ColorMatrix under which ``gains`` is D65."""
    to_srgb = np.eye(3) if colour_matrix is None else colour_matrix
    return np.linalg.inv(SRGB_TO_XYZ @ to_srgb @ np.diag(gains))
