"""A first result with no download and no data: a bundled photo, simulated and then restored."""

import itertools
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from udclib import io, isp
from udclib.evaluation import psnr
from udclib.panels.simulation.phones import load_family
from udclib.panels.simulation.simulator import simulate
from udclib.pipeline import restore

PANEL, MODEL = "axon30", "dreudc-axon30"
_CAPTION_HEIGHT = 36


def make_demo(output: Path, overwrite: bool = False) -> tuple[float, float]:
    """Write a before-and-after picture. Returns the PSNR of both, against the photo."""
    from skimage.data import astronaut  # NASA, public domain; it is inside scikit-image's wheel

    scene = _with_lamps(isp.decode(io.to_tensor(io.from_array(astronaut()).pixels), "srgb"))
    photo, domain = isp.encode(scene.clamp(0, 1), "srgb"), isp.PAPER_DOMAIN
    mosaic = simulate(
        scene,
        load_family(PANEL).typical(),
        cfa=domain.cfa,
        white_balance=domain.white_balance,
        generator=torch.Generator().manual_seed(0),
    )
    images = isp.paper_isp(mosaic), restore(mosaic, MODEL, cfa=domain.cfa)
    before, after = (float(psnr(image, photo)) for image in images)
    captions = (
        f"Simulated capture through the {PANEL} panel: {before:.1f} dB",
        f"Restored by {MODEL}: {after:.1f} dB",
    )
    halves = map(_captioned, map(io.from_tensor, images), captions)
    io.write_image(output, np.hstack(list(halves)), overwrite=overwrite)
    return before, after


def _with_lamps(scene: torch.Tensor) -> torch.Tensor:
    """The scene, a little dimmer, with a bulb and a tube that are far brighter than white."""
    rows, columns = torch.arange(scene.shape[2])[:, None], torch.arange(scene.shape[3])
    bulb = (4.5 - torch.hypot(rows - 70.0, columns - 55.0)).clamp(0, 1)
    tube = ((rows - 400).abs() < 3) & ((columns - 440).abs() < 30)
    return 0.6 * scene + 100 * bulb + 20 * tube


def unused_name() -> Path:
    """``udclib-demo.png``, or with a number if that is taken."""
    marks = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(path for mark in marks if not (path := Path(f"udclib-demo{mark}.png")).exists())


def _captioned(pixels: np.ndarray, caption: str) -> np.ndarray:
    band = Image.new("RGB", (pixels.shape[1], _CAPTION_HEIGHT))
    ImageDraw.Draw(band).text((10, 8), caption, "white", ImageFont.load_default(17))
    return np.vstack([io.from_array(band).pixels, pixels])
