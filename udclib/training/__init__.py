"""Training: recipes, data, losses and one loop for one CPU or many GPUs."""

from udclib.training.losses import PerceptualLoss, psnr_loss, ssim_loss, symmetric_triplet_loss
from udclib.training.recipe import (
    Loss,
    Model,
    Optimizer,
    Pairs,
    Recipe,
    Speed,
    Validation,
)
from udclib.training.recipe_file import list_recipes, load_recipe
from udclib.training.run_folder import Checkpoint
from udclib.training.running import TrainingResult, train
from udclib.training.simulated_table import Simulated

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
