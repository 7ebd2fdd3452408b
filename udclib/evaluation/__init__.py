"""Scores under named protocols, and tables and figures that compare methods."""

from udclib.evaluation.complexity import count_macs, count_parameters
from udclib.evaluation.metrics import psnr, ssim, ssim_map
from udclib.evaluation.outputs import WriteError
from udclib.evaluation.perceptual import DISTS, LPIPS
from udclib.evaluation.protocols import PROTOCOLS, Protocol
from udclib.evaluation.region import lamp_zone
from udclib.evaluation.results import Comparison, Evaluation, ImageScores
from udclib.evaluation.run import evaluate
from udclib.evaluation.scoring import Scorer
from udclib.evaluation.vgg import VGG16Features

__all__ = [
    "DISTS",
    "LPIPS",
    "PROTOCOLS",
    "Comparison",
    "Evaluation",
    "ImageScores",
    "Protocol",
    "Scorer",
    "VGG16Features",
    "WriteError",
    "count_macs",
    "count_parameters",
    "evaluate",
    "lamp_zone",
    "psnr",
    "ssim",
    "ssim_map",
]
