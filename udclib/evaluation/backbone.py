"""A frozen ImageNet network that returns some of its maps, and where its weights come from."""

import os
import pickle
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from udclib.errors import UDCError


class Backbone(nn.Module):
    """Runs ``modules``, which take their weights from the keys ``features.*`` of a file."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        name: str,
        modules: Sequence[nn.Module],
        outputs: Sequence[int],
        weights: str | os.PathLike[str],
    ) -> None:
        from safetensors import SafetensorError

        super().__init__()
        self.outputs = frozenset(outputs)
        self.features = nn.Sequential(*modules[: max(outputs) + 1])
        try:
            self.load_state_dict(_read(Path(weights), list(self.state_dict())), assign=True)
        except (
            OSError, KeyError, EOFError, RuntimeError, SafetensorError, pickle.UnpicklingError
        ) as error:  # fmt: skip
            raise UDCError(f"Cannot load {name}'s weights from {weights}: {error}") from error
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), False)
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), False)
        self.requires_grad_(False).eval()

    def forward(self, image: Tensor) -> list[Tensor]:
        x = ((image - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        maps = []
        for position, module in enumerate(self.features):
            x = module(x)
            if position in self.outputs:
                maps.append(x)
        return maps


def hub_file(repository: str, name: str) -> str:
    """The path of a file from the Hugging Face Hub, downloaded unless it is in the cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return cached
    try:
        return hf_hub_download(repository, name)
    except Exception as error:  # the Hub client's errors have no common base
        raise UDCError(
            f"Cannot download {repository} from the Hugging Face Hub: {error}\n"
            f"To work offline, give the path of a copy of its {name}."
        ) from error


def _read(path: Path, keys: list[str]) -> dict[str, Tensor]:
    from safetensors import safe_open

    if path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:  # reads past the classifier, which is 90% of the file
            return {key: file.get_tensor(key).to(torch.float32, copy=True) for key in keys}
    state = torch.load(path, "cpu", weights_only=True)
    return {key: state[key].float() for key in keys}
