"""The built-in ranges of panels, and finding a family by name or path."""

import os
from dataclasses import replace

from udclib.panels.panel import Panel
from udclib.panels.panel_file import read_panel
from udclib.panels.psf import is_psf_file, panel_from_psf, read_psf
from udclib.panels.simulation.family import (
    MeasuredFamily,
    MixedFamily,
    PanelFamily,
    PanelRange,
    ProfileRange,
    Shading,
)

_AXON30 = PanelRange(
    scale=(0.7, 1.45),
    blur=(0.6, 1.7),
    diffracted=(0.15, 0.38),
    spacing=(8.0, 12.5),
    envelope=(1.2, 4.0),
    elongation=(0.7, 1.9),
    scattered=(0.35, 0.62),
    glow=(12.0, 22.0),
    haze=(40.0, 110.0),
    wash=(300.0, 700.0),
    glow_weight=(0.6, 1.2),
    haze_weight=(0.3, 0.8),
    wash_weight=(0.6, 1.6),
    arms_weight=(0.0, 0.25),
    shot=(4e-6, 2e-3),
)
# The measured PSF holds a glow of its own, so less is left for the veil.
_AXON20 = replace(
    ProfileRange(**vars(_AXON30), profile="axon20"),
    scale=(0.75, 1.4),
    blur=(0.1, 1.0),
    scattered=(0.28, 0.62),
    glow_weight=(0.0, 0.5),
    haze_weight=(0.1, 0.6),
)

_ZFOLD3 = PanelRange(
    scale=(0.4, 2.0),
    blur=(1.0, 2.4),
    diffracted=(0.3, 0.6),
    spacing=(2.5, 5.5),
    scattered=(0.4, 0.54),
    glow=(38.0, 58.0),
    haze=(90.0, 160.0),
    wash=(300.0, 550.0),
    arms=(55.0, 130.0),
    glow_weight=(0.8, 1.2),
    haze_weight=(0.35, 0.65),
    wash_weight=(0.55, 1.05),
    arms_weight=(0.55, 1.05),
    shot=(1e-5, 2e-3),
)
_ZFOLD3_SHRUNK = replace(_ZFOLD3, scale=(0.22, 0.29), shot=(1e-6, 3e-5))
_UDC_SIT_SHADING = Shading((446, 319), falloff=(0.49, 0.3), centre=(-0.06, -0.14), peak=1.06)

_ANY = PanelRange(
    scale=(0.35, 1.8),
    blur=(0.4, 1.8),
    diffracted=(0.1, 0.7),
    spacing=(4.0, 22.0),
    envelope=(0.7, 4.0),
    elongation=(0.5, 2.0),
    angle=(-45.0, 45.0),
    skew=(0.0, 0.5),
    one_way=0.12,
    scattered=(0.02, 0.66),
    glow=(8.0, 50.0),
    haze=(40.0, 200.0),
    wash=(200.0, 700.0),
    arms=(40.0, 300.0),
    glow_weight=(0.1, 1.5),
    haze_weight=(0.1, 1.5),
    wash_weight=(0.1, 1.5),
    arms_weight=(0.0, 0.8),
    tint=(0.8, 1.25),
    shot=(4e-6, 3e-3),
)
_UPRIGHT = replace(_ANY, angle=(-3.0, 3.0), skew=(0.0, 0.0))

#: Ranges that rest on no measurement: lattices square to the frame, and at any angle.
UNMEASURED = (_UPRIGHT, _ANY)

FAMILIES: dict[str, PanelFamily] = {
    "axon30": MixedFamily(
        ((0.3, _AXON30), (0.7, _AXON20)),
        (
            "ZTE Axon 30, as a range: very little real data stands behind it. Measured on one 128 "
            "x 128 crop from a figure of Oh et al. (ECCV 2024; non-commercial): 60 % or more of "
            "the light is scattered, and the noise is about 0.005 at a level of 0.03. Measured on "
            "two photos of its predecessor, the Axon 20 (Feng et al., CVPR 2023; non-commercial): "
            "diffraction orders 12 px apart down and 9 px across, and about half of the light in "
            "a glow of 16 px and a wash over the frame. Most draws take their orders from the "
            "axon20 profile (Feng et al., CVPR 2021; research only). "
            "Assumed: that the two panels are alike, "
            "the range of scales, and that the phone has set exposure and white balance."
        ),
    ),
    "zfold3": MixedFamily(
        ((0.5, replace(_ZFOLD3_SHRUNK, shading=_UDC_SIT_SHADING)), (0.5, _ZFOLD3)),
        "Samsung Galaxy Z Fold 3, as a range, for frames from 319 x 446 to 9 MP. Measured on 28 "
        "shrunk pairs of UDC-SIT (Ahn et al., NeurIPS 2023; CC BY-NC-SA 4.0): half of the light is "
        "scattered, into a glow, a cross and a wash; the colour cast is under 2 %; and that rig's "
        "corners get 45 % of the centre's light. Measured on one 128 x 128 crop from a figure of "
        "Oh et al. (ECCV 2024; non-commercial): a fine blur of about 1.5 px. Assumed: the lattice "
        "of diffraction orders, the noise, that larger frames show the same PSF enlarged, and that "
        "the phone has set exposure and white balance.",
    ),
    "random": MixedFamily(
        ((0.6, _UPRIGHT), (0.4, _ANY)),
        "Any panel: random pixel layouts at all angles, from nearly clear to scattering two "
        "thirds of the light. All of it is assumed, and nothing was measured.",
    ),
}


def load_family(source: "str | os.PathLike[str] | Panel | PanelFamily") -> PanelFamily:
    """The family of a built-in profile, of ``"random"``, or around a measured panel.

    That may be a `Panel`, a panel file, or a PSF in a ``.npy`` file.
    """
    if isinstance(source, PanelFamily):
        return source
    if isinstance(source, str) and source in FAMILIES:
        return FAMILIES[source]
    if is_psf_file(source):
        return MeasuredFamily(panel_from_psf(read_psf(str(source))))
    return MeasuredFamily(source if isinstance(source, Panel) else read_panel(source))
