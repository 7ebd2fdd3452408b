"""Bringing a reference that was shot by hand, or by another camera, onto its capture.

Tiles are matched by scikit-image's correlation, from coarse to fine, and its RANSAC drops those
that moved or show parallax. SIFT gives the start when the two views differ much. Points are
(x, y), and a homography takes the capture's to the reference's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.capture.alignment import (
    MIN_LIKENESS,
    check_finite,
    different_scenes,
    likeness,
    local_contrast,
    measure_shift,
)

_SIDES = (320, 1024, 1024)  # of the thumbnails in each round, at most
_TILE, _TILES = 48, 100
_LEAST_TILES, _LEAST_CORRELATION = 8, 0.4
_SETTLED = 0.25  # pixels of a thumbnail; a step falls short by a small share of itself
_SIFT_SIDE = 640


@dataclass(frozen=True)
class Matches:
    """Places in a capture (N x 2), and where its reference shows the same."""

    places: np.ndarray
    targets: np.ndarray

    def homography(self) -> np.ndarray:
        """A shift, a similarity or a full homography: the simplest that the matches allow."""
        from skimage.transform import ProjectiveTransform, SimilarityTransform

        options = [(2, _shift(*np.mean(self.targets - self.places, 0)))]
        for unknowns, kind in ((4, SimilarityTransform), (8, ProjectiveTransform)):
            if len(self.places) >= 2 * unknowns and (
                found := kind.from_estimate(self.places, self.targets)
            ):
                options.append((unknowns, found.params))

        def cost(option: tuple[int, np.ndarray]) -> float:
            error = np.square(project(option[1], self.places) - self.targets).mean()
            # Overlapping tiles share their errors, so each unknown must earn much.
            return len(self.places) * math.log(error + 0.03**2) + 6 * option[0]

        return min(options, key=cost)[1]


def register(lq: Tensor, hq: Tensor, name: str = "to be registered") -> tuple[Tensor, Tensor]:
    """``hq`` warped onto ``lq`` by a homography, and the pixels that it covers (H x W, boolean).

    Both are RGB, 1 x 3 x H x W, of any sizes and exposures. A pair of two scenes is refused.
    """
    homography = match(lq.cpu(), hq.cpu(), name).homography()
    return warp(hq, homography, (lq.shape[-2], lq.shape[-1]))


def match(lq: Tensor, hq: Tensor, name: str, allowed: Tensor | None = None) -> Matches:
    """Match RGB images or mosaics (1 x C x H x W), within the capture's ``allowed`` pixels."""
    check_finite(lq, hq, name)
    capture, reference = _grey(lq), _grey(hq)
    seen = torch.ones_like(capture) if allowed is None else allowed[None, None].float()
    best = 0.0
    for homography in _guesses(capture, reference, seen):
        middle = (np.array([capture.shape[:1:-1]]) - 1) / 2
        matches = Matches(middle, project(homography, middle))
        for side in _SIDES:
            views = _views(capture, reference, seen, homography, side)
            if found := _match_tiles(*views, homography):
                step = np.abs(project(homography, found.places) - found.targets).mean()
                matches, homography = found, found.homography()
                if side == _SIDES[-1] and step < _SETTLED * views[3]:
                    break
            elif side == _SIDES[0] and likeness(*views[:3]) < MIN_LIKENESS:
                break
        best = max(best, likeness(*_views(capture, reference, seen, homography, 640)[:3]))
        if best >= MIN_LIKENESS:
            return matches
    raise different_scenes(name, best)


