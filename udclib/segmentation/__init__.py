"""Segmenters, and the mean-colour guide image that SGSFormer takes from them."""

from udclib.segmentation.config import GuideConfig
from udclib.segmentation.felzenszwalb import Felzenszwalb
from udclib.segmentation.guide import Segmenter, guide_image
from udclib.segmentation.masks import Masks
from udclib.segmentation.sam import SAM
from udclib.segmentation.sam_finetuning import FinetunedSAM, finetune_sam
from udclib.segmentation.slic import SLIC

__all__ = [
    "SAM",
    "SLIC",
    "Felzenszwalb",
    "FinetunedSAM",
    "GuideConfig",
    "Masks",
    "Segmenter",
    "finetune_sam",
    "guide_image",
]
