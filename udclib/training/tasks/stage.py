"""Training a whole-frame stage, behind the stages that come before it."""

from dataclasses import replace

from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.isp import Domain
from udclib.training.data.frames import Frame
from udclib.training.model import build_module, copy_weights, inherited_card
from udclib.training.recipe import Loss, Model
from udclib.training.stages import choose_stages, learned_stages
from udclib.training.tasks.base import FrameTask
from udclib.zoo import Restorer

_LINEAR_RGB = Domain("rgb", "linear")


class StageTask(FrameTask):
    """From linear light to linear light. The result is a checkpoint of stages, with no network.

    Attributes:
        kind: The stage's class.
    """

    kind: type[nn.Module]

    def build(self) -> None:
        settings = self.recipe.model
        allowed = Model(settings.network, settings.config, settings.start, stages=settings.stages)
        if replace(settings, domain=settings.domain or _LINEAR_RGB) != replace(
            allowed, domain=_LINEAR_RGB
        ):
            raise UDCError(
                "A stage is trained by itself on linear RGB. Its [model] takes only network, "
                "config, start and stages."
            )
        old = [] if settings.start is None else learned_stages(self.inputs.model(settings.start))
        place = next((i for i, stage in enumerate(old) if isinstance(stage, self.kind)), None)
        if settings.start is not None and place is None:
            raise UDCError(f"{settings.start} has no {self.kind.__name__}.")
        if place is not None and not settings.config:
            self.network = old[place]
        else:
            self.network = build_module(self.kind, settings.config)
            if place is not None:
                copy_weights(old[place], self.network, "model.start")
        before = (
            old[:place] if settings.stages is None else choose_stages(settings.stages, self.inputs)
        )
        card = inherited_card(settings, self.inputs)
        self.front = Restorer(None, _LINEAR_RGB, before)
        self.model = Restorer(None, _LINEAR_RGB, [*before, self.network], card=card)
        self.network.requires_grad_()

    def loss(self, network: nn.Module, weights: Loss, *batch: Tensor) -> Tensor:
        light, target = batch
        return self.image_loss(weights, network(light), target, self.shown)

    def shown(self, light: Tensor) -> Tensor:
        """What the loss compares of an output and of its target."""
        return light

    def score(self, frame: Frame) -> float:
        return frame.psnr(self.network(frame.prepared[None])[0])