def warp(image: Tensor, homography: np.ndarray, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Sample a reference at a capture's pixels. Also return which of those it covers.

    It takes splines: PyTorch's bicubic sampling adds 3 % of contrast, which would pass for blur.
    """
    from scipy import ndimage

    grid = _grid(homography, size, image)
    zoom = math.dist(*project(homography, np.array([[0, 0], size[::-1]]))) / math.hypot(*size)
    source = image.float().cpu()
    if zoom > 1.25:  # a larger picture would alias
        smaller = [round(side / zoom) for side in image.shape[2:]]
        source = F.interpolate(source, smaller, mode="bicubic", antialias=True)
    places = (((grid + 1) * torch.tensor(source.shape[:1:-1]) - 1) / 2).permute(2, 0, 1).flip(0)
    planes = [
        ndimage.map_coordinates(plane, places.numpy(), mode="reflect")
        for plane in source[0].numpy()
    ]
    covered = (grid.abs() <= 1).all(-1).to(image.device)
    return torch.from_numpy(np.stack(planes))[None].to(image), covered


def _grid(homography: np.ndarray, size: tuple[int, int], image: Tensor) -> Tensor:
    """Where each pixel of ``size`` lies in ``image``, from -1 to 1: H x W x (x, y)."""
    y, x = (torch.arange(side).float() for side in size)
    u, v, w = (row[0] * x + (row[1] * y[:, None] + row[2]) for row in homography.tolist())
    return torch.stack([(2 * u / w + 1) / image.shape[3], (2 * v / w + 1) / image.shape[2]], -1) - 1


def project(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a homography to N x 2 points."""
    moved = points @ homography[:, :2].T + homography[:, 2]
    return moved[:, :2] / moved[:, 2:]


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def _enlargement(factor: float) -> np.ndarray:
    """From a thumbnail's pixels to the picture's."""
    return _shift(-0.5, -0.5) @ np.diag([factor, factor, 1.0]) @ _shift(0.5, 0.5)


def _grey(image: Tensor) -> Tensor:
    if image.shape[1] == 3:
        return image.float().mean(1, keepdim=True)
    padded = F.pad(image.float(), (1, 1, 1, 1), mode="reflect")
    return F.avg_pool2d(F.avg_pool2d(padded, 2, 1), 2, 1)  # which takes the Bayer grid away


def _guesses(capture: Tensor, reference: Tensor, seen: Tensor) -> Iterator[np.ndarray]:
    """Homographies to start from: the same view with a shift, and then what SIFT finds."""
    from skimage import feature

    centres = [(np.array(image.shape[:1:-1]) - 1) / 2 for image in (capture, reference)]
    zoom = max(reference.shape[2:]) / max(capture.shape[2:])
    same = _shift(*centres[1]) @ np.diag([zoom, zoom, 1]) @ _shift(*-centres[0])
    first, second, shared, factor = _views(capture, reference, seen, same, 512)
    down, along = measure_shift(*(local_contrast(view) * shared for view in (first, second)))
    yield same @ _shift(-along * factor, -down * factor)

    points, descriptors = [], []
    for image in (capture, reference):
        factor = math.ceil(max(image.shape[2:]) / _SIFT_SIDE)
        # Against its broad surroundings, detail is alike in both pictures whatever the haze.
        detail = local_contrast(F.avg_pool2d(image, factor).clamp(min=0).sqrt(), 31)
        sift = feature.SIFT(upsampling=1)
        try:
            sift.detect_and_extract(0.5 + 0.25 * detail[0, 0].numpy())
        except RuntimeError:  # no features
            return
        points.append(project(_enlargement(factor), sift.positions[:, ::-1]))
        descriptors.append(sift.descriptors)
    pairs = feature.match_descriptors(descriptors[0], descriptors[1], max_ratio=0.85)
    if found := _consensus(points[0][pairs[:, 0]], points[1][pairs[:, 1]], 2.0 * factor):
        yield found.homography()


def _views(
    capture: Tensor, reference: Tensor, seen: Tensor, homography: np.ndarray, side: int
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Thumbnails of the capture, the warped reference and the pixels that both show; the factor."""
    factor = min(math.ceil(max(capture.shape[2:]) / side), max(min(capture.shape[2:]) // 96, 1))
    first, shared = F.avg_pool2d(capture, factor), F.avg_pool2d(seen, factor).floor()
    own = max(round(factor * max(reference.shape[2:]) / max(capture.shape[2:]) - 0.25), 1)
    between = np.linalg.inv(_enlargement(own)) @ homography @ _enlargement(factor)
    small = F.avg_pool2d(reference, own)
    grid = _grid(between, (first.shape[2], first.shape[3]), small)
    second = F.grid_sample(small, grid[None], "bicubic", "border", align_corners=False)
    return first, second, shared * (grid.abs() <= 1).all(-1), factor


def _match_tiles(
    first: Tensor, second: Tensor, shared: Tensor, factor: int, homography: np.ndarray
) -> Matches | None:
    """Better matches than those of the ``homography`` by which `_views` gave these."""
    from scipy import ndimage
    from skimage.registration import phase_cross_correlation

    height, width = first.shape[2:]
    step = max(math.isqrt(height * width // _TILES), _TILE // 3)
    tile = min(max(step, _TILE), height, width)
    window = np.outer(*[np.hanning(tile + 2)[1:-1] ** 0.5] * 2).astype("f4")
    details = [ndimage.gaussian_filter(local_contrast(v)[0, 0].numpy(), 1) for v in (first, second)]
    places, targets = [], []
    for top in range((height - tile) % step // 2, height - tile + 1, step):
        for left in range((width - tile) % step // 2, width - tile + 1, step):
            area = slice(top, top + tile), slice(left, left + tile)
            tiles = [detail[area] * window for detail in details]
            if shared[0, 0][area].all() and min(part.std() for part in tiles) > 1e-3:
                shift, error, _ = phase_cross_correlation(
                    *tiles, upsample_factor=25, normalization=None
                )
                if 1 - error**2 > _LEAST_CORRELATION**2:
                    places.append(np.array([left, top]) + (tile - 1) / 2)
                    targets.append(places[-1] - shift[::-1])
    if len(places) < _LEAST_TILES:
        return None
    found = _consensus(np.array(places), np.array(targets), 1.0)
    whole = _enlargement(factor)
    return found and Matches(
        project(whole, found.places), project(homography @ whole, found.targets)
    )


def _consensus(places: np.ndarray, targets: np.ndarray, tolerance: float) -> Matches | None:
    """The matches that one homography explains, if there are enough."""
    from skimage.measure import ransac
    from skimage.transform import AffineTransform

    if len(places) < _LEAST_TILES:
        return None
    kept = ransac(
        (places, targets),
        AffineTransform,
        3,
        tolerance,
        max_trials=1000,
        stop_probability=0.9999,
        rng=0,
    )[1]
    for _ in range(3):
        if kept is None or kept.sum() < _LEAST_TILES:
            return None
        found = Matches(places[kept], targets[kept])
        errors = np.hypot(*(project(found.homography(), places) - targets).T)
        kept = errors <= min(3 * np.median(errors[kept]) + 0.05, 1.5 * tolerance)
    return found
