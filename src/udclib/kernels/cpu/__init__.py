"""Fused float32 kernels for CPU inference. Importing these modules loads Numba, so do it late."""
