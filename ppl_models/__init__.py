"""Latent-variable models as Pyro programs: what is assumed. `inference` has how it is computed."""

import lazy_loader

__version__ = "0.2.0"

# The names are in __init__.pyi. Each is imported on first use, since torch and Numba are slow to.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
