"""A network together with everything that it needs around it to restore an image."""

import os

import torch
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.isp import Domain, decode, encode
from udclib.panels import Precompensation
from udclib.zoo.card import Card


class Restorer(nn.Module):
    """A checkpoint's whole job: development, pre-compensation, the guide and the network.

    The input is a mosaic (B x 1 x H x W) for a raw ``domain`` and an image (B x 3 x H x W)
    otherwise, in [0, 1]. The output is not clipped. It is RGB in the domain's encoding, or a mosaic
    if the domain's output is raw.

    :param network: Any module, or ``None`` for pre-compensation alone. It is given RGB or a mosaic
        as its ``config.input`` says; without one, as the domain's kind says. If it has
        ``make_guide``, it is given a guide too.
    :param domain: What the numbers in the input and the output mean.
    :param precompensation: Undoes a panel's linear part, from linear RGB to linear RGB.
    :param residual: Whether the network's output is added to the *base*, which is the developed and
        pre-compensated input.
    :param card: The model card, which is saved with the weights.
    """

    def __init__(
        self,
        network: nn.Module | None,
        domain: Domain,
        precompensation: Precompensation | None = None,
        residual: bool = False,
        card: Card | None = None,
    ) -> None:
        super().__init__()
        self.network, self.precompensation = network, precompensation
        self.domain, self.residual, self.card = domain, residual, card or Card()
        config, has_guide = getattr(network, "config", None), hasattr(network, "make_guide")
        self.guided = has_guide and getattr(config, "guided", True)
        self.takes_mosaic = getattr(config, "input", "rgb" if has_guide else domain.kind) == "raw"
        if self.takes_mosaic and domain.kind != "raw":
            raise UDCError("This network takes a mosaic, so its domain must be of the kind 'raw'.")
        if (output := getattr(config, "output", domain.output)) != domain.output:
            raise UDCError(
                f"The network's output is {output}, but the domain's is {domain.output}."
            )

    def forward(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        """Restore a batch. This equals ``refine(prepare(x, guide))``."""
        return self._run(self._parts(x, guide))

    def prepare(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        """Do all the work that needs the whole frame but no learned weights.

        The result, B x K x H x W, may be cropped at even offsets and then given to :meth:`refine`.
        """
        return torch.cat(list(self._parts(x, guide).values()), dim=1)

    def refine(self, prepared: Tensor) -> Tensor:
        """Run the network on the result of :meth:`prepare`."""
        layout = self._layout()
        return self._run(dict(zip(layout, prepared.split([*layout.values()], 1), strict=True)))

    def base(self, x: Tensor) -> Tensor:
        """The input developed and pre-compensated: B x 3 x H x W in the domain's encoding."""
        developed = self.domain.develop(x)
        if self.precompensation is None:
            return developed
        encoding = self.domain.encoding
        return encode(self.precompensation(decode(developed, encoding)), encoding)

    def save(
        self, folder: str | os.PathLike[str], half: bool = False, overwrite: bool = False
    ) -> None:
        """Write ``config.json`` and ``model.safetensors``, both or neither.

        ``half`` stores the network's weights in 16 bits; they still load as float32.
        """
        from udclib.zoo.checkpoint import write_checkpoint

        write_checkpoint(self, folder, half, overwrite)

    def _layout(self) -> dict[str, int]:
        """The parts that this restorer needs, with their channel counts."""
        layout = {}
        if self.network is not None:
            layout[self._input_part()] = 1 if self.takes_mosaic else 3
        if self.network is None or self.residual:
            layout[self._residual_part()] = 1 if self.domain.output == "raw" else 3
        if self.guided:
            layout["guide"] = 3
        return layout

    def _input_part(self) -> str:
        return "mosaic" if self.takes_mosaic else "base"

    def _residual_part(self) -> str:
        return "mosaic" if self.domain.output == "raw" else "base"

    def _parts(self, x: Tensor, guide: Tensor | None) -> dict[str, Tensor]:
        channels = 1 if self.domain.kind == "raw" else 3
        if x.ndim != 4 or x.shape[1] != channels:
            raise UDCError(
                f"This model takes B x {channels} x H x W, not {tuple(x.shape)}. "
                "udclib.restore(image, model) converts any image for it."
            )
        layout, parts = self._layout(), {"mosaic": x}
        if "base" in layout or self.precompensation is not None:
            parts["base"] = self.base(x)
        if "mosaic" in layout and self.precompensation is not None:
            parts["mosaic"] = self.domain.capture(parts["base"])
        if self.guided:
            parts["guide"] = self.make_guide(x) if guide is None else guide
        return {name: parts[name] for name in layout}

    def make_guide(self, x: Tensor) -> Tensor:
        """A guided network's guide, B x 3 x H x W, made from the input before pre-compensation."""
        return self.get_submodule("network").make_guide(self.domain.develop(x))  # type: ignore[operator]

    def _run(self, parts: dict[str, Tensor]) -> Tensor:
        if self.network is None:
            return parts[self._residual_part()]
        guide = [parts["guide"]] if self.guided else []
        output = self.network(parts[self._input_part()], *guide)
        return parts[self._residual_part()] + output if self.residual else output
