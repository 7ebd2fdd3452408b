"""From any name for a model to the model."""

import difflib
import os
import pkgutil
import re
import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from udclib.devices import keep_forks_usable
from udclib.errors import UDCError
from udclib.isp import PAPER_DOMAIN, Domain
from udclib.messages import tell
from udclib.models.spec import NetworkSpec, declared_spec
from udclib.panels import Panel, Precompensation, load_panel
from udclib.panels.profiles import PROFILES
from udclib.zoo import authors, hub
from udclib.zoo.card import Card
from udclib.zoo.checkpoint import read_checkpoint
from udclib.zoo.config import CONFIG_FILE, WEIGHTS_FILE
from udclib.zoo.index import packaged_folder, read_index
from udclib.zoo.restorer import Restorer

_REPO_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def load_pretrained(
    source: str | os.PathLike[str] | Panel,
    *,
    revision: str | None = None,
    token: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    offline: bool = False,
    network: nn.Module | str | None = None,
    device: torch.device | str = "cpu",
) -> Restorer:
    """Load a model, in float32 and in eval mode. No code from any file runs.

    :param source: A zoo name (see :func:`list_pretrained`); a checkpoint folder; a Hub
        ``"owner/repo"``; the DREUDC authors' ``axon.pth`` or ``zfold.pth`` with ``encoder.pth``
        beside it; or a panel (a file, a profile's name or the object), which gives its
        pre-compensation alone.
    :param revision: A branch, tag or commit of a Hub repository.
    :param token: A Hub token. The default is ``HF_TOKEN``, or the one from ``hf auth login``.
    :param cache_dir: Where Hub downloads are kept, if not in the Hub's usual cache.
    :param offline: Use only what is in that cache.
    :param network: For a checkpoint of your own network class: an instance to load it into, or
        ``"package:function"``, which is imported and called to build one.
    :param device: Where to put the model.
    """
    if not isinstance(source, str | os.PathLike | Panel):
        raise UDCError(f"A model is named by text or a path, not by {type(source).__name__}.")
    keep_forks_usable()
    # Weights made in inference mode could never be trained.
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        if isinstance(source, Panel):
            model = _from_panel(source)
        else:
            access = hub.Access(token, cache_dir, offline)
            place = _locate(source, revision, access)
            model = _load(place, import_network(network) if isinstance(network, str) else network)
        return model.to(device).eval()


def import_network(name: str) -> nn.Module:
    """Call ``package:function`` with no arguments, for the network that it builds.

    This runs code, so ``name`` must come from the user, and never from a file.
    """
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise UDCError(f"Name a network as package:function, such as my_nets:build; not '{name}'.")
    sys.path.append(str(Path.cwd()))  # a command, unlike a script, does not look there by itself
    try:
        network = pkgutil.resolve_name(name)()
    except Exception as error:  # the user's code may raise anything
        raise UDCError(f"Cannot build {name}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(Path.cwd()))
    if not isinstance(network, nn.Module):
        raise UDCError(f"{name} gave {type(network).__name__}, not a torch.nn.Module.")
    return network


def as_restorer(model: "nn.Module | str | os.PathLike[str] | Panel") -> Restorer:
    """A :class:`Restorer` for a bare network, or for anything that `load_pretrained` takes."""
    match model:
        case Restorer():
            return model
        case nn.Module(_orig_mod=Restorer() as inner):
            return inner  # the wrapper that torch.compile makes would hide the stages
        case nn.Module():
            return Restorer(model, usual_domain(model))
    return load_pretrained(model)


def usual_domain(network: nn.Module) -> Domain:
    """The DREUDC paper's domain for a network that declares a mosaic, and sRGB for any other."""
    spec = declared_spec(network) or NetworkSpec()
    if spec.input == spec.output == "rgb":
        return Domain("rgb")
    return replace(PAPER_DOMAIN, output=spec.output)


def _locate(source: str | os.PathLike[str], revision: str | None, access: hub.Access) -> Path | str:
    """The local path of ``source``, after any download; or a profile's name."""
    index, path = read_index(), Path(source).expanduser()
    is_repo = isinstance(source, str) and _REPO_NAME.fullmatch(source) is not None
    if revision is not None:
        if not is_repo:
            raise UDCError(f"A revision belongs to a Hub repository (owner/repo), not to {source}.")
        return hub.download(str(source), revision, access)
    if isinstance(source, str) and (source in index or source in PROFILES):
        if (path / CONFIG_FILE).exists():
            tell(f"Using the built-in {source}. For the folder of that name, write ./{source}")
        if source not in index:
            return source
        entry = index[source]
        return hub.download(entry.repo, entry.commit, access) if entry else packaged_folder(source)
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path
    # A mistyped local path is not sent to the Hub.
    if is_repo and not path.parent.exists() and path.suffix not in (*authors.SUFFIXES, ".panel"):
        return hub.download(str(source), None, access)
    close = difflib.get_close_matches(str(source), index, n=1, cutoff=0.5)
    raise UDCError(
        f"There is no model, file or folder called '{source}'. "
        + (f"Did you mean {close[0]}? " if close else "")
        + f"The zoo has {', '.join(index)}; the panel profiles are {', '.join(PROFILES)}."
        + (" If it is a Hub repository, give its revision, such as main." if is_repo else "")
    )


def _load(place: Path | str, network: nn.Module | None) -> Restorer:
    if isinstance(place, Path) and place.is_dir():
        config, network, stages = read_checkpoint(place, network)
        return Restorer(network, config.domain, stages, config.residual, config.card)
    if network is not None:
        raise UDCError(f"network= is for checkpoint folders, and {place} is not one.")
    if isinstance(place, Path) and place.suffix.lower() in authors.SUFFIXES:
        return authors.read_authors_checkpoint(place)
    if isinstance(place, Path) and place.suffix.lower() == ".npy":
        raise UDCError(
            f"{place} is an array, not a model. If it is a PSF, make a panel of it, with "
            "udclib.panels: panel_from_psf(read_psf(path), core_size=41).save('my.panel')"
        )
    return _from_panel(load_panel(place))


def _from_panel(panel: Panel) -> Restorer:
    card = Card(summary=f"Pre-compensation alone, with no network. {panel.description}".strip())
    domain = Domain("rgb", panel.encoding, white_balance=panel.white_balance)
    return Restorer(None, domain, Precompensation(panel), card=card)
