"""From a recipe's ``[model]`` to the restorer that is trained."""

import copy
import dataclasses

import torch
from torch import nn

from udclib.errors import UDCError
from udclib.isp import PAPER_DOMAIN, Domain
from udclib.models import DegradationEncoder
from udclib.panels import Dehazer, Precompensation, load_panel
from udclib.schema import parse
from udclib.training.inputs import Inputs
from udclib.training.recipe import Model
from udclib.zoo import NETWORKS, Card, Restorer, as_restorer

_MAX_PARAMETERS = 250_000_000
_LINEAR_RGB = Domain("rgb", "linear")


def build_restorer(model: Model, inputs: Inputs) -> Restorer:
    """A new restorer on the CPU, in which only what is to be trained requires gradients."""
    start = None if model.start is None else _open(model.start, inputs)
    if start and model.network == "dehazer":
        start = Restorer(dehazer_of(start), _LINEAR_RGB, card=start.card)
    encoder = None
    if model.encoder not in (None, "none"):
        encoder = encoder_of(_open(model.encoder, inputs))
    network = _build_network(model, start, encoder).requires_grad_()
    guided = hasattr(network, "make_guide")

    residual = bool(start and start.residual) if model.residual is None else model.residual
    if residual and (guided or isinstance(network, DegradationEncoder)):
        raise UDCError("model.residual is for DREUDC. SGSFormer adds its input by itself.")
    is_fresh = (guided and not start) or (residual and not (start and start.residual))
    if is_fresh and hasattr(network, "zero_head"):
        network.zero_head()  # type: ignore[operator]

    if isinstance(own := getattr(network, "encoder", None), DegradationEncoder):
        if encoder is not None:
            _copy_weights(encoder, own, "model.encoder")
        trained = bool(encoder or start)
        own.requires_grad_(not (trained if model.freeze_encoder is None else model.freeze_encoder))
        own.projection.requires_grad_(False)  # only the triplet loss uses it
    elif encoder is not None:
        raise UDCError("model.encoder needs a DREUDC with conditioned = true.")

    precompensation = None
    domain = model.domain or (start.domain if start else _default_domain(network))
    if not isinstance(network, Dehazer):
        precompensation = _build_precompensation(model, start, inputs)
    elif domain != _LINEAR_RGB or residual or model.panel or model.dehazer:
        raise UDCError("A dehazer is trained by itself on linear RGB, with no other [model] keys.")
    # What the start was trained on still binds the result; its scores do not.
    old = start.card if start else Card()
    card = Card(terms=old.terms, sources=old.sources, notices=old.notices)
    return Restorer(network, domain, precompensation, residual, card)


def encoder_of(restorer: Restorer) -> DegradationEncoder:
    """The degradation encoder of a triplet run or of a conditioned DREUDC."""
    encoder = getattr(restorer.network, "encoder", restorer.network)
    if not isinstance(encoder, DegradationEncoder):
        raise UDCError("That checkpoint has no degradation encoder.")
    return encoder


def dehazer_of(restorer: Restorer) -> Dehazer:
    """The dehazer of its own run, or of a checkpoint's pre-compensation."""
    dehazer = restorer.dehazer or restorer.network
    if not isinstance(dehazer, Dehazer):
        raise UDCError("That checkpoint has no dehazer.")
    return dehazer


def set_training_mode(network: nn.Module) -> None:
    """Training mode, except that a frozen encoder keeps its BatchNorm statistics."""
    network.train()
    for part in network.modules():
        frozen = not any(parameter.requires_grad for parameter in part.parameters())
        if isinstance(part, DegradationEncoder) and frozen:
            part.eval()


def _open(name: str, inputs: Inputs) -> Restorer:
    source = inputs.get(name)
    return as_restorer(copy.deepcopy(source)).to("cpu")


def _build_precompensation(
    model: Model, start: Restorer | None, inputs: Inputs
) -> nn.Module | None:
    panel = dehazer = None
    if start and model.panel is None:
        if model.dehazer is None:
            return start.stages
        panel = start.panel
    if model.panel not in (None, "none"):
        panel = load_panel(inputs.get(model.panel))
    if model.dehazer not in (None, "none"):
        dehazer = dehazer_of(_open(model.dehazer, inputs))
    return Precompensation(panel, dehazer) if panel or dehazer else None


def _build_network(
    model: Model, start: Restorer | None, encoder: DegradationEncoder | None
) -> nn.Module:
    if start and start.network is None:
        raise UDCError(f"{model.start} has no network to start from.")
    if model.network is None:
        assert start and start.network
        return start.network
    if model.network not in NETWORKS:
        raise UDCError(f"model.network must be one of {', '.join(NETWORKS)}, not {model.network}.")
    kind, config = NETWORKS[model.network], model.config
    if encoder is not None and model.network == "dreudc":
        width, size = encoder.config.width, encoder.config.representation_dim
        config = {"encoder_width": width, "representation_dim": size} | config
    arguments = vars(parse(kind.Config, config, "model.config"))
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in kind(**arguments).parameters())
    if size > _MAX_PARAMETERS:
        raise UDCError(f"model.config asks for {size:,} parameters, over {_MAX_PARAMETERS:,}.")
    network = kind(**arguments)
    if start and start.network:
        if start.takes_mosaic and arguments.get("input") == "rgb":
            _widen_to_rgb(start)
        _copy_weights(start.network, network, "model.start")
    return network


def _widen_to_rgb(start: Restorer) -> None:
    """Give the layers that read a packed mosaic all three colours, of which they use the same."""
    assert start.domain.cfa is not None
    sites = [4 * "RGB".index(colour) + site for site, colour in enumerate(start.domain.cfa)]
    for name, layer in start.named_modules():
        if name in ("network.embed", "network.encoder.layers.0") and isinstance(layer, nn.Conv2d):
            wide = layer.weight.new_zeros(layer.out_channels, 12, *layer.kernel_size)
            wide[:, sites] = layer.weight.detach()
            layer.weight = nn.Parameter(wide)


def _copy_weights(source: nn.Module, destination: nn.Module, key: str) -> None:
    try:
        weights, wanted_keys = source.state_dict(), destination.state_dict()
        destination.load_state_dict({k: v for k, v in weights.items() if k in wanted_keys})
    except RuntimeError as error:
        found, wanted = (getattr(part, "config", type(part)) for part in (source, destination))
        raise UDCError(f"{key} holds {found}, but the recipe asks for {wanted}.") from error


def _default_domain(network: nn.Module) -> Domain:
    if isinstance(network, Dehazer):
        return _LINEAR_RGB
    config = getattr(network, "config", None)
    if getattr(config, "input", "rgb") == "rgb":
        return Domain("rgb")
    raw_output = getattr(config, "output", "rgb") == "raw"
    return dataclasses.replace(PAPER_DOMAIN, output="raw") if raw_output else PAPER_DOMAIN
