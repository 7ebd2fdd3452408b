"""First weights for a network that is to learn a small correction to its input.

That correction depends on fine detail, which is far weaker than the colour beneath it. With
PyTorch's default weights every feature is nearly all colour, and hundreds of steps go by before
the network sees anything else.
"""

import torch
from torch import nn

from udclib.blocks import DREBlock, TransformerBlock
from udclib.blocks.resample import Up
from udclib.models import DREUDC, SGSFormer

_DETAIL_GAIN = 20.0  # brings a photo's fine detail to about the size of its colours
_COLOUR_SHARE = 0.2  # of the first layer's filters, which stay as they are
_MID_GREY = 0.3
_BRANCH_GAIN = 0.1
_COARSE_GAIN = 0.3


@torch.no_grad()
def start_as_correction(network: DREUDC | SGSFormer) -> None:
    """Change a new network's weights, so that it adds nothing and its head sees the detail."""
    network.zero_head()
    if isinstance(network, DREUDC):
        nn.init.dirac_(network.embed.weight)
        network.embed.get_parameter("bias").zero_()[: network.embed.in_channels] = -_MID_GREY
        _favour_detail(network.stem, 1 if network.config.input == "raw" else 4)
    else:
        _favour_detail(network.stem.conv, network.stem.cell**2)
    # Blocks and skips begin near the identity, which carries the detail through to the head.
    for part in network.modules():
        if isinstance(part, DREBlock):
            _scale(_BRANCH_GAIN, part.attention.project, part.contract)
        elif isinstance(part, TransformerBlock):
            _scale(_BRANCH_GAIN, part.attention.project, part.feed_forward.project)
        elif isinstance(part, Up):
            _scale(_COARSE_GAIN, part.merge)
            part.merge.weight[:, part.merge.out_channels :, 0, 0].diagonal().add_(1)


def _favour_detail(stem: nn.Conv2d, channels_per_colour: int) -> None:
    """Make most filters blind to flat colour, and much stronger."""
    filters = stem.weight[round(_COLOUR_SHARE * stem.out_channels) :]
    by_colour = filters.unflatten(1, (-1, channels_per_colour))
    by_colour.sub_(by_colour.mean((2, 3, 4), keepdim=True)).mul_(_DETAIL_GAIN)
    stem.get_parameter("bias").zero_()


def _scale(gain: float, *layers: nn.Module) -> None:
    for layer in layers:
        for parameter in layer.parameters():
            parameter.mul_(gain)
