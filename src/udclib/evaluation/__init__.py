"""Scores under named protocols, and reports of a model on pairs of images."""

from udclib.evaluation.metrics import psnr, ssim, ssim_map
from udclib.evaluation.vgg import VGG16Features

__all__ = ["VGG16Features", "psnr", "ssim", "ssim_map"]
