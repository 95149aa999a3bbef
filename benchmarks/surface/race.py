"""One row of the table: our call beside the peers', with time, quality and peak memory."""

import ctypes
import gc
import math
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import row, timed

GOAL = 2.0
_REPEATING_SECONDS = 0.3
_RUN_TWICE_BELOW = 3.0  # seconds; the first run may compile, or load kernels


class Outcome(NamedTuple):
    value: Any
    seconds: float
    megabytes: float
    quality: float | None


@dataclass
class Entry:
    """call: what is timed. It gets the result of `setup`, if there is one.

    rate: the quality of its result, where higher is better.
    """

    name: str
    call: Callable
    rate: Callable | None = None
    setup: Callable | None = None
    setting: Any = None

    @cached_property
    def outcome(self):
        value, seconds, megabytes = self._once()
        if seconds - getattr(value, "compile_seconds", 0) < _RUN_TWICE_BELOW:
            value, seconds, megabytes = self._once()
        seconds -= getattr(value, "compile_seconds", 0)
        for _ in range(min(int(_REPEATING_SECONDS / seconds), 20)):
            seconds = min(seconds, self._timed()[1])
        return Outcome(value, seconds, megabytes, self.rate and float(self.rate(value)))

    def _timed(self):
        arguments = [self.setup()] if self.setup else []
        return timed(lambda: self.call(*arguments))

    def _once(self):
        gc.collect(1)
        ctypes.CDLL(None).malloc_trim(0)  # or else memory that was freed is used again unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _peak_megabytes("self")
        return *self._timed(), _peak_megabytes("self") - before


class Process(Entry):
    """`call` is a command line. Its memory is the whole process's."""

    def _timed(self):
        self.peak, start = 0.0, time.perf_counter()
        with subprocess.Popen(
            list(map(str, self.call)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            while process.poll() is None:
                with suppress(OSError, TypeError):  # it has just ended
                    self.peak = _peak_megabytes(process.pid)
                time.sleep(0.005)
        if process.returncode:
            raise RuntimeError(f"{self.call} failed")
        return None, time.perf_counter() - start

    def _once(self):
        return *self._timed(), self.peak


def _peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1e3


@dataclass
class Section:
    """The rows of one input. Qualities within `margin` count as equal."""

    title: str
    margin: float = 0.0
    only: str = ""  # a pattern for the rows to run

    def __post_init__(self):
        print(f"\n### {self.title}\n")
        row("Call", "Peer", "Time: ours / peer", "Ratio", "Quality", "MB")
        print("|---" * 6 + "|")

    def race(self, ours, *peers):
        """Print the row, and return the peer that is in it."""
        if not re.search(self.only, ours.name):
            return peers[0] if peers else None
        peer = self._rival(ours.outcome, peers)
        both = [ours.outcome, *([peer.outcome] if peer else [])]
        ratio = ""
        if peer:
            ratio = both[1].seconds / both[0].seconds
            missed = ratio < GOAL or not self._matches(*both)
            ratio = f"{_rounded_down(ratio)}x"
            ratio = f"**{ratio}**" if missed else ratio
        row(
            ours.name,
            peer.name if peer else "",
            " / ".join(_duration(x.seconds) for x in both),
            ratio,
            " / ".join(f"{x.quality:.3f}" for x in both if x.quality is not None),
            " / ".join(f"{max(x.megabytes, 0):,.0f}" for x in both),
        )
        return peer

    def _rival(self, ours, peers):
        """The quickest peer, unless it is both worse than ours and near our time.

        Then it is the quickest that matches our quality, or else the one that comes closest.
        Peers of one name are settings of rising effort. They are tried in turn, until one matches
        our quality or is too slow to matter.
        """
        tried = {}
        for peer in peers:
            last = tried.get(peer.name)
            if last is None or not (
                self._matches(last.outcome, ours) or last.outcome.seconds > GOAL * ours.seconds
            ):
                tried[peer.name] = peer
        quickest = min(tried.values(), key=lambda peer: peer.outcome.seconds, default=None)
        if quickest is None or quickest.outcome.seconds >= GOAL * ours.seconds:
            return quickest
        if matching := [peer for peer in tried.values() if self._matches(peer.outcome, ours)]:
            return min(matching, key=lambda peer: peer.outcome.seconds)
        return max(tried.values(), key=lambda peer: peer.outcome.quality)

    def _matches(self, first, second):
        return None in (first.quality, second.quality) or (
            first.quality >= second.quality - self.margin
        )


def _duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def _rounded_down(ratio):
    places = (
        0 if ratio >= 10 else 1 if ratio >= 1 else -math.floor(math.log10(ratio)) + (ratio >= 0.1)
    )
    return f"{math.floor(ratio * 10**places) / 10**places:,.{places}f}"
