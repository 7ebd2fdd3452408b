"""Restore a photo: ``python restore_photo.py [PHOTO]``. Without one, a capture is simulated."""

import sys

import torch
from skimage.data import astronaut

import udclib
from udclib import io, isp, panels

if len(sys.argv) > 1:
    photo, model = sys.argv[1], "auto"
else:
    photo, model = "simulated.jpg", "dreudc-axon30"
    scene = isp.decode(io.to_tensor(io.from_array(astronaut()).pixels), "srgb")
    seed = torch.Generator().manual_seed(0)
    capture, _ = panels.simulate_pair(scene, panels.load_panel("axon30"), generator=seed)
    io.write_image(photo, io.from_tensor(capture))

restored = udclib.restore(photo, model, output="restored.jpg")
print(f"Wrote restored.jpg, {restored.shape[1]} x {restored.shape[0]} pixels.")
