"""What surrounds a fit: waiting for the command and the compiler, and the queries.

python -m benchmarks.surface --data FOLDER [waiting queries]
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common import least, main, row, timed, timed_fit
from benchmarks.engines import CASES
from inference import load

FIRST_FIT = """
import ppl_models, inference
simulation = ppl_models.{}(2).tiny()
print(inference.fit(simulation.model, simulation.data, progress=False).compile_seconds)
"""


def waiting(_):
    command = [Path(sys.executable).with_name("ppl-models"), "--help"]
    seconds = least(lambda: timed(lambda: subprocess.run(command, capture_output=True))[1])
    row("`ppl-models --help`", f"{seconds:.2f} s")
    for model, _ in CASES.values():
        with tempfile.TemporaryDirectory() as cache:
            code = [sys.executable, "-c", FIRST_FIT.format(name := type(model).__name__)]
            output = subprocess.check_output(code, env=os.environ | {"NUMBA_CACHE_DIR": cache})
        row(f"`{name}`, compiling", f"{float(output):.1f} s")


def queries(folder):
    """Milliseconds on the training data, with the default engine. Each is the second call."""
    for model, read in CASES.values():
        data = model.prepare(read(folder))
        result, seconds = timed_fit(model, data, None)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "fit.nc")
            calls = [
                partial(result.transform, data),
                partial(result.score, data),
                partial(result.save, path),
                partial(load, path),
                lambda path=path: load(path).summary(),
            ]
            times = [[timed(call)[1] for _ in range(2)][1] for call in calls]
        row(f"`{type(model).__name__}`", *(f"{1e3 * x:,.0f}" for x in (seconds, *times)))


if __name__ == "__main__":
    main(__doc__, {"waiting": waiting, "queries": queries})
