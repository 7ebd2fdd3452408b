"""Frames from clean photos that are sent through a panel."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.datasets import Pair
from udclib.isp import encode
from udclib.panels import Noise, Panel
from udclib.panels.draws import Draws
from udclib.panels.inverse.haze_evidence import gaussian_blurs
from udclib.panels.lights import GLARE, add_lights, spill_light, tame_lights
from udclib.panels.scenes import Scenes, painted_scene
from udclib.panels.simulation.family import PanelFamily
from udclib.panels.simulation.flare import ToneCurve
from udclib.panels.simulation.simulator import simulate, simulate_pair
from udclib.training.data.frames import Frame, make_frame
from udclib.training.data.storing import as_stored
from udclib.training.simulated_table import Simulated
from udclib.zoo import Restorer

_DEFAULT_FRAME = (512, 512)
_LAMP_CELL = 32  # pixels; so that a large light is not chosen much more often than a small one
_WIDE_ERROR = 32.0  # pixels


class SimulatedSource:
    """An endless series of frames. Scenes are flipped before they are degraded, never after.

    :param key: Seeds the series.
    :param views: 2 sends each scene through two panels, for the triplet loss.
    """

    count: int | None = None

    def __init__(
        self,
        settings: Simulated,
        restorer: Restorer,
        scenes: Scenes,
        families: Sequence[PanelFamily],
        key: Sequence[int],
        views: int = 1,
    ) -> None:
        self.settings, self.restorer, self.scenes = settings, restorer, scenes
        self.families, self.key, self.views = families, key, views
        self.pixels = math.prod(self._size(families[0].typical()))

    def frame(self, number: int) -> Frame:
        frame = make_frame(self.restorer, *self.pairs(number))
        if self.settings.near_lamps:
            lit = F.max_pool2d(frame.target.amax(0, keepdim=True), _LAMP_CELL)[0] > 0.99
            spots = (lit.nonzero().cpu().numpy() + 0.5) * _LAMP_CELL
            frame = replace(frame, spots=spots.astype(int), near_spots=self.settings.near_lamps)
        if self.restorer.dehazer is None or self.restorer.network is None or self.views > 1:
            return frame
        # Wide errors are the dehazer's. A crop holds no evidence of them, so a network that was
        # asked to mend them would guess from the scene's colours, and paint blotches.
        error = self.restorer.base_in(frame.prepared[None])[0].clamp(0, 1) - frame.target
        down, along = (
            gaussian_blurs(side, (_WIDE_ERROR,))[0].to(error.device) for side in error.shape[1:]
        )
        # White stays white, so that a clipped loss knows it.
        target = (frame.target + down @ error @ along.T).clamp(0, 1)
        return replace(frame, target=target.where(frame.target < 0.999, 1))

    @torch.no_grad()
    def pairs(self, number: int) -> list[Pair]:
        """Scene ``number`` through each of its panels, as files would hold it."""
        generator = self._generator(number)
        draws, settings = Draws.following(generator), self.settings
        panels = self._panels(generator)
        scene = self._scene(self._size(panels[0]), generator)

        # The views share all but their panels, so that nothing else can tell them apart.
        raw = self.restorer.domain.kind == "raw" and draws.chance(settings.raw_share)
        if raw:
            return [self._raw_pair(scene, panel, generator) for panel in panels]
        curve, quality = self._file_settings(draws)
        return [self._rgb_pair(scene, panel, generator, curve, quality) for panel in panels]

    def _generator(self, number: int) -> torch.Generator:
        seed = np.random.SeedSequence([*self.key, number]).generate_state(1)[0]
        return torch.Generator().manual_seed(int(seed))

    def _panels(self, generator: torch.Generator) -> list[Panel]:
        draws = Draws.following(generator)
        families = draws.sample(self.families, len(self.families)) * self.views
        panels = [family.sample(generator, self.scenes.device) for family in families[: self.views]]
        if self.settings.iso > 1 and draws.chance(0.5):
            gain = draws.log_uniform(1, self.settings.iso)
            panels = [replace(panel, noise=panel.noise.scaled(gain, gain)) for panel in panels]
        if draws.chance(self.settings.clean_share):
            panels[-1] = _no_panel(panels[-1])
        return panels

    def _file_settings(self, draws: Draws) -> tuple[ToneCurve, int | None]:
        """The camera's tone curve, and its JPEG quality if it writes one."""
        settings = self.settings
        curve = ToneCurve.draw(draws) if draws.chance(settings.shoulder_share) else ToneCurve()
        quality = round(draws.uniform(*settings.jpeg_quality))
        return curve, quality if draws.chance(settings.jpeg_share) else None

    def _size(self, panel: Panel) -> tuple[int, int]:
        return self.settings.frame or panel.frame_size or _DEFAULT_FRAME

    def _scene(self, size: tuple[int, int], generator: torch.Generator) -> Tensor:
        tile = self.settings.tile or size
        rows, columns = (math.ceil(side / part) for side, part in zip(size, tile, strict=True))
        tiles = [[self._tile(tile, generator) for _ in range(columns)] for _ in range(rows)]
        return torch.cat([torch.cat(row, 3) for row in tiles], 2)[..., : size[0], : size[1]]

    def _tile(self, size: tuple[int, int], generator: torch.Generator) -> Tensor:
        draws, settings = Draws.following(generator), self.settings
        scenes = self.scenes
        if settings.painted_share and draws.chance(settings.painted_share):
            scenes = Scenes([painted_scene(max(size), generator, scenes.device)], [])
        scene = scenes.sample(
            size,
            generator,
            lights=settings.lights_share,
            vary=settings.vary,
            glare=self._glare(draws),
        )
        if draws.chance(settings.swap_share):
            scene = torch.cat(draws.sample(scene.split(1, 1), 3), 1)
        if settings.gamma != (1, 1):
            shown = scene.clamp(max=1)
            scene = shown ** draws.log_uniform(*settings.gamma) + (scene - shown)
        scene = scene * 2 ** draws.uniform(*settings.exposure)
        if settings.dazzle_share and draws.chance(settings.dazzle_share):
            count = draws.choice((1, 1, 2, 3))
            scene = add_lights(scene, count, generator, self._glare(draws), dazzling=True)
        if settings.spill_share and draws.chance(settings.spill_share):
            scene = spill_light(scene, draws)
        if any(settings.soften):
            scene = _softened(scene, draws.uniform(*settings.soften))
        return scene if settings.lights_share or settings.dazzle_share else scene.clamp_(max=1)

    def _glare(self, draws: Draws) -> float:
        return GLARE

    def _raw_pair(self, scene: Tensor, panel: Panel, generator: torch.Generator) -> Pair:
        domain = self.restorer.domain
        mosaic = simulate(
            scene, panel, cfa=domain.cfa, white_balance=domain.white_balance, generator=generator
        )
        truth = encode(_as_shown(scene, ToneCurve()), domain.encoding)
        return Pair("simulated", mosaic[0], truth[0], cfa=domain.cfa)

    def _rgb_pair(
        self,
        scene: Tensor,
        panel: Panel,
        generator: torch.Generator,
        curve: ToneCurve,
        jpeg_quality: int | None,
    ) -> Pair:
        encoding = self.settings.encoding or panel.encoding
        if encoding == "reinhard":
            capture, truth = simulate_pair(scene, panel, encoding=encoding, generator=generator)
        else:
            light = curve(simulate(scene, panel, clip=curve.white, generator=generator))
            capture, truth = encode(light, encoding), encode(_as_shown(scene, curve), encoding)
        return Pair("simulated", as_stored(capture[0], jpeg_quality), truth[0], encoding=encoding)


def _as_shown(scene: Tensor, curve: ToneCurve) -> Tensor:
    """The ground truth in [0, 1]. Plain clipping would turn coloured lamps white."""
    return curve(tame_lights(scene, curve.ceiling))


def _softened(scene: Tensor, sigma: float) -> Tensor:
    reach = math.ceil(3 * sigma)
    offsets = torch.arange(-reach, reach + 1, device=scene.device)
    taps = torch.softmax(-0.5 * (offsets / (sigma + 1e-3)) ** 2, 0).expand(3, 1, 1, -1)
    padded = F.pad(scene, (reach,) * 4, mode="replicate")
    return F.conv2d(F.conv2d(padded, taps, groups=3), taps.mT, groups=3)


def _no_panel(like: Panel) -> Panel:
    silence = Noise((0.0, 0.0, 0.0), (0.0, 0.0, 0.0))
    return Panel(like.core.new_ones(3, 1, 1), noise=silence, encoding=like.encoding)
