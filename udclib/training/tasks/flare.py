"""Training the flare stage, from a simulated capture to the same capture without its flare."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.isp import PAPER_DOMAIN, encode
from udclib.panels.draws import Draws
from udclib.panels.inverse.flare import FlareRemover
from udclib.panels.inverse.lamp_cells import CELL
from udclib.panels.lights import GLARE
from udclib.panels.simulation.flare import ToneCurve, flare_pair
from udclib.training.data.frames import Frame
from udclib.training.data.simulated import SimulatedSource
from udclib.training.data.storing import as_stored
from udclib.training.recipe import Loss
from udclib.training.tasks.stage import StageTask

_WHITE = 0.98
_SENSOR = replace(PAPER_DOMAIN, encoding="linear")


class _OnSensor(ToneCurve):
    """Clips as a raw model's input is clipped: on the mosaic, so that demosaicing rings."""

    def __call__(self, light: Tensor) -> Tensor:
        return _SENSOR.develop(_SENSOR.capture(light).clamp(0, 1)).clamp(0, 1)


class FlareSource(SimulatedSource):
    """Frames in sRGB. Each stands for the part of a larger photo that holds its lamps."""

    @torch.no_grad()
    def frame(self, number: int) -> Frame:
        generator = self._generator(number)
        (panel,) = self._panels(generator)
        scene = self._scene(self._size(panel), generator)
        draws = Draws.following(generator)
        curve, quality = self._file_settings(draws)
        if self.settings.raw_share and draws.chance(self.settings.raw_share):
            curve, quality = _OnSensor(), None
        capture, target = encode(torch.cat(flare_pair(scene, panel, curve, generator)), "srgb")
        # The file's errors stay in the target, so that away from lamps nothing is to be changed.
        stored = as_stored(capture, quality)
        return Frame(stored, (target + stored - capture).clamp(0, 1))

    def _glare(self, draws: Draws) -> float:
        return GLARE * draws.log_uniform(1, 10)


class FlareTask(StageTask):
    """It has a loss of its own, and takes only ``[[simulated]]`` frames."""

    kind = FlareRemover
    source = FlareSource

    def build(self) -> None:
        recipe = self.recipe
        if recipe.pairs or recipe.validation.pairs:
            raise UDCError("The flare stage needs simulated frames: no real pair has its target.")
        sides = [side for table in recipe.validation.simulated for side in table.frame or (1,)]
        if any(side % CELL for side in (recipe.crop, *sides)):
            raise UDCError(f"For flare, crop and the validation frame must be multiples of {CELL}.")
        super().build()

    def loss(self, network: nn.Module, weights: Loss, *batch: Tensor) -> Tensor:
        assert isinstance(network, FlareRemover)
        capture, target = (x.contiguous() for x in batch)  # faster for three channels
        error = network.correct(capture) - target
        # A grey lamp looks worse than its error says, and above white there is no error at all.
        in_lamps = torch.where(error < 0, 2 * error, error * (target < 0.999))
        error = torch.where(target > _WHITE, in_lamps, error)
        # So do blotches of colour and dark rims, which the dehazer deepens.
        patches = F.avg_pool2d(error, 4)
        grey = patches.mean(1, keepdim=True)
        return (
            _rms(error)
            + error.abs().mean() / 2
            + _rms(patches - grey)
            + _rms(grey.clamp(max=0)) / 4
        )

    def score(self, frame: Frame) -> float:
        assert isinstance(self.network, FlareRemover)
        # Frames without flare would otherwise rule the mean.
        return min(frame.psnr(self.network.correct(frame.prepared[None])[0]), 45)


def _rms(error: Tensor) -> Tensor:
    """Of each image by itself, so that faint flare counts too."""
    return (error.square().mean((1, 2, 3)) + 1e-5).sqrt().mean()
