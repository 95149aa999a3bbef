import os
import signal
import sys

import pytest

os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(autouse=True)
def ctrl_c_as_at_a_terminal():
    """A shell's background job starts with SIGINT ignored, and `fit` then leaves it ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture
def press(monkeypatch):
    """Send Ctrl-C as the nth step ends."""

    def at(n):
        from tqdm import tqdm

        calls = iter(range(1, 10**9))
        monkeypatch.setattr(
            tqdm, "update", lambda *_: next(calls) == n and signal.raise_signal(signal.SIGINT)
        )

    return at


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command in the test's folder. It gives the exit status or message, and the output."""
    from inference.cli import main

    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["ppl-models", *command.split()])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, capsys.readouterr().out

    return run
