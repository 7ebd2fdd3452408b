"""``evaluate`` and the guide image, against the same jobs done with Pillow and scikit-image."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data, metrics, segmentation

from benchmarks.harness import SIZES, Row, compare
from udclib.evaluation import evaluate
from udclib.segmentation import guide_image


def _score_with_scikit_image(root: Path) -> None:
    truth, *others = (
        np.asarray(Image.open(root / folder / "a.png"), np.float32) / 255
        for folder in ("HQ", "LQ", "outputs")
    )
    for image in others:
        metrics.peak_signal_noise_ratio(truth, image, data_range=1)
        metrics.structural_similarity(
            truth, image, data_range=1, channel_axis=2, gaussian_weights=True,
            use_sample_covariance=False,
        )  # fmt: skip


def _guide_with_scikit_image(image: np.ndarray) -> np.ndarray:
    small = Image.fromarray(image)
    small.thumbnail((296, 296), Image.Resampling.BOX)
    labels = segmentation.slic(np.asarray(small), 100, 10, sigma=0.8, start_label=0)
    counts, planes = np.bincount(labels.ravel()), np.asarray(small).reshape(-1, 3).T
    means = np.stack([np.bincount(labels.ravel(), plane) / counts for plane in planes], 1)
    colours = Image.fromarray(means[labels].astype(np.uint8))
    colours = colours.resize(image.shape[1::-1], Image.Resampling.BILINEAR)
    return (image.astype(np.float32) + np.asarray(colours)) / 510


def rows() -> Iterator[Row]:
    for size, shape in SIZES.items():
        photo = Image.fromarray(data.coffee()).resize(shape[::-1])
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            for name, gain in ("HQ", 1), ("LQ", 0.6), ("outputs", 0.95):
                (root / name).mkdir()
                dimmed = photo.point([round(level * gain) for level in range(256)] * 3)
                dimmed.save(root / name / "a.png", compress_level=1)
            yield compare(
                "evaluate a folder of outputs",
                size,
                partial(evaluate, root / "outputs", root, progress=False),
                {"Pillow and scikit-image": partial(_score_with_scikit_image, root)},
                note="reads three PNGs; PSNR and SSIM of the input and the output",
                warm_up=size != "12 MP",
            )
        pixels = np.array(photo)
        image = (torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255).contiguous()
        baseline = {"Pillow and scikit-image": partial(_guide_with_scikit_image, pixels)}
        note = "the baseline resizes in 8 bits"
        yield compare("guide image, SLIC", size, partial(guide_image, image), baseline, note=note)
