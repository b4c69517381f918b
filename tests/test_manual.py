"""Run the examples and tutorials of the manual, and check its figures, links and navigation."""

import pkgutil
import re
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient

import pennylane_symreg as sr
from docs.tools.charts import CHARTS
from docs.tools.tables import format_checksum, read_tables

REPOSITORY_ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PACKAGE_DIRECTORY = REPOSITORY_ROOT / "pennylane_symreg"
README_PATH = REPOSITORY_ROOT / "README.md"
PAGE_PATHS = sorted(DOCS_DIRECTORY.rglob("*.md"))
NOTEBOOK_PATHS = sorted(REPOSITORY_ROOT.glob("tutorials/*.ipynb"))

# A `python` block, and the `text` block with its output if one follows.
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```$)?", re.S | re.M)
OPTIONAL_IMPORT = re.compile(r"^import (distributed|jax|torch)$", re.M)
RELATIVE_LINK = re.compile(r"\]\(([\w./-]+)(?:#[\w-]+)?\)")


def read_text(path):
    return path.read_text(encoding="utf-8")


def read_markdown(path):
    """Return the text of a Markdown file, or of a notebook's Markdown cells."""
    if path.suffix != ".ipynb":
        return read_text(path)
    cells = nbformat.read(path, as_version=4).cells
    return "".join(cell.source for cell in cells if cell.cell_type == "markdown")


@pytest.mark.parametrize(
    "path",
    [path for path in (README_PATH, *PAGE_PATHS) if EXAMPLE.search(read_text(path))],
    ids=lambda path: str(path.relative_to(REPOSITORY_ROOT)),
)
def test_examples_print_documented_output(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code, expected_output in EXAMPLE.findall(read_text(path)):
        if not all(find_spec(module_name) for module_name in OPTIONAL_IMPORT.findall(code)):
            continue  # No later example depends on one that needs an extra.
        exec(compile(code, path.name, "exec"), namespace)
        output = capsys.readouterr().out
        if expected_output:
            assert output.split() == expected_output.split()
    plt.close("all")


@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_tutorial_has_stored_outputs_and_runs(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")

    monkeypatch.delenv("SYMREG_DATA", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


def test_architecture_references_resolve():
    page_paths = [DOCS_DIRECTORY / "project" / name for name in ("architecture.md", "papers.md")]
    text = "".join(map(read_text, page_paths))

    dotted_names = set(re.findall(r"`([a-z]+(?:\.\w+){2,})`", text))
    assert len(dotted_names) > 30
    for name in dotted_names:
        pkgutil.resolve_name(f"pennylane_symreg.{name}")

    base_directories = (REPOSITORY_ROOT, PACKAGE_DIRECTORY, PACKAGE_DIRECTORY / "simulator")
    for file_path in set(re.findall(r"`([\w/]+\.py)`", text)):
        assert any((directory / file_path).exists() for directory in base_directories), file_path


def test_chart_checksums_match_tables():
    tables = read_tables()
    assert tables.keys() == CHARTS.keys()
    for name, markdown in tables.items():
        assert format_checksum(markdown) in read_text(DOCS_DIRECTORY / "figures" / f"{name}.svg")


def test_readme_and_notebook_links_resolve():
    for path in (README_PATH, *NOTEBOOK_PATHS):
        for link in RELATIVE_LINK.findall(read_markdown(path)):
            assert (path.parent / link).exists(), (path.name, link)


def test_api_pages_list_all_public_names():
    text = "".join(map(read_text, DOCS_DIRECTORY.glob("reference/api/*.md")))
    documented_names = {name.split(".")[-1] for name in re.findall(r"^::: (\S+)", text, re.M)}
    public_names = {*sr.__all__, *sr.datasets.__all__} - {"datasets"}
    assert public_names <= documented_names


def test_navigation_lists_all_pages():
    configuration = read_text(REPOSITORY_ROOT / "zensical.toml")
    navigation_entries = set(re.findall(r'"([\w/-]+\.md)"', configuration))
    pages = {path.relative_to(DOCS_DIRECTORY).as_posix() for path in PAGE_PATHS}
    notebook_pages = {f"tutorials/{path.stem}.md" for path in NOTEBOOK_PATHS}
    assert navigation_entries == pages | notebook_pages
