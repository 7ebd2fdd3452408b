"""Tiny seeded models, for the tests of everything that takes a checkpoint."""

import torch

from udclib.isp import PAPER_DOMAIN, Domain
from udclib.models import DREUDC, SGSFormer
from udclib.panels import Panel, Patterns, Precompensation, Veil
from udclib.zoo import Restorer

PSEUDO_RAW = Domain("raw", "linear", "GBRG")
FRAME = (48, 64)


def seeded(build):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return build()


def panel():
    core = torch.tensor([0.1, 0.2, 0.4, 0.2, 0.1]).expand(3, 1, 5).clone()
    veil = Veil.from_gaussians(torch.full((3, 1), 0.3), torch.tensor([[12.0, 20.0]]))
    flat = torch.linspace(0.9, 1.1, 8).expand(3, 6, 8).clone()
    hot = torch.tensor([[5, 7]], dtype=torch.int32), torch.full((1, 3), 0.1)
    patterns = Patterns(flat, torch.full((3, 6, 8), 0.01), *hot)
    return Panel(core, veil, encoding="linear", frame_size=FRAME, patterns=patterns)


def dreudc(**options):
    sizes = {"width": 8, "depths": (1, 0, 0, 0, 0, 0), "encoder_width": 4, "representation_dim": 8}
    network = seeded(lambda: DREUDC(**sizes | options))
    with torch.no_grad():  # a small correction, as a trained network makes
        network.shortcut_gain.zero_()
        for parameter in network.head.parameters():
            parameter.mul_(0.04)
    return network


def sgsformer():
    def build():
        network = SGSFormer.small()
        torch.nn.init.normal_(network.head.conv.weight, std=0.003)
        return network

    return seeded(build)


def phone():
    return Restorer(dreudc(), PAPER_DOMAIN, residual=True).eval()


def pseudo_raw():
    return Restorer(dreudc(), PSEUDO_RAW, Precompensation(panel()), residual=True).eval()


def guided():
    return Restorer(sgsformer(), Domain("rgb", "linear"), Precompensation(panel())).eval()


def raw_to_raw():
    domain = Domain("raw", "srgb", "GBRG", PAPER_DOMAIN.white_balance, "raw")
    return Restorer(dreudc(output="raw"), domain, residual=True).eval()


def rgb_on_raw():
    return Restorer(dreudc(input="rgb"), PAPER_DOMAIN, residual=True).eval()


def with_sensor():
    stages = Precompensation(panel())
    return Restorer(dreudc(input="rgb+raw"), PAPER_DOMAIN, stages, residual=True).eval()


def panel_alone():
    return Restorer(None, Domain("rgb", "linear"), Precompensation(panel())).eval()


ALL = [phone, pseudo_raw, guided, raw_to_raw, rgb_on_raw, with_sensor, panel_alone]


def model_input(model, size=FRAME, batch=1):
    channels = 1 if model.domain.kind == "raw" else 3
    return seeded(lambda: 0.2 + 0.3 * torch.rand(batch, channels, *size))
