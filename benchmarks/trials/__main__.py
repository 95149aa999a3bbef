"""Each model with its defaults on real data, beside the tool that users have today.

Every module here has `trials()`, which gives a row of figures and a verdict for each data set.
"""

import argparse
import importlib
import sys

import pandas as pd
from tqdm import tqdm

MODELS = ["mixture", "hmm", "factors", "completion", "lda", "embedding", "pyro_model"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"any of {', '.join(MODELS)}")
    n_faults = 0
    for name in parser.parse_args().models:
        rows = importlib.import_module(f"benchmarks.trials.{name}").trials()
        table = pd.DataFrame(list(tqdm(rows, name, leave=False)))
        text = table.to_string(index=False, float_format="{:.3f}".format)
        print(f"\n{name}\n{text}", flush=True)
        n_faults += (table["verdict"] != "ok").sum()
    sys.exit(f"{n_faults} of the verdicts are not ok" if n_faults else 0)
