"""Build the manual into `site/` with Zensical: `python -m docs.tools.site [--serve]`.

Zensical runs no hooks, so this script wraps its build. Before it, the notebooks are converted to
pages. After it, LaTeX is converted to MathML, which a browser renders without network access.
"""

import argparse
import html
import re
import subprocess
import sys
from pathlib import Path

import latex2mathml.converter
import nbformat
from nbconvert import MarkdownExporter
from nbconvert.filters import strip_ansi

REPOSITORY_ROOT = Path(__file__).parents[2]
SITE_DIRECTORY = REPOSITORY_ROOT / "site"
MATH_ELEMENT = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)
MATH_DISPLAY_BY_TAG = {"div": "block", "span": "inline"}
PRIVATE_MEMBER_HEADING = re.compile(r'<h\d id="(pennylane_symreg[\w.]*\._\w+)"')


def render_notebooks():
    """Return the bytes of each notebook's page and images, by output path."""
    contents = {}
    output_directory = REPOSITORY_ROOT / "docs" / "tutorials"
    for path in sorted(REPOSITORY_ROOT.glob("tutorials/*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        markdown, resources = MarkdownExporter().from_notebook_node(
            notebook, resources={"unique_key": path.stem}
        )
        # A notebook links into `docs/` from outside, and its page from inside.
        markdown = strip_ansi(markdown).replace("](../docs/", "](../")
        contents[output_directory / f"{path.stem}.md"] = markdown.encode()
        for image_name, image in resources["outputs"].items():
            contents[output_directory / image_name] = image
    return contents


def convert_to_mathml(match):
    tag, latex = match.groups()
    return latex2mathml.converter.convert(html.unescape(latex), display=MATH_DISPLAY_BY_TAG[tag])


def postprocess_page(path):
    """Convert the LaTeX of an HTML page in place. Exit if the page documents a private member."""
    page = path.read_text(encoding="utf-8")
    private_member = PRIVATE_MEMBER_HEADING.search(page)
    if private_member:
        sys.exit(
            f"{path} documents the private member {private_member[1]}. "
            "List the public members under `members:` on its API page."
        )
    path.write_text(MATH_ELEMENT.sub(convert_to_mathml, page), encoding="utf-8")


def build_site():
    generated_files = render_notebooks()
    try:
        for path, content in generated_files.items():
            path.write_bytes(content)
        command = [sys.executable, "-m", "zensical", "build", "--strict", "--clean"]
        subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
    finally:
        for path in generated_files:
            path.unlink(missing_ok=True)
    for path in SITE_DIRECTORY.rglob("*.html"):
        postprocess_page(path)


def serve_site():
    command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1"]
    subprocess.run(command, cwd=SITE_DIRECTORY, check=True)


def main():
    parser = argparse.ArgumentParser(description="Build the manual into site/.")
    parser.add_argument("--serve", action="store_true", help="then serve it on 127.0.0.1:8000")
    arguments = parser.parse_args()
    build_site()
    if arguments.serve:
        serve_site()


if __name__ == "__main__":
    main()
