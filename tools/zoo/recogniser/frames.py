"""Labelled frames: captures through each kind of panel, and clean photos that resemble them."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from tools.zoo.recogniser.sources import RealPair
from udclib import isp
from udclib.isp.transfer import HDR_CLIP
from udclib.panels.convolution import convolve
from udclib.panels.draws import Draws, on_device
from udclib.panels.lights import add_lights
from udclib.panels.scenes import Scenes
from udclib.panels.simulation.family import MixedFamily, PanelRange
from udclib.panels.simulation.flare import ToneCurve
from udclib.panels.simulation.phones import UNMEASURED, load_family
from udclib.panels.simulation.simulator import simulate

_SIZES = ((256, 256), (448, 320), (320, 448), (448, 448), (512, 640), (768, 768))
_RIG_SIZE = (1024, 2048)
_LABEL_WEIGHTS = {"none": 8, "toled": 2, "poled": 1, "axon30": 2, "zfold3": 2, "unknown": 4}
_REAL_SHARE = 0.12
_RIGS = ("toled", "poled")

# An ordinary lens has a little blur and glare too.
_LENS = PanelRange(
    blur=(0.15, 1.6),
    diffracted=(0.0, 0.0),
    scattered=(0.0, 0.07),
    glow=(4.0, 40.0),
    spacing=(1.0, 1.0),
    shot=(1e-7, 1.5e-3),
)
_UNKNOWN = MixedFamily(
    tuple((1, replace(each, scattered=(0.06, 0.7), diffracted=(0.2, 0.7))) for each in UNMEASURED)
)


class Frames:
    """Draws frames, 1 x 3 x H x W as a file would store them, each with its label."""

    def __init__(self, scenes: Scenes, pairs: list[RealPair], generator: torch.Generator) -> None:
        self.scenes, self.generator = scenes, generator
        self.draws = Draws.following(generator)
        self.pairs: dict[str, list[RealPair]] = {}
        for pair in pairs:
            self.pairs.setdefault(pair.label, []).append(pair)
        self.families = {name: load_family(name) for name in (*_RIGS, "axon30", "zfold3")}
        self.families |= {"none": _LENS, "unknown": _UNKNOWN}

    def draw(self) -> tuple[Tensor, str]:
        """A frame and its label."""
        draws = self.draws
        (label,) = draws.choices(list(_LABEL_WEIGHTS), list(_LABEL_WEIGHTS.values()))
        if label in self.pairs and draws.chance(_REAL_SHARE * 2):
            return self._real(draws.choice(self.pairs[label]).lq), label
        if label == "none" and self.pairs and draws.chance(_REAL_SHARE):
            return self._real(draws.choice(draws.choice(list(self.pairs.values()))).hq), label
        if label == "none" and draws.chance(0.04):
            return self._graphic(), label
        if label in _RIGS:
            return self._on_rig(label), label
        if label == "unknown" and draws.chance(0.2):
            return self._like_a_rig(), label
        return self._handheld(label), label

    def _real(self, frame: Tensor) -> Tensor:
        gain = self.draws.log_uniform(0.75, 1.25)
        return frame * self._gains(gain, 0.04)

    def _on_rig(self, name: str) -> Tensor:
        draws = self.draws
        size = _RIG_SIZE if draws.chance(0.06) else draws.choice(_SIZES)
        scene = self._monitor(self._scene(size, lights=0))
        encoding = self.families[name].typical().encoding
        return isp.encode(self._capture(isp.decode(scene, encoding), name), encoding)

    def _scene(self, size: tuple[int, int], lights: float, vary: bool = True) -> Tensor:
        scene = self.scenes.sample(size, self.generator, lights=lights, vary=vary)
        if self.draws.chance(0.15):
            return torch.cat(self.draws.sample(scene.split(1, dim=1), 3), dim=1)
        return scene

    def _like_a_rig(self) -> Tensor:
        """A measured panel turned, recoloured or re-encoded, which its checkpoint cannot undo."""
        draws = self.draws
        name = draws.choice(_RIGS)
        frame = self._on_rig(name)
        if name == "poled" and draws.chance(0.6):
            return frame.flip(1).mT if draws.chance(0.5) else frame.roll(draws.choice((1, 2)), 1)
        if name == "poled":
            return isp.encode(frame, "srgb")
        return frame.mT

    def _monitor(self, scene: Tensor) -> Tensor:
        """A scene as a rig's camera sees it on a monitor: softer, at another contrast."""
        draws = self.draws
        scene = scene ** draws.uniform(0.6, 1.1) * draws.uniform(0.6, 1.1)
        return self._defocus(scene, draws.uniform(0.5, 1.8)) if draws.chance(0.7) else scene

    def _handheld(self, label: str) -> Tensor:
        draws, is_clean = self.draws, label == "none"
        size = draws.choice(_SIZES)
        untouched = is_clean and draws.chance(0.25)
        lights = 0 if untouched else 0.6
        scene = self._scene(size, lights, vary=not untouched)
        if untouched:
            return isp.encode(scene, "srgb")
        if is_clean and draws.chance(0.15):
            return self._capture(self._monitor(scene.clamp(max=1)), label)
        if draws.chance(0.25):
            scene = add_lights(scene, draws.randint(1, 4), self.generator, dazzling=True)
        if scene.max() > 4 and draws.chance(0.4):  # night
            scene = scene - scene.clamp(max=1) * draws.uniform(0.6, 0.97)
        if draws.chance(0.3 if is_clean else 0.04):
            scene = self._mist(scene)
        if draws.chance(0.25 if is_clean else 0.05):
            scene = self._defocus(scene, draws.log_uniform(1, 11 if is_clean else 5))
        if is_clean and scene.max() > 4 and draws.chance(0.6):
            scene = self._lens_flare(scene)
        if draws.chance(0.25):
            scene = scene * self._gains(draws.log_uniform(0.04 if is_clean else 0.25, 1), 0.45)
        if draws.chance(0.4):
            scene = scene * self._vignette(size, scene.device)
        if draws.chance(0.06):
            stored = isp.encode(self._capture(scene, label, HDR_CLIP), "reinhard")
        else:
            curve = ToneCurve.draw(draws) if draws.chance(0.3) else ToneCurve()
            stored = curve(self._capture(scene, label, curve.white))
            stored = stored if draws.chance(0.06) else isp.encode(stored, "srgb")
        if draws.chance(0.3):
            stored = stored ** draws.log_uniform(0.8, 1.25)
        return stored.mean(1, keepdim=True).expand_as(stored) if draws.chance(0.03) else stored

    def _capture(self, scene: Tensor, label: str, clip: float = 1.0) -> Tensor:
        panel = self.families[label].sample(self.generator, scene.device)
        if label in _RIGS and self.draws.chance(0.5):
            # Two scenes' worth of calibration is not the whole truth about a panel.
            scene = torch.lerp(scene, self._defocus(scene, 1.5), self.draws.uniform(-0.3, 0.5))
        return simulate(scene, panel, clip=clip, generator=self.generator)

    def _gains(self, gain: float, cast: float) -> Tensor:
        gains = [gain * math.exp(self.draws.uniform(-cast, cast)) for _ in range(3)]
        return on_device(gains, self.scenes.images[0].device)[:, None, None]

    def _mist(self, scene: Tensor) -> Tensor:
        """Light from the air, which grows with distance and leaves edges sharp."""
        draws = self.draws
        knots = [draws.random() + (2 - row) * draws.random() for row in range(3) for _ in range(3)]
        depth = on_device(knots, scene.device).view(1, 1, 3, 3) * draws.uniform(0, 1)
        depth = F.interpolate(depth, scene.shape[-2:], mode="bilinear", align_corners=True)
        clear = torch.exp(-(depth + draws.uniform(0.1, 1)) * draws.log_uniform(0.15, 1.5))
        return scene * clear + self._gains(draws.log_uniform(0.05, 0.8), 0.2) * (1 - clear)

    def _lens_flare(self, scene: Tensor) -> Tensor:
        """What lamps do in any lens: a glow, unbroken rays from its blades or dirt, and a ghost."""
        draws, offsets = self.draws, torch.arange(-64.0, 65, device=scene.device)
        radius = torch.hypot(offsets, offsets[:, None])
        kernel = (1 + (radius / draws.log_uniform(2, 15)) ** 2) ** -draws.uniform(1, 2)
        rays, turn = draws.choice((0, 1, 2, 3, 4, 7, 9)), draws.uniform(0, math.pi)
        width, strength = draws.log_uniform(0.6, 2), draws.log_uniform(0.3, 10)
        for ray in range(rays):
            angle = turn + math.pi * ray / rays
            across = offsets[:, None] * math.cos(angle) - offsets * math.sin(angle)
            kernel += strength * (1 - across.abs() / width).clamp(min=0) / (1 + radius / 4) ** 1.5
        kernel *= (1 - radius / 64).clamp(min=0)
        lights = (scene - 1).clamp(min=0)
        flare = convolve(lights, (kernel / kernel.sum()).expand(3, -1, -1))
        ghost = self._defocus(lights.flip(2, 3), draws.uniform(2, 11)) if draws.chance(0.3) else 0
        return scene + flare * draws.log_uniform(0.02, 0.4) + ghost * self._gains(0.002, 0.8)

    def _defocus(self, scene: Tensor, radius: float) -> Tensor:
        """Blur by a disc or, now and then, by the streak of a shaken camera."""
        offsets = torch.arange(-12, 13, device=scene.device)
        angle = (
            self.draws.gauss(0, 0.08) if self.draws.chance(0.4) else self.draws.uniform(0, math.pi)
        )
        along = offsets * math.cos(angle) + offsets[:, None] * math.sin(angle)
        across = offsets[:, None] * math.cos(angle) - offsets * math.sin(angle)
        thinness = radius if radius > 2 and self.draws.chance(0.3) else 1
        kernel = (radius + 0.5 - torch.hypot(along, across * thinness)).clamp(0, 1)
        return convolve(scene, (kernel / kernel.sum()).expand(3, -1, -1)).clamp(min=0)

    def _vignette(self, size: tuple[int, int], device: torch.device) -> Tensor:
        down, along = (torch.linspace(-1, 1, side, device=device) ** 2 for side in size)
        return torch.exp(-self.draws.uniform(0, 0.6) * (down[:, None] + along))

    def _graphic(self) -> Tensor:
        """No photo at all: noise, gradients or blocks of colour."""
        draws, size = self.draws, self.draws.choice(_SIZES[:4])
        cells = [round(draws.log_uniform(1, 1.5 * side)) for side in size]
        cells = cells if draws.chance(0.4) else cells[:1] * 2
        values = torch.rand(1, draws.choice((1, 3, 3)), *cells, generator=self.generator)
        values = on_device(values, self.scenes.images[0].device).expand(-1, 3, -1, -1)
        picture = F.interpolate(values, size, mode=draws.choice(("nearest", "bilinear", "bicubic")))
        contrast = min(draws.log_uniform(0.05, 2), 1)
        return picture * contrast + self._gains(draws.uniform(0, 1 - contrast), 0.2)
