"""Clean scenes in linear light, made from photos and HDR panoramas."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError
from udclib.io import Photo, read_image
from udclib.isp import Encoding
from udclib.panels.draws import Device, Draws, on_device
from udclib.panels.image_files import to_linear
from udclib.panels.lights import GLARE, add_lights, add_sign, boost_highlights

_MAX_LIGHT = 3000.0  # the sun would white out every frame
_PANORAMA_SHARE = 0.2


def load_scene(path: str | os.PathLike[str], encoding: Encoding | None = None) -> Tensor:
    """Read a photo, an HDR image or a raw file as linear light, 1 x 3 x H x W.

    Photos are in ``encoding``, or what they declare, or sRGB. HDR values above 1 are kept.
    """
    return to_linear(read_image(path), encoding).clamp(min=0)


def perspective_view(
    panorama: Tensor,
    size: tuple[int, int],
    yaw: float = 0.0,
    pitch: float = 0.0,
    field_of_view: float = 80.0,
) -> Tensor:
    """What a pinhole camera sees of an equirectangular panorama (1 x 3 x h x 2h).

    Angles are in degrees: ``yaw`` turns right, ``pitch`` turns up, and ``field_of_view`` spans the
    longer side of ``size``, which is height and width.
    """
    step = 2 * math.tan(math.radians(field_of_view) / 2) / max(size)
    down, right = ((torch.arange(n, device=panorama.device) - (n - 1) / 2) * step for n in size)
    cos, sin = math.cos(math.radians(pitch)), math.sin(math.radians(pitch))
    down, ahead = (down * cos - sin)[:, None], (down * sin + cos)[:, None]
    longitude = (torch.atan2(right, ahead) + math.radians(yaw) + math.pi) % math.tau - math.pi
    latitude = torch.atan2(down, torch.hypot(right, ahead))
    grid = torch.stack([longitude / math.pi, 2 * latitude / math.pi], dim=-1)
    return F.grid_sample(panorama, grid[None], padding_mode="border", align_corners=False)


def auto_expose(scene: Tensor, level: float = 0.15) -> Tensor:
    """Scale an HDR scene as a camera's meter would: its geometric mean becomes ``level``.

    Bright lights shorten the exposure, so that the plain mean is at most three times ``level``.
    """
    grey = scene.mean(1, keepdim=True)
    mean = grey.mean((2, 3), keepdim=True) + 1e-12
    geometric = (grey + 1e-3 * mean).log().mean((2, 3), keepdim=True).exp()
    return scene * (level / torch.maximum(geometric, mean / 3))


@dataclass(frozen=True, eq=False)
class Scenes:
    """Clean images held on a device, from which random scenes are drawn.

    Attributes:
        images: Flat images in linear light, each 1 x 3 x H x W.
        panoramas: Equirectangular HDR images.
    """

    images: list[Tensor]
    panoramas: list[Tensor]

    @classmethod
    def load(cls, paths: Iterable[str | os.PathLike[str]], device: Device = "cpu") -> "Scenes":
        """Read files. An HDR image twice as wide as it is high is taken to be a panorama."""
        images, panoramas = [], []
        for path in paths:
            image = read_image(path)
            scene, is_hdr = to_linear(image).clamp(min=0), isinstance(image, Photo) and image.hdr
            if is_hdr and scene.shape[-1] == 2 * scene.shape[-2]:
                panoramas.append(scene.to(device))
            else:
                scene = auto_expose(scene).clamp(max=_MAX_LIGHT) if is_hdr else scene
                images.append(scene.to(device, torch.float16))
        if not images and not panoramas:
            raise UDCError("There are no clean images to make scenes from.")
        return cls(images, panoramas)

    @property
    def device(self) -> torch.device:
        """Where the images are."""
        return (self.images or self.panoramas)[0].device

    def sample(
        self,
        size: tuple[int, int],
        generator: torch.Generator | None = None,
        *,
        lights: float = 0.6,
        vary: bool = True,
        glare: float = GLARE,
    ) -> Tensor:
        """Draw a scene of ``size`` (height, width): a random view, 1 x 3 x H x W.

        :param lights: The chance of lights above the clipping level: a photo's clipped highlights
            made bright again, signs and lamps. With 0, no value is above 1.
        :param vary: Also change the exposure, contrast, saturation and white balance.
        :param glare: The most that the lights add to the mean. A part of a frame can hold more.
        """
        draws = Draws.following(generator)
        if self.panoramas and (not self.images or draws.chance(_PANORAMA_SHARE * (lights > 0))):
            scene = _random_view(draws.choice(self.panoramas), size, draws)
            scene = _vary_colour(scene, draws) if vary else scene
        else:
            scene = _random_crop(draws.choice(self.images), size, draws)
            lit = draws.chance(lights)
            if lit:
                scene = boost_highlights(scene, draws.log_uniform(1.5, 30), glare)
            if vary:
                scene = _vary_colour(_vary_tone(scene, draws), draws)
            if lit and draws.chance(0.15):
                scene = add_sign(scene, draws)
            if lit and draws.chance(0.85):
                scene = add_lights(scene, generator=generator, glare=glare)
        return scene.clamp(0, _MAX_LIGHT if lights > 0 else 1)


def painted_scene(side: int, generator: torch.Generator, device: Device = "cpu") -> Tensor:
    """Shaded and grainy shapes in linear light, 1 x 3 x ``side`` x ``side``: a photo's stand-in."""
    draws, places = Draws.following(generator), torch.linspace(0, 1, side)
    scene = torch.zeros(3, side, side)
    for number in range(round(draws.log_uniform(1, 24))):
        y, x, angle = places[:, None] - draws.random(), places - draws.random(), draws.gauss(0, 0.7)
        along = (x * math.cos(angle) + y * math.sin(angle)).abs() / draws.log_uniform(0.01, 0.8)
        across = (y * math.cos(angle) - x * math.sin(angle)).abs() / draws.log_uniform(0.05, 0.8)
        distance = torch.hypot(along, across) if draws.chance(0.5) else along.maximum(across)
        cover = ((1 - distance) * draws.log_uniform(2, 60)).clamp(0, 1) if number else 1.0
        grain = torch.randn(1, 1, *[round(draws.log_uniform(4, side / 2))] * 2, generator=generator)
        grain = F.interpolate(grain, side, mode="bilinear")[0] * draws.log_uniform(0.01, 0.5)
        colour = torch.tensor([draws.gauss(0, 0.3) for _ in range(3)])[:, None, None]
        logs = draws.uniform(-4.5, -0.3) + colour + grain + draws.gauss(0, 1) * y
        scene += cover * (logs.exp().clamp(max=1) - scene)
    return scene[None].to(device)


