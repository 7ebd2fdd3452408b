"""Fused float32 kernels for CPU inference. Importing these modules loads Numba, so do it late.

Between kernels, nothing here calls a PyTorch or BLAS operation that starts threads. Those keep
spinning for milliseconds afterwards, on the cores that the next kernel needs.
"""
