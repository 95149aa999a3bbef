import subprocess
import sys

import pytest

from inference import load
from inference.cli import main
from ppl_models.data import Corpus, examples

TEXTS = ["cat dog kitten cat"] * 12 + ["bank loan money bank"] * 8


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))

    def run(command):
        monkeypatch.setattr(sys, "argv", ["ppl-models", *command.split()])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, capsys.readouterr().out

    return run


@pytest.mark.parametrize("engine", ["", "--engine gibbs", "--engine variational-em"])
def test_fit_then_show(run, engine):
    code, output = run(f"fit lda texts.txt --topics 2 --seed 0 --out fit.nc {engine}")
    assert code == 0
    assert "60.0%  cat " in output
    assert ("r_hat" in output) == ("gibbs" in engine)
    assert load("fit.nc").seed == 0
    assert run("show fit.nc") == (0, output)


def test_compare(run):
    code, output = run("compare lda texts.txt --topics 2 --engine cvb0 --engine vem --test 0.2")
    assert code == 0
    assert "Held-out documents: 4" in output
    assert [line.split()[0] for line in output.splitlines()[-2:]] == ["CVB0", "VariationalEM"]


def test_stop_words_from_a_file(run, tmp_path):
    (tmp_path / "stop.txt").write_text("cat\nbank\n")
    assert "40 stop word" in run("fit lda texts.txt --topics 2 --stop-words stop.txt")[1]


def test_the_demo_on_a_small_corpus(run, monkeypatch):
    monkeypatch.setattr(examples, "state_of_the_union", lambda: Corpus.from_texts(TEXTS))
    code, output = run("demo")
    assert code == 0
    for part in ("top words", "perplexity", "VariationalEM", "SVI", "Gibbs", "r_hat"):
        assert part in output


@pytest.mark.slow
def test_the_demo(run):
    code, output = run("demo")
    assert code == 0
    assert "treaty" in output


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit lda nothing.txt --topics 2", "no file or folder"),
        ("fit lda texts.txt --topics 0", "n_topics"),
        ("fit lda texts.txt --topics 2 --engine em", "Choose among vem, svi, gibbs"),
        ("fit lda texts.txt --topics 2 --out nowhere/fit.nc", "no folder"),
        ("fit lda texts.txt --topics 2 --out texts.txt", "overwrite"),
        ("fit lda texts.txt --topics 2 --min-count 100", "corpus is empty"),
        ("show texts.txt", "not a saved fit"),
    ],
)
def test_errors_are_one_message(run, command, message):
    code, output = run(command)
    assert message in code
    assert not output


def test_imports_are_lazy():
    program = """
import sys, inference, inference.cli, ppl_models
assert not {"numpy", "numba", "torch"} & set(sys.modules)
from ppl_models import LDA
inference.fit(LDA(2), [[1, 2]], inference.Gibbs(1, 1, 1))
assert not {"torch", "arviz"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
