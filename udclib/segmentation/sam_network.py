"""SAM and SAM 2 behind one small interface: embed an image once, then prompt it with points."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError, import_extra

_MASK_STRIDE = 4  # input pixels to a mask pixel
_KINDS = ("sam", "sam2", "sam2_video")


@dataclass(frozen=True)
class Embedding:
    """An image as the mask decoder sees it. ``size`` is its extent in the model's square input."""

    maps: list[Tensor]
    size: tuple[int, int]

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Embedding":
        return replace(self, maps=[x.to(device, dtype) for x in self.maps])


class SamNetwork:
    """The model named by ``source``, a Hub name or a folder, in float32 on ``device``."""

    def __init__(self, source: str, device: torch.device) -> None:
        transformers = import_extra("transformers", "sam")
        try:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            if config.model_type not in _KINDS:
                raise UDCError(f"{source} is a {config.model_type} model, not SAM or SAM 2.")
            with torch.inference_mode(False):
                self.model, report = transformers.AutoModelForMaskGeneration.from_pretrained(
                    source, dtype=torch.float32, use_safetensors=True, use_kernels=False,
                    trust_remote_code=False, output_loading_info=True,
                )  # fmt: skip
                self.model.to(device).requires_grad_(False)
        except (OSError, ValueError) as error:
            raise UDCError(f"Cannot load the segmenter {source}: {error}") from error
        if report["missing_keys"]:
            raise UDCError(f"{source} lacks weights, such as {min(report['missing_keys'])}.")
        self.device, self.first_generation = device, config.model_type == "sam"

    @torch.no_grad()
    def embed(self, image: Tensor) -> Embedding:
        """Encode 3 x H x W in [0, 1]. SAM scales the long side and pads; SAM 2 stretches."""
        side = self.model.config.prompt_encoder_config.image_size
        size = fitted(image.shape[1:], side) if self.first_generation else (side, side)
        x = F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)
        x = x.to(self.device).clamp(0, 1)
        mean, deviation = x.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        x = (x - mean[:, None, None]) / deviation[:, None, None]
        maps = self.model.get_image_embeddings(F.pad(x, (0, side - size[1], 0, side - size[0])))
        return Embedding([maps] if self.first_generation else list(maps), size)

    def predict(self, embedding: Embedding, points: Tensor) -> tuple[Tensor, Tensor]:
        """Three candidates for each of n points, which are (y, x) as fractions of the image.

        Returns their logits, n x 3 x h x w over the image alone, and their predicted IoU, n x 3.
        """
        points = points.to(self.device)
        output = self.model(
            image_embeddings=embedding.maps[0] if self.first_generation else embedding.maps,
            input_points=(points * points.new_tensor(embedding.size)).flip(1)[None, :, None],
        )
        height, width = (-(-side // _MASK_STRIDE) for side in embedding.size)
        return output.pred_masks[0, :, :, :height, :width], output.iou_scores[0]


def fitted(size: tuple[int, ...], long_side: int) -> tuple[int, int]:
    """``size`` scaled so that its longer side is ``long_side``."""
    height, width = (max(1, round(side * long_side / max(size))) for side in size)
    return height, width
