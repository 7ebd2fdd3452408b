"""Camera colour matrices, in LibRaw's convention, so that renderings agree with it."""

import numpy as np

SRGB_TO_XYZ = np.array(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)


def camera_to_srgb(xyz_to_camera: np.ndarray) -> np.ndarray | None:
    """The matrix from white-balanced camera RGB to linear sRGB; None if the input gives none."""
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
