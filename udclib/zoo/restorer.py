"""A network together with everything that it needs around it to restore an image."""

import os

import torch
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.isp import Domain, decode, encode, mirror_pad
from udclib.isp.demosaicing import DEMOSAIC_REACH
from udclib.kernels.switch import is_tracing
from udclib.panels import Dehazer, Panel, Precompensation
from udclib.zoo.card import Card
from udclib.zoo.rows import by_rows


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
        config = getattr(network, "config", None)
        # A network with a domain is itself a restorer, such as a compiled one: it guides itself.
        has_guide = hasattr(network, "make_guide") and not hasattr(network, "domain")
        self.guided = has_guide and getattr(config, "guided", True)
        self.takes_mosaic = getattr(config, "input", "rgb" if has_guide else domain.kind) == "raw"
        if self.takes_mosaic and domain.kind != "raw":
            raise UDCError("This network takes a mosaic, so its domain must be of the kind 'raw'.")
        if (output := getattr(config, "output", domain.output)) != domain.output:
            raise UDCError(
                f"The network's output is {output}, but the domain's is {domain.output}."
            )

    @property
    def panel(self) -> Panel | None:
        """The panel that pre-compensation undoes, if there is one."""
        return None if self.precompensation is None else self.precompensation.panel

    @property
    def dehazer(self) -> Dehazer | None:
        """Pre-compensation's dehazer, if there is one."""
        return None if self.precompensation is None else self.precompensation.dehazer

    def forward(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        """Restore a batch. This equals ``refine(prepare(x, guide))``."""
        return self._run(self._parts(x, guide))

    def restore_rgb(self, rgb: Tensor) -> Tensor:
        """Restore B x 3 x H x W that is developed already, in the domain's encoding.

        A raw network is given its mosaic. The base is the image itself, so with ``residual`` no
        detail is lost to mosaicing.
        """
        return self._run(self._parts_of_developed(rgb, None, None))

    def prepare(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        """Do all the work that needs the whole frame, and is not trained with the network.

        The result, B x K x H x W, may be cropped at even offsets and then given to :meth:`refine`.
        """
        return torch.cat(list(self._parts(x, guide).values()), dim=1)

    def prepare_rgb(self, rgb: Tensor) -> Tensor:
        """:meth:`prepare` for the input of :meth:`restore_rgb`."""
        return torch.cat(list(self._parts_of_developed(rgb, None, None).values()), dim=1)

    def refine(self, prepared: Tensor) -> Tensor:
        """Run the network on the result of :meth:`prepare`."""
        return self._run(self._split(prepared))

    def base_in(self, prepared: Tensor) -> Tensor:
        """The :meth:`base` within the result of :meth:`prepare`."""
        if (base := self._split(prepared).get("base")) is None:
            raise UDCError("This model's network sees only the mosaic: it has no base.")
        return base

    def base(self, x: Tensor) -> Tensor:
        """The input developed and pre-compensated: B x 3 x H x W in the domain's encoding."""
        return self._precompensate(self._develop(x))

    def make_guide(self, x: Tensor) -> Tensor:
        """A guided network's guide, B x 3 x H x W, made from the input before pre-compensation."""
        return self._guide(self._develop(x))

    def save(
        self, folder: str | os.PathLike[str], half: bool = False, overwrite: bool = False
    ) -> None:
        """Write ``config.json`` and ``model.safetensors``, both or neither.

        ``half`` stores the network's weights in 16 bits; they still load as float32.
        """
        from udclib.zoo.checkpoint import write_checkpoint  # it builds on this class

        write_checkpoint(self, folder, half, overwrite)

    def _layout(self) -> dict[str, int]:
        """The parts that this restorer needs, with their channel counts."""
        names = [] if self.network is None else [self._input_part()]
        if self.network is None or self.residual:
            names.append(self._residual_part())
        if self.guided:
            names.append("guide")
        return {name: 1 if name == "mosaic" else 3 for name in names}

    def _split(self, prepared: Tensor) -> dict[str, Tensor]:
        layout = self._layout()
        return dict(zip(layout, prepared.split([*layout.values()], 1), strict=True))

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
        if self.precompensation is not None:
            return self._parts_of_developed(self._develop(x), None, guide)
        if list(self._layout()) == ["mosaic"]:
            return {"mosaic": x}
        return self._parts_of_developed(self._develop(x), x, guide)

    def _parts_of_developed(
        self, rgb: Tensor, mosaic: Tensor | None, guide: Tensor | None
    ) -> dict[str, Tensor]:
        layout, parts = self._layout(), {"base": self._precompensate(rgb)}
        if "mosaic" in layout:
            parts["mosaic"] = (
                by_rows(self.domain.capture, parts["base"]) if mosaic is None else mosaic
            )
        if self.guided:
            parts["guide"] = self._guide(rgb) if guide is None else guide
        return {name: parts[name] for name in layout}

    def _develop(self, x: Tensor) -> Tensor:
        if self.domain.kind == "rgb":
            return x
        return by_rows(self.domain.develop, x, margin=DEMOSAIC_REACH)

    def _precompensate(self, rgb: Tensor) -> Tensor:
        if self.precompensation is None:
            return rgb
        if (encoding := self.domain.encoding) == "linear":
            return self.precompensation(rgb)
        linear = self.precompensation(by_rows(lambda x: decode(x, encoding), rgb))
        return by_rows(lambda x: encode(x, encoding), linear)

    def _guide(self, rgb: Tensor) -> Tensor:
        return self.network.make_guide(rgb)  # type: ignore[union-attr,operator]

    def _run(self, parts: dict[str, Tensor]) -> Tensor:
        if self.network is None:
            return parts[self._residual_part()]
        x, guide = parts[self._input_part()], [parts["guide"]] if self.guided else []
        height, width = x.shape[2:]
        # Padding here, and not before, keeps a frame at the size of its panel's fixed patterns.
        if self.takes_mosaic and not is_tracing() and (height % 2 or width % 2):
            output = self.network(mirror_pad(x, 0, height % 2, 0, width % 2), *guide)
            output = output[..., :height, :width] if output.ndim == 4 else output
        else:
            output = self.network(x, *guide)
        return parts[self._residual_part()] + output if self.residual else output
