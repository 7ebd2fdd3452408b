"""A network together with everything that it needs around it to restore an image."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib import isp
from udclib.errors import UDCError
from udclib.isp import CFA, Domain, Encoding
from udclib.isp.demosaicing import DEMOSAIC_REACH
from udclib.isp.recoding import recode_frames
from udclib.kernels.strips import by_rows, is_plain, run_on_strips
from udclib.kernels.switch import is_tracing, is_untouched
from udclib.models.spec import NetworkSpec, declared_spec
from udclib.panels.inverse.dehazer import Dehazer
from udclib.panels.inverse.precompensation import panel_of
from udclib.panels.inverse.stages import Stages
from udclib.panels.panel import Panel
from udclib.zoo.card import Card
from udclib.zoo.checkpoint import write_checkpoint

#: The images that the network is given or is added to, by name.
Parts = dict[str, Tensor]
_PART_CHANNELS = {"base": 3, "base mosaic": 1, "sensor": 1, "guide": 3}
_INPUT_PARTS = {"rgb": ["base"], "raw": ["base mosaic"], "rgb+raw": ["base", "sensor"]}
_OUTPUT_PART = {"rgb": "base", "raw": "base mosaic"}


class Restorer(nn.Module):
    """A checkpoint's whole job: to linear light, through the stages, through the network.

    The input is an image (B x 3 x H x W) or, for a raw ``domain``, also a mosaic (B x 1 x H x W),
    in [0, 1]. The output is not clipped. It is RGB in the domain's encoding, or a mosaic if the
    domain's output is raw.

    :param network: Any module, or ``None`` for the stages alone. It takes and gives what its
        :class:`~udclib.models.NetworkSpec` says; without one, what the domain says.
    :param domain: What the numbers in the input and the output mean.
    :param stages: One module or several, each from whole frames in linear RGB to the same. What
        they leave, in the domain's encoding, is the *base*. They are frozen.
    :param residual: Whether the network's output is added to the base.
    :param card: The model card, which is saved with the weights.
    """

    def __init__(
        self,
        network: nn.Module | None,
        domain: Domain,
        stages: nn.Module | Iterable[nn.Module] | None = (),
        residual: bool = False,
        card: Card | None = None,
    ) -> None:
        super().__init__()
        self.network, self.stages = network, Stages(stages)
        self.domain, self.residual, self.card = domain, residual, card or Card()
        default = NetworkSpec("rgb" if network is None else domain.kind, domain.output)
        #: What the network takes and gives.
        self.network_spec = spec = declared_spec(network) or default
        if spec.input != "rgb" and domain.kind != "raw":
            raise UDCError("This network takes a mosaic, so its domain must be of the kind 'raw'.")
        if spec.output != domain.output:
            raise UDCError(
                f"The network's output is {spec.output}, but the domain's is {domain.output}."
            )

    @property
    def panel(self) -> Panel | None:
        """The panel that the stages undo, if there is one."""
        return panel_of(self.stages)

    @property
    def dehazer(self) -> Dehazer | None:
        """The dehazer among the stages, if there is one."""
        return next((stage for stage in self.stages if isinstance(stage, Dehazer)), None)

    @property
    def guided(self) -> bool:
        """Whether the network is given a guide."""
        return self.network_spec.guide is not None

    @property
    def takes_mosaic(self) -> bool:
        """Whether the network's input holds a mosaic, so that crops must keep the Bayer phase."""
        return self.network_spec.input != "rgb"

    def with_stages(self, stages: nn.Module | Iterable[nn.Module]) -> "Restorer":
        """A restorer that shares this one's network, behind other stages."""
        return Restorer(self.network, self.domain, stages, self.residual, self.card)

    def forward(
        self,
        x: Tensor,
        guide: Tensor | None = None,
        *,
        encoding: Encoding | None = None,
        cfa: CFA | None = None,
    ) -> Tensor:
        """Restore a batch. This equals ``refine(prepare(x, guide))``.

        ``encoding`` (of an image) and ``cfa`` (of a mosaic) are for an ``x`` that differs from the
        domain's. A mosaic that is returned has the order of ``x``.
        """
        parts = self._parts(x, guide, encoding, cfa)
        if cfa is None or all(part.shape[1] == 3 for part in parts.values()):
            return self._run(parts)
        # The border is added after the stages, which need a frame of its panel's own size.
        orders = cfa, isp.check_cfa(self.domain.cfa)
        parts = {name: isp.convert_cfa(part, *orders) for name, part in parts.items()}
        return isp.undo_convert_cfa(self._run(parts), *orders)

    def prepare(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        """Do all the work that needs the whole frame, and is not trained with the network.

        The result, B x K x H x W, begins with the channels of the network's input. It may be
        cropped at even offsets and then given to :meth:`refine`.
        """
        return torch.cat(list(self._parts(x, guide, None, None).values()), dim=1)

    def refine(self, prepared: Tensor) -> Tensor:
        """Run the network on the result of :meth:`prepare`."""
        return self._run(self._split(prepared))

    def base_in(self, prepared: Tensor) -> Tensor:
        """The base, B x 3 x H x W, within the result of :meth:`prepare`."""
        if (base := self._split(prepared).get("base")) is None:
            raise UDCError("This model's network sees only the mosaic: it has no base.")
        return base

    def make_guide(self, x: Tensor) -> Tensor:
        """A guided network's guide, B x 3 x H x W. It is made from the input before the stages."""
        if self.network_spec.guide is None:
            raise UDCError("This model's network takes no guide.")
        return self.network_spec.guide(self.domain.develop(x) if x.shape[1] == 1 else x)

    def save(
        self, folder: str | os.PathLike[str], half: bool = False, overwrite: bool = False
    ) -> None:
        """Write ``config.json`` and ``model.safetensors``, both or neither.

        ``half`` stores the learned weights in 16 bits; they still load as float32.
        """
        write_checkpoint(self, folder, half, overwrite)

    def _part_names(self) -> list[str]:
        names = [] if self.network is None else _INPUT_PARTS[self.network_spec.input].copy()
        if self.network is None or self.residual:
            names.append(_OUTPUT_PART[self.domain.output])
        return list(dict.fromkeys(names + ["guide"] * self.guided))

    def _split(self, prepared: Tensor) -> Parts:
        names = self._part_names()
        return dict(zip(names, prepared.split([_PART_CHANNELS[n] for n in names], 1), strict=True))

    def _parts(
        self, x: Tensor, guide: Tensor | None, encoding: Encoding | None, cfa: CFA | None
    ) -> Parts:
        """Everything that the network needs, made from whole frames."""
        domain, names = replace(self.domain, cfa=cfa) if cfa else self.domain, self._part_names()
        is_mosaic = x.ndim == 4 and x.shape[1] == 1 and domain.kind == "raw"
        if not is_mosaic and (x.ndim != 4 or x.shape[1] != 3):
            raise UDCError(
                f"This model takes B x {'1 or 3' if domain.kind == 'raw' else 3} x H x W, not "
                f"{tuple(x.shape)}. udclib.restore(image, model) converts any image for it."
            )

        def as_rgb(target: Encoding) -> Tensor:
            if is_mosaic:
                return by_rows(replace(domain, encoding=target).develop, x, margin=DEMOSAIC_REACH)
            return recode_frames(x, encoding or domain.encoding, target)

        parts = {"base mosaic": x, "sensor": x} if is_mosaic else {}
        if self.stages:
            # Calling the module would keep its input alive through all of the stages.
            light = self.stages.forward(as_rgb("linear"))
            parts["base"] = recode_frames(light, "linear", domain.encoding)
            del light
            parts.pop("base mosaic", None)
        elif "base" in names or not is_mosaic:
            parts["base"] = as_rgb(domain.encoding)
        if "base mosaic" in names and "base mosaic" not in parts:
            parts["base mosaic"] = by_rows(domain.capture, parts["base"])
        if "sensor" in names and not is_mosaic:  # the nearest thing that a photo has
            parts["sensor"] = by_rows(
                replace(domain, encoding=encoding or domain.encoding).capture, x
            )
        if self.guided:
            parts["guide"] = self.make_guide(as_rgb(domain.encoding)) if guide is None else guide
        return {name: parts[name] for name in names}

    def _run(self, parts: Parts) -> Tensor:
        added_to = _OUTPUT_PART[self.domain.output]
        if self.network is None:
            return parts[added_to]
        first, *others = (parts[name] for name in _INPUT_PARTS[self.network_spec.input])
        inputs = [torch.cat([first, *others], 1) if others else first]
        if self.guided:
            inputs.append(parts["guide"])
        output = self._call_network(self.network, inputs)
        if not self.residual:
            return output
        base = parts[added_to]
        # Our own networks give a new image, which can take the sum. Others may give their input.
        is_spare = is_plain(output) and self.network_spec.streams and is_untouched(self.network)
        return output.add_(base) if is_spare and output.dtype == base.dtype else base + output

    def _call_network(self, network: nn.Module, inputs: list[Tensor]) -> Tensor:
        """Pad to the network's multiple, run it (in strips, if its reach is known), and crop."""
        spec, (height, width) = self.network_spec, inputs[0].shape[2:]
        multiple = math.lcm(spec.multiple, 2 if self.takes_mosaic else 1)
        below, right = (
            (side + multiple - 1) // multiple * multiple - side for side in (height, width)
        )
        # A recorded graph cannot ask about its size. It takes mosaics with even sides only.
        is_padded = spec.multiple > 1 if is_tracing() else bool(below or right)
        if is_padded:
            inputs = [isp.mirror_pad(x, 0, below, 0, right) for x in inputs]
        if spec.reach is None:
            output = network(*inputs)
        else:
            output = run_on_strips(network, *inputs, reach=spec.reach, multiple=multiple)
        # Anything but an image of the padded size, such as an encoder's vector, is left alone.
        if is_padded and output.shape[2:] == inputs[0].shape[2:]:
            return F.pad(output, (0, -right, 0, -below))
        return output
