"""Each operation once in plain PyTorch, with its CPU and CUDA kernels behind it."""

from udclib.kernels.strips import strip_budget
from udclib.kernels.switch import fast_kernels, set_fast_kernels

__all__ = ["fast_kernels", "set_fast_kernels", "strip_budget"]
