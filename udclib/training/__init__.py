"""Training: recipes, data, losses and one loop for one CPU or many GPUs."""

from udclib.training.loop import TrainingResult, train
from udclib.training.losses import PerceptualLoss, psnr_loss, ssim_loss, symmetric_triplet_loss
from udclib.training.recipe import (
    Loss,
    Model,
    Optimizer,
    Pairs,
    Recipe,
    Simulated,
    Speed,
    Validation,
)
from udclib.training.recipe_file import list_recipes, load_recipe
from udclib.training.run_folder import Checkpoint

__all__ = [
    "Checkpoint",
    "Loss",
    "Model",
    "Optimizer",
    "Pairs",
    "PerceptualLoss",
    "Recipe",
    "Simulated",
    "Speed",
    "TrainingResult",
    "Validation",
    "list_recipes",
    "load_recipe",
    "psnr_loss",
    "ssim_loss",
    "symmetric_triplet_loss",
    "train",
]
