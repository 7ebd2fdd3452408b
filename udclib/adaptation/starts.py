"""The models from which an adaptation can begin."""

import copy
import os

import torch

from udclib.errors import UDCError
from udclib.isp import Domain, Encoding
from udclib.models import DREUDC, DegradationEncoder, SGSFormer
from udclib.panels import Dehazer, Panel
from udclib.panels.inverse.flare import FlareRemover
from udclib.training.initialisation import start_as_correction
from udclib.training.stages import around_panel, learned_stages, without_dehazer
from udclib.zoo import Restorer, as_restorer


def open_origin(start: str | os.PathLike[str] | Restorer | None) -> Restorer | None:
    """A copy of the start, on the CPU, or None for ``"none"``."""
    if start is None or start == "none":
        return None
    origin = as_restorer(copy.deepcopy(start)).to("cpu").eval()
    restores = not isinstance(origin.network, DegradationEncoder | Dehazer | None)
    if not restores or origin.domain.output != "rgb":
        raise UDCError("adapt starts from a model with a restoring network whose output is RGB.")
    return origin


def for_encoding(origin: Restorer, encoding: Encoding) -> Restorer:
    """Tone-mapped files hold light above white, which a flare stage would take for clipped."""
    if encoding != "reinhard":
        return origin
    return origin.with_stages([s for s in origin.stages if not isinstance(s, FlareRemover)])


def first_models(origin: Restorer | None, panel: Panel, domain: Domain) -> list[Restorer]:
    """First the model whose network adds nothing yet; then those that go on from ``origin``.

    A start that was made for a measured panel may fit this one too, behind the new measurement or
    behind its own. Stages that are tied to no panel, such as the flare remover, stay in front.
    A user's own network has no known way to add nothing, so the first model is the stages alone.
    """
    stages = around_panel(without_dehazer(learned_stages(origin)) if origin else [], panel)
    network = copy.deepcopy(origin.network) if origin else _new_network()
    if isinstance(network, DREUDC | SGSFormer):
        network.zero_head()
        models = [Restorer(network, domain, stages, isinstance(network, DREUDC)).eval()]
    else:
        models = [Restorer(None, domain, stages).eval()]
    if origin and (origin.panel is not None or models[0].network is None):
        choices = [stages, list(origin.stages)] if origin.domain == domain else [stages]
        models += [Restorer(origin.network, domain, each, origin.residual) for each in choices]
    return models


def _new_network() -> DREUDC:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = DREUDC(depths=(1, 1, 1, 1, 1, 1), conditioned=False, input="rgb")
    start_as_correction(network)
    return network
