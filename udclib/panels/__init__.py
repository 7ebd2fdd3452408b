"""The forward model of a display: measuring it, simulating it and undoing it."""

import lazy_loader

# The names are in __init__.pyi. Each loads on first use, so restoring imports no calibration.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
