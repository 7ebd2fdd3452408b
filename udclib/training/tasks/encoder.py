"""The first half of DREUDC's training: an encoder learns to tell panels apart."""

import torch
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.models import DegradationEncoder
from udclib.training.data.frames import Frame
from udclib.training.losses import symmetric_triplet_loss
from udclib.training.model import build_module, copy_weights, encoder_of, inherited_card
from udclib.training.recipe import Loss
from udclib.training.representations import equalise_colours
from udclib.training.stages import build_stages
from udclib.training.tasks.base import FrameTask
from udclib.zoo import Restorer
from udclib.zoo.loading import usual_domain

_NO_VALIDATION = "The triplet loss has no validation. Judge it with udclib tsne."


class EncoderTask(FrameTask):
    """The triplet loss. A batch is two crops of each scene, once through each of two panels."""

    views = 2

    def build(self) -> None:
        settings, validation = self.recipe.model, self.recipe.validation
        if validation.pairs or validation.simulated:
            raise UDCError(_NO_VALIDATION)
        if settings.residual or settings.encoder not in (None, "none"):
            raise UDCError("model.residual and model.encoder are for DREUDC, not for an encoder.")
        start = None if settings.start is None else self.inputs.model(settings.start)
        if start and not settings.config:
            self.network = encoder_of(start)
        else:
            self.network = build_module(DegradationEncoder, settings.config)
            if start:
                copy_weights(encoder_of(start), self.network, "model.start")
        domain = settings.domain or (start.domain if start else usual_domain(self.network))
        stages = build_stages(settings, start, self.inputs)
        card = inherited_card(settings, self.inputs)
        self.model = self.front = Restorer(self.network.requires_grad_(), domain, stages, card=card)

    def loss(self, network: nn.Module, weights: Loss, *batch: Tensor) -> Tensor:
        assert isinstance(network, DegradationEncoder)
        # One batch for both panels, or BatchNorm would remove what tells them apart.
        crops = torch.stack(batch, 1).flatten(0, 1)
        if self.recipe.equalise:
            exchanged = equalise_colours(crops, torch.stack(batch[::-1], 1).flatten(0, 1))
            kind = (torch.arange(len(crops), device=crops.device) // 4 % 3)[:, None, None, None]
            crops = crops.where(kind == 0, exchanged.where(kind == 1, equalise_colours(crops)))
        embeddings = network.project(network(crops))
        return symmetric_triplet_loss(embeddings.float().unflatten(0, (-1, 2, 2)))

    def score(self, frame: Frame) -> float:
        raise UDCError(_NO_VALIDATION)
