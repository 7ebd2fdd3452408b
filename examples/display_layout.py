"""Design a display's pixel layout, and see the PSF that it gives."""

import torch
from matplotlib.figure import Figure

from udclib.panels import Camera, layout_psf

y, x = torch.meshgrid(*[torch.linspace(-1, 1, 64)] * 2, indexing="ij")
layouts = {  # one repeat of the display: 1 where light passes
    "stripes": x.abs() < 0.25,
    "square holes": torch.maximum(x.abs(), y.abs()) < 0.5,
    "round holes": torch.hypot(x, y) < 0.56,
}

figure = Figure(figsize=(8, 5.6), layout="constrained")
for (name, opening), axes in zip(layouts.items(), figure.subplots(2, 3).T, strict=True):
    psf = layout_psf(opening.float(), pitch=168e-6, camera=Camera(focal_length=10e-3), size=257)
    shown = ((psf / psf.max()).clamp(min=1e-5).log10() / 5 + 1).permute(1, 2, 0)
    axes[0].imshow(opening, cmap="gray")
    axes[0].set_title(f"{name}: passes {opening.float().mean():.0%}")
    axes[1].imshow(shown)
    axes[1].set_title("PSF, five decades")
    for each in axes:
        each.set_axis_off()
figure.savefig("layouts.png")
print("Wrote layouts.png.")
