"""The DREUDC authors' ``.pth`` files."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from udclib.errors import UDCError
from udclib.isp import PAPER_DOMAIN
from udclib.models import DREUDC
from udclib.models.authors_layout import from_authors_layout
from udclib.zoo.card import Card
from udclib.zoo.restorer import Restorer
from udclib.zoo.state import load_state

SUFFIXES = (".pth", ".pt", ".ckpt")
_ENCODER_FILE = "encoder.pth"
_FIRST_LAYER = "input_projection.proj.weight"
_WRAPPERS = ("params_ema", "params", "state_dict")
_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")


def read_authors_checkpoint(path: Path) -> Restorer:
    """Open ``axon.pth`` or ``zfold.pth``, together with the ``encoder.pth`` beside it."""
    if path.name == _ENCODER_FILE:
        raise UDCError(f"{path} is the encoder. Name the axon.pth or zfold.pth beside it.")
    restorer, encoder = _read_state(path), path.with_name(_ENCODER_FILE)
    if _FIRST_LAYER not in restorer:
        raise UDCError(
            f"{path} holds the weights of some other network: of PyTorch files, only the DREUDC "
            "authors' are read. Build that network, load the file into it, and pass the module."
        )
    if not encoder.is_file():
        raise UDCError(f"{path} needs the DREUDC authors' {_ENCODER_FILE} in the same folder.")
    with torch.device("meta"):
        network = DREUDC()
    state = from_authors_layout(restorer, _read_state(encoder))
    load_state(network, state, f"{path} and {_ENCODER_FILE}")
    card = Card(
        summary=f"DREUDC with the weights in {path.name}, a file in its authors' layout.",
        terms="Those of the original file. The DREUDC authors' files carry no licence.",
    )
    return Restorer(network, PAPER_DOMAIN, card=card)


def _read_state(path: Path) -> dict[str, Tensor]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UDCError(
            f"{path} is refused: it is damaged, or holds pickled objects or code besides tensors. "
            "No code from it was run."
        ) from error
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        raise UDCError(f"Cannot read {path}; it is cut short or damaged: {error}") from error
    for key in _WRAPPERS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping) or not all(
        isinstance(name, str) and isinstance(value, Tensor) for name, value in state.items()
    ):
        raise UDCError(f"{path} holds no weights, neither bare nor under {', '.join(_WRAPPERS)}.")
    return {_PREFIXES.sub("", name): value for name, value in state.items()}
