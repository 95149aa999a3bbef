"""How posteriors are computed: engines, `fit`, and the tools that compare them."""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, since torch and Numba are slow to.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
