"""Checks on options, with messages that name the option."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import psutil


def whole_number(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    real_number(name, value, least, most)
    return int(value)


def real_number(name: str, value: Any, least: float = 0, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (least <= float(value) <= most and math.isfinite(value)):
        limits = f"at least {least}" if most == math.inf else f"between {least} and {most}"
        raise ValueError(f"{name} must be {limits}, not {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def numbers(
    name: str, value: Any, least: float, most: float = math.inf
) -> float | tuple[float, ...] | None:
    """None, a number, or a vector as a tuple, which a frozen dataclass can compare and hash."""
    if value is None:
        return None
    if np.ndim(value) > 1:
        raise ValueError(f"{name} must be a number or a vector, not of shape {np.shape(value)}")
    values = np.ravel(value)
    if values.dtype.kind not in "iuf" or not np.all(
        (least <= values) & (values <= most) & np.isfinite(values)
    ):
        for item in values.tolist():
            real_number(name, item, least, most)
    return tuple(values.astype(float).tolist()) if np.ndim(value) else float(values[0])


def per_feature(name: str, value: Any, default: Any) -> tuple[float, ...]:
    """What `numbers` gave, or else `default`, with an entry for each feature."""
    if isinstance(value, tuple) and len(value) != len(default):
        raise ValueError(f"{name} has {len(value)} entries for {len(default)} features")
    return (
        tuple(default.tolist())
        if value is None
        else value
        if isinstance(value, tuple)
        else (value,) * len(default)
    )


def refuse_if_too_large(what: str, n_bytes: float) -> None:
    """Before the system kills the process, or swaps for an hour."""
    if n_bytes > 1e8 and n_bytes > (total := psutil.virtual_memory().total):
        raise MemoryError(
            f"{what} needs at least {n_bytes / 1e9:,.1f} GB of memory, and this machine has "
            f"{total / 1e9:,.1f} GB"
        )


def set_fields(instance: Any, **values: Any) -> None:
    """Store checked values on a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)
