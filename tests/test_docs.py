"""The README and the manual: their examples run, and the reference is complete."""

import re
from pathlib import Path

import pytest

import symgeo as sg

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def script(markdown):
    """The Python blocks on their own lines, so that a traceback gives the page's line numbers."""
    source = ""
    for block in BLOCK.finditer(markdown):
        source += "\n" * (markdown.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    return source


@pytest.mark.docs
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_without_warnings(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = compile(script(page.read_text(encoding="utf-8")), str(page), "exec")
    exec(code, {"__name__": "__main__"})


def test_the_reference_lists_every_public_name_and_result():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^::: \S+\.(\w+)$", page, re.MULTILINE))
    names = set(sg.__all__) - {"plots"} | set(sg.plots.__all__)
    for path in (ROOT / "symgeo" / "results").glob("*.py"):
        names.update(re.findall(r"\nclass ([A-Z]\w*)", path.read_text(encoding="utf-8")))
    assert listed == names
