"""Checked containers for data, file readers and example data."""

import lazy_loader

# The names are in __init__.pyi. The command needs `read_options` for --help, but not pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
