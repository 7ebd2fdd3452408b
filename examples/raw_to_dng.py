"""Restore a raw file into a DNG for your own ISP: ``python raw_to_dng.py [RAW]``."""

import sys

from skimage.data import coffee

import udclib
from udclib import io, isp, panels

if len(sys.argv) > 1:
    path = sys.argv[1]
else:
    path, gains = "simulated.dng", (2.0, 1.0, 1.6)
    scene = isp.decode(io.to_tensor(io.from_array(coffee()).pixels), "srgb")
    mosaic = panels.simulate(scene, panels.load_panel("axon30"), cfa="RGGB", white_balance=gains)
    pixels = mosaic[0, 0].numpy()
    io.write_dng(path, pixels, io.RawImage(pixels, "RGGB", gains))

udclib.restore(path, "dreudc-axon30", output="restored.dng")
result = io.read_image("restored.dng")
print(f"Wrote restored.dng: a {result.cfa} mosaic with white balance {result.white_balance}.")
