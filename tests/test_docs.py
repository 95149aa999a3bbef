"""The Python in the README and the docs runs, a page at a time."""

import re
from pathlib import Path

import pyro
import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: blocks
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pyro.get_param_store().scope():
        exec("\n".join(PAGES[page]), {})
