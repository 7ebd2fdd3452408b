"""Fused float32 kernels for CPU inference. Importing these modules loads Numba, so do it late.

Between kernels, nothing here calls a PyTorch or BLAS operation that starts threads. Those keep
spinning for milliseconds afterwards, on the cores that the next kernel needs.

Words used in these files:

- A *vector* is ``LANES`` floats in one register, from neighbouring channels of a pixel.
- *Packed* weights are rearranged for the matrix product, into a *panel* for each vector of output
  channels. The word is from BLAS, and has nothing to do with a display.
- A *tile* is the rectangle of pixels that one job computes while they are in the cache.
- A *ring* holds a map's last few rows, which is all that a depth-wise convolution reads.
- A *tap* is one position of a convolution's filter.

``jit.py`` and ``simd.py`` are the only files that build on Numba's private classes. Its public
cache would miss changes in a kernel's helpers, and it has no public vectors. If those classes
change, ``udclib.kernels.fallback`` runs the plain form.
"""
