"""The simulator, against the same PSF and noise in SciPy and NumPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.signal import fftconvolve

from benchmarks.harness import SIZES, Row, compare
from udclib.panels import Panel, load_family, simulate
from udclib.zoo.recognition import recognise


def _with_scipy(scene: np.ndarray, psf: np.ndarray, panel: Panel) -> np.ndarray:
    light = np.stack([fftconvolve(*planes, "same") for planes in zip(scene, psf, strict=True)])
    spread = np.sqrt(panel.noise.shot[1] * light.clip(0) + panel.noise.read[1] ** 2)
    noise = np.random.default_rng(0).standard_normal(light.shape, np.float32)
    return (light + spread * noise).clip(0, 1)


def rows() -> Iterator[Row]:
    panel = load_family("axon30").typical()
    point = torch.zeros(1, 3, 1025, 1025)
    point[..., 512, 512] = 1
    psf = panel.blur(point)[0].numpy()
    for size, shape in SIZES.items():
        scene = torch.rand(1, 3, *shape)
        baseline = {"SciPy fftconvolve": partial(_with_scipy, scene[0].numpy(), psf, panel)}
        note = "the baseline's PSF is cut to 1025 px, and its noise is not made on a mosaic"
        yield compare(
            "simulate, axon30", size, partial(simulate, scene, panel), baseline, note=note
        )
        yield compare("recognise a panel", size, partial(recognise, scene), {})
