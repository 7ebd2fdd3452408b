"""The names that the DREUDC authors' checkpoint files give to our weights."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

_STAGES = ("down1", "down2", "down3", "up3", "up2", "up1")
_RESTORER_PARTS = {
    "channel4to12": "embed",
    "input_projection.proj": "stem",
    "output_projection.proj": "head",
    "down1_2.body.0": "downs.0.conv",
    "down2_3.body.0": "downs.1.conv",
    "up3_2.body.0": "ups.0.conv",
    "up2_1.body.0": "ups.1.conv",
    "channel_reduce2": "ups.0.merge",
    "channel_reduce1": "ups.1.merge",
    **{f"TransformerBlock_{name}": f"stages.{i}" for i, name in enumerate(_STAGES)},
    "norm1.body": "attention_norm",
    "norm2.body": "feed_forward_norm",
    "norm.body": "norm",
    "to_hidden": "expand",
    "to_hidden_dw": "depthwise",
    "project_out": "project",
    "ffn.proj_in": "expand",
    "ffn.proj_out": "contract",
    "alpha.0": "beta",
}
_ENCODER_PARTS = {"mlp": "projection", **{f"E.{i + 1}": f"layers.{i}" for i in range(18)}}


def from_authors_layout(
    restorer: Mapping[str, Tensor], encoder: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """``DREUDC()``'s state from that in ``axon.pth`` (or ``zfold.pth``) and ``encoder.pth``.

    Unknown keys pass through, for a strict ``load_state_dict`` to report.
    """
    state = {"shortcut_gain": torch.ones(())}
    for key, value in restorer.items():
        name = _rename(key, _RESTORER_PARTS)
        state[name] = value.flatten(1) if name.endswith("beta.weight") else value
    state.update({f"encoder.{_rename(k, _ENCODER_PARTS)}": v for k, v in encoder.items()})
    return state


def _rename(key: str, parts: Mapping[str, str]) -> str:
    pattern = rf"\b({'|'.join(map(re.escape, parts))})(?=\.)"
    return re.sub(pattern, lambda match: parts[match[1]], key)
