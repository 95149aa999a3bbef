import os
import shutil
import tempfile

# Numba's cache misses changes to a helper in another file, so every run compiles afresh.
CACHE = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="ppl-models-")
os.environ["MPLBACKEND"] = "agg"


def pytest_unconfigure():
    shutil.rmtree(CACHE, ignore_errors=True)
