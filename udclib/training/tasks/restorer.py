"""Training a restoration network behind frozen stages."""

from torch import Tensor, nn

from udclib.training.data.frames import Frame
from udclib.training.model import build_restorer
from udclib.training.recipe import Loss
from udclib.training.tasks.base import FrameTask
from udclib.zoo import Restorer


class RestorerTask(FrameTask):
    """From crops of prepared captures to their ground truth."""

    def build(self) -> None:
        self.model = self.front = build_restorer(self.recipe.model, self.inputs)
        assert self.model.network is not None
        self.network = self.model.network

    def loss(self, network: nn.Module, weights: Loss, *batch: Tensor) -> Tensor:
        prepared, target = batch
        restorer = Restorer(network, self.model.domain, residual=self.model.residual)
        return self.image_loss(weights, restorer.refine(prepared), target)

    def score(self, frame: Frame) -> float:
        return frame.psnr(self.model.refine(frame.prepared[None])[0])