def _random_view(panorama: Tensor, size: tuple[int, int], draws: Draws) -> Tensor:
    # Wide enough that the panorama is enlarged little, where its resolution allows.
    sharp = 0.8 * 360 * max(size) / panorama.shape[-1]
    field_of_view = min(max(sharp, 50), 110) * draws.uniform(0.85, 1.1)
    view = perspective_view(
        panorama, size, draws.uniform(0, 360), draws.uniform(-15, 35), field_of_view
    )
    return auto_expose(view.flip(3) if draws.chance(0.5) else view, draws.log_uniform(0.06, 0.25))


def _random_crop(image: Tensor, size: tuple[int, int], draws: Draws) -> Tensor:
    image = image.mT if draws.chance(0.25) else image
    height, width = image.shape[-2:]
    widest = min(height / size[0], width / size[1])
    zoom = draws.log_uniform(min(widest, 1), widest)
    rows, columns = (max(int(side * zoom), 1) for side in size)
    top, left = draws.randint(0, height - rows), draws.randint(0, width - columns)
    crop = image[..., top : top + rows, left : left + columns].float()
    crop = F.interpolate(crop, size, mode="bicubic", antialias=True).clamp(min=0)
    return crop.flip([axis for axis, odds in ((2, 0.15), (3, 0.5)) if draws.chance(odds)])


def _vary_tone(scene: Tensor, draws: Draws) -> Tensor:
    """Published photos have deeper blacks than a sensor sees, so most changes flatten them."""
    if draws.chance(0.3):
        return scene
    shown = scene.clamp(max=1)
    black = draws.uniform(0.008, 0.05) if draws.chance(0.5) else draws.log_uniform(1e-4, 0.008)
    flattened = shown ** draws.uniform(0.75, 1.15) * (1 - black) + black
    return (flattened + (scene - shown)) * draws.log_uniform(0.35, 1.3)


def _vary_colour(scene: Tensor, draws: Draws) -> Tensor:
    saturation = draws.uniform(0.15, 1) if draws.chance(0.4) else 1.0
    gains = on_device([draws.log_uniform(0.87, 1.15) for _ in range(3)], scene.device)
    return torch.lerp(scene.mean(1, keepdim=True), scene, saturation) * gains[:, None, None]
