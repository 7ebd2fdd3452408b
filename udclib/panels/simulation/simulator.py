"""From a clean scene to what a camera behind a panel records."""

import torch
from torch import Tensor

from udclib import isp
from udclib.errors import UDCError
from udclib.isp.transfer import HDR_CLIP
from udclib.panels.draws import next_seed, on_device
from udclib.panels.panel import Panel


def simulate(
    scene: Tensor,
    panel: Panel,
    *,
    cfa: isp.CFA | None = None,
    white_balance: tuple[float, float, float] = (1.0, 1.0, 1.0),
    gain: float = 1.0,
    clip: float = 1.0,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Photograph a scene through a panel: ``clip(panel(gain * scene) + noise)``.

    :param scene: Linear light, B x 3 x H x W, on any device. Lights above ``clip`` cause flare.
    :param cfa: Return the sensor's mosaic in this Bayer order, not RGB.
    :param white_balance: With ``cfa``: the gains that would give the mosaic the scene's colours.
    :param gain: Scales the light before it reaches the sensor.
    :param clip: The level at which the sensor saturates.
    :param generator: Seeds the noise. It need not be on the scene's device.
    :return: Linear values in [0, ``clip``]; B x 3 x H x W, or B x 1 x H x W with ``cfa``.
    """
    if scene.ndim != 4 or scene.shape[1] != 3 or not scene.is_floating_point():
        raise UDCError(
            f"A scene is floating-point B x 3 x H x W, not {scene.dtype} {tuple(scene.shape)}."
        )
    if not (gain > 0 and clip > 0 and min(white_balance) > 0):
        raise UDCError("The gain, the clipping level and the white balance must be positive.")
    if generator is not None and generator.device.type != scene.device.type:
        generator = torch.Generator(scene.device).manual_seed(next_seed(generator))
    # Lights are thousands of times brighter than shadows: half precision would bury those.
    with torch.autocast(scene.device.type, enabled=False):
        light = scene.float() if gain == 1 else scene.float() * gain
        signal = panel.to(scene.device).expose(light)
        if cfa is None:
            # A scene is a finished picture, so only the noise goes through the demosaicer.
            capture = panel.noise.on_rgb(signal, generator, clip).add_(signal)
        else:
            signal = signal / on_device(white_balance, scene.device)[:, None, None]
            capture = isp.mosaic(signal, cfa) + panel.noise.on_mosaic(signal, cfa, generator)
    return capture.clamp_(0, clip)


def clipping_level(encoding: isp.Encoding) -> float:
    """The most light that an RGB file in ``encoding`` holds."""
    return HDR_CLIP if encoding == "reinhard" else 1.0


def simulate_pair(
    scene: Tensor,
    panel: Panel,
    *,
    encoding: isp.Encoding | None = None,
    cfa: isp.CFA | None = None,
    white_balance: tuple[float, float, float] = (1.0, 1.0, 1.0),
    gain: float = 1.0,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """A capture and its ground truth as files hold them, in [0, 1]. See `simulate`.

    RGB pairs are in ``encoding``, by default the panel's. ``"linear"`` gives the first degradation
    model of the SGSFormer paper, ``(gain * X) conv k + n``. ``"reinhard"`` gives the second,
    ``tone(clip(X conv k + n))``, with the clip at 500. With ``cfa`` both are linear mosaics.
    """
    encoding = encoding or panel.encoding
    clip = clipping_level(encoding) if cfa is None else 1.0
    capture = simulate(
        scene,
        panel,
        cfa=cfa,
        white_balance=white_balance,
        gain=gain,
        clip=clip,
        generator=generator,
    )
    if cfa is None:
        return isp.encode(capture, encoding), isp.encode(scene.clamp(0, clip), encoding)
    truth = scene / on_device(white_balance, scene.device)[:, None, None]
    return capture, isp.mosaic(truth, cfa).clamp(0, clip)
