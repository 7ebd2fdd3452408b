"""The size of a network: its parameters and its multiply-accumulates (MACs)."""

import copy

import torch
from torch import nn

from udclib.blocks import FSAS
from udclib.errors import UDCError
from udclib.models.spec import CHANNELS
from udclib.zoo import as_restorer


def count_parameters(model: nn.Module) -> int:
    """The parameters of a network, or of a restorer's network."""
    network = as_restorer(model).network
    return 0 if network is None else sum(parameter.numel() for parameter in network.parameters())


def count_macs(model: nn.Module, height: int = 1024, width: int = 1024) -> int | None:
    """The MACs of the network's convolutions and matrix products on one image of that size.

    As in the papers, Fourier transforms, normalisation and activations are not counted; nor are
    the stages and the segmenter. Nothing is computed, so any size is quick. The result is
    None for a network that cannot run without real values.
    """
    from torch.utils.flop_counter import FlopCounterMode

    restorer = as_restorer(model)
    if restorer.network is None:
        return 0
    counter, transforms = FlopCounterMode(display=False), []

    def note_products(*_: object) -> None:
        transforms.append(counter.flop_counts["Global"][torch.ops.aten.mm])

    # With gradients on, layers run whole rather than in strips that overlap.
    with torch.inference_mode(False), torch.enable_grad():
        channels = [CHANNELS[restorer.network_spec.input], *([3] if restorer.guided else [])]
        inputs = [
            torch.empty(1, count, height, width, device="meta", requires_grad=True)
            for count in channels
        ]
        try:
            network = copy.deepcopy(restorer.network).to("meta", torch.float32).eval()
            for module in network.modules():
                if isinstance(module, FSAS):  # its only matrix products are its Fourier transforms
                    module.register_forward_pre_hook(note_products)
                    module.register_forward_hook(note_products)
            with counter:
                network(*inputs)
        except (RuntimeError, TypeError, UDCError):
            return None
    return (counter.get_total_flops() - sum(transforms[1::2]) + sum(transforms[::2])) // 2
