"""From a recipe's ``[model]`` to the restorer that is trained."""

import copy
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import nn

from udclib.errors import UDCError
from udclib.models import DREUDC, DegradationEncoder, SGSFormer
from udclib.schema import parse
from udclib.training.initialisation import start_as_correction
from udclib.training.inputs import Inputs
from udclib.training.recipe import Model
from udclib.training.stages import build_stages, split_stage_name
from udclib.zoo import NETWORKS, Card, Restorer, load_pretrained
from udclib.zoo.loading import usual_domain

_MAX_PARAMETERS = 250_000_000


def build_restorer(model: Model, inputs: Inputs) -> Restorer:
    """A new restorer on the CPU, in which only what is to be trained requires gradients."""
    start = open_start(model, inputs)
    encoder = None if model.encoder in (None, "none") else encoder_of(inputs.model(model.encoder))
    network = _build_network(model, start, encoder, inputs)
    # What a user has frozen of their own network stays so, unless that is all of it.
    if inputs.network is None or not any(p.requires_grad for p in network.parameters()):
        network.requires_grad_()

    was_residual = bool(start and start.residual)
    residual = was_residual if model.residual is None else model.residual
    if residual and isinstance(network, SGSFormer):
        raise UDCError("model.residual is for DREUDC. SGSFormer adds its input by itself.")
    adds_to_base = isinstance(network, SGSFormer) or (residual and isinstance(network, DREUDC))
    if adds_to_base and start is None and inputs.network is None:
        start_as_correction(cast(DREUDC | SGSFormer, network))
    elif residual and not was_residual and isinstance(network, DREUDC):
        network.zero_head()

    if (own := _own_encoder(network)) is not None:
        if encoder is not None:
            copy_weights(encoder, own, "model.encoder")
        trained = bool(encoder or start)
        own.requires_grad_(not (trained if model.freeze_encoder is None else model.freeze_encoder))
        own.projection.requires_grad_(False)  # only the triplet loss uses it
    elif encoder is not None:
        raise UDCError("model.encoder needs a DREUDC with conditioned = true.")

    domain = model.domain or (start.domain if start else usual_domain(network))
    stages = build_stages(model, start, inputs)
    return Restorer(network, domain, stages, residual, inherited_card(model, inputs))


def open_start(model: Model, inputs: Inputs) -> Restorer | None:
    """``model.start``, on the CPU. A stored one is loaded into the user's own network, if any."""
    if model.start is None:
        return None
    if inputs.network is None or model.start in inputs.objects:
        return inputs.model(model.start)
    return load_pretrained(model.start, network=copy.deepcopy(inputs.network))


def other_checkpoints(model: Model) -> list[str]:
    """The checkpoints that ``model`` takes parts from, beside its start."""
    stages = [split_stage_name(name)[0] for name in model.stages or ()]
    return [name for name in (model.encoder, model.dehazer, *stages) if name and name != "none"]


def inherited_card(model: Model, inputs: Inputs) -> Card:
    """The card of what is trained from the checkpoints that ``model`` names."""
    parts = [open_start(model, inputs), *map(inputs.model, other_checkpoints(model))]
    return joint_terms(part.card for part in parts if part)


def joint_terms(cards: Iterable[Card]) -> Card:
    """What binds each of the cards' models binds one that is made from them. Scores do not hold."""
    cards = list(cards)
    lines = (line for card in cards for line in card.terms.splitlines())
    return Card(
        terms="\n".join(dict.fromkeys(lines)),
        sources=tuple(dict.fromkeys(source for card in cards for source in card.sources)),
        notices=tuple(dict.fromkeys(notice for card in cards for notice in card.notices)),
    )


def encoder_of(restorer: Restorer) -> DegradationEncoder:
    """The degradation encoder of a triplet run or of a conditioned DREUDC."""
    if (encoder := _own_encoder(restorer.network)) is None:
        raise UDCError("That checkpoint has no degradation encoder.")
    return encoder


def build_module(kind: Any, config: dict[str, Any]) -> nn.Module:
    """An instance of a network's or a stage's class, from ``model.config``."""
    arguments = vars(parse(kind.Config, config, "model.config"))
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in kind(**arguments).parameters())
    if size > _MAX_PARAMETERS:
        raise UDCError(f"model.config asks for {size:,} parameters, over {_MAX_PARAMETERS:,}.")
    return kind(**arguments)


def copy_weights(source: nn.Module, destination: nn.Module, key: str) -> None:
    """Fill ``destination``, which may have fewer layers. Errors name the recipe's ``key``."""
    weights, wanted_keys = source.state_dict(), destination.state_dict()
    try:
        destination.load_state_dict({k: v for k, v in weights.items() if k in wanted_keys})
    except RuntimeError as error:
        found, wanted = (vars(part).get("config", type(part)) for part in (source, destination))
        raise UDCError(f"{key} holds {found}, but the recipe asks for {wanted}.") from error


def _own_encoder(network: nn.Module | None) -> DegradationEncoder | None:
    parts = () if network is None else network.modules()
    return next((part for part in parts if isinstance(part, DegradationEncoder)), None)


def _build_network(
    model: Model, start: Restorer | None, encoder: DegradationEncoder | None, inputs: Inputs
) -> nn.Module:
    if start and start.network is None:
        raise UDCError(f"{model.start} has no network to start from.")
    if start is None and inputs.network is not None:
        return copy.deepcopy(inputs.network).to("cpu")
    if model.network is None or inputs.network is not None:
        assert start and start.network is not None
        return start.network
    config = model.config
    if encoder is not None and model.network == "dreudc":
        width, size = encoder.config.width, encoder.config.representation_dim
        config = {"encoder_width": width, "representation_dim": size} | config
    network = build_module(NETWORKS[model.network], config)
    if start and start.network is not None:
        if start.network_spec.input == "raw" and config.get("input") == "rgb":
            _widen_to_rgb(start)
        copy_weights(start.network, network, "model.start")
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
