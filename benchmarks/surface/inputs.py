"""Inputs that no prior or tolerance was chosen on. None needs a download.

The simulated ones break the models' assumptions a little, as real data does.
"""

import ast
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

_PACKAGES = ("scipy", "sklearn", "pandas", "numpy", "matplotlib", "xarray", "sympy", "networkx")
_LEAST_WORDS = 25


@cache
def _all_docstrings():
    texts = set()
    for package in (*_PACKAGES, "torch", "jax", "pyro", "dask"):
        for path in Path(find_spec(package).origin).parent.rglob("*.py"):
            if "tests" in path.parts or '"""' not in (source := path.read_text()):
                continue
            with warnings.catch_warnings(action="ignore"):
                try:
                    waiting = [ast.parse(source)]
                except SyntaxError:  # written for a later Python
                    continue
            for node in waiting:
                texts.add((ast.get_docstring(node) or "").encode(errors="replace").decode())
                waiting += (x for x in node.body if isinstance(x, ast.ClassDef | ast.FunctionDef))
    return np.random.default_rng(0).permutation(np.array(sorted(texts - {""}), object)).tolist()


def docstrings(n):
    """From the installed scientific packages, each as one line."""
    words = (text.split() for text in _all_docstrings())
    return [" ".join(own) for own in words if len(own) >= _LEAST_WORDS][:n]


def headlines(n):
    """The first lines of docstrings."""
    return list(dict.fromkeys(text.split("\n")[0] for text in _all_docstrings()))[:n]


def clusters(n_rows, n_features, k):
    """Slanted clusters of unequal sizes, with heavy tails."""
    rng = np.random.default_rng(1)
    z = rng.choice(k, n_rows, p=rng.dirichlet(np.full(k, 5.0)))
    x = rng.standard_t(10, (n_rows, n_features))
    reach = 1.5 * k ** (1 / n_features)
    for own in range(k):
        slant = np.eye(n_features) + rng.normal(0, 0.5 * n_features**-0.5, (n_features,) * 2)
        x[z == own] = x[z == own] @ slant + rng.normal(0, reach, n_features)
    return x


def low_rank(n_rows, n_features, rank):
    """A spectrum that goes on falling beyond the rank, and uneven noise."""
    rng = np.random.default_rng(1)
    loadings = rng.normal(size=(2 * rank, n_features)) / np.arange(1, 2 * rank + 1)[:, None] ** 0.7
    signal = rng.normal(size=(n_rows, 2 * rank)) @ loadings
    return 3 + signal + rng.standard_t(10, signal.shape) * rng.uniform(0.3, 1, n_features)


def with_gaps(x, share):
    return np.where(np.random.default_rng(2).random(x.shape) < share, np.nan, x)


def regimes(n_steps, n_features, k):
    """States last about ten steps, and their lengths are not geometric."""
    rng = np.random.default_rng(1)
    z = rng.integers(k, size=n_steps).repeat(1 + rng.poisson(9, n_steps))[:n_steps]
    means = rng.normal(0, k ** (1 / n_features), (k, n_features))
    return means[z] + rng.standard_t(10, (n_steps, n_features)) * rng.uniform(0.5, 1.2, (k, 1))[z]


def ratings(n, tail=0.8):
    """One to five stars. The user or item of rank r has a share of about r ** -tail."""
    rng = np.random.default_rng(1)
    sizes = int(6 * n**0.5), int(3 * n**0.5)
    weights = [np.arange(3, size + 3.0) ** -tail for size in sizes]
    ids = {
        side: rng.choice(len(own), 8 * n, p=own / own.sum())
        for side, own in zip(("user", "item"), weights, strict=True)
    }
    table = pd.DataFrame(ids).drop_duplicates(ignore_index=True).head(n)
    u, v = (
        (rng.normal(size=(size, 13)) / np.arange(1, 14) ** 0.35)[table[side]]
        for side, size in zip(table, sizes, strict=True)
    )
    taste = 0.4 * (u[:, 0] + v[:, 0] + np.sum(u[:, 1:] * v[:, 1:], axis=1))
    return table.assign(rating=(3.5 + taste + rng.normal(0, 0.6, len(table))).round().clip(1, 5))
