"""The manual's examples and the notebooks run."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
GUIDES = [ROOT / "docs" / "fraud.md", ROOT / "docs" / "demand.md"]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# It needs a server, and tests/serve/test_guide.py runs it.
SERVED = ROOT / "docs" / "production.md"


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if examples(p) and p not in (*GUIDES, SERVED)],
    ids=lambda page: page.name,
)
@pytest.mark.slow
def test_examples(page, tmp_path, monkeypatch, own_learners):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec("\n".join(examples(page)), names)
    plt.close("all")
    assert "jbels" in names


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
@pytest.mark.slow
def test_guides_run_from_a_file_to_a_decision(page, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    names, printed = {}, ""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.S):
        if language == "python":
            exec(code, names)
        else:
            status, out, errors = command(*shlex.split(code.replace("\\\n", " "))[1:])
            assert (status, "warning" in errors) == (0, False), errors
            printed += out
    assert {"fraud.md": "moved   items by row", "demand.md": "MASE"}[page.name] in printed
    assert page.with_suffix(".png").name in {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
@pytest.mark.slow
def test_notebooks_draw_and_show_tables(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbclient.execute(nbformat.read(path, as_version=4))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert {"image/png", "text/html"} <= {kind for o in outputs for kind in o.get("data", {})}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings]
