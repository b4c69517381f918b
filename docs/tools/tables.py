"""Read the Markdown tables of the evidence pages, so that each number is written only once.

A chart plots the first table after the line that includes its figure.
"""

import re
from pathlib import Path
from zlib import crc32

import numpy as np

DOCS_DIRECTORY = Path(__file__).parents[1]
FIGURE_AND_TABLE = re.compile(r"\(\.\./figures/([\w-]+)\.svg\).*?\n((?:\|[^\n]*\n)+)", re.S)
NUMBER = re.compile(r"[-+]?\d[\d,]*\.?\d*")


def read_tables():
    """Return the Markdown of each chart's table, by the name of its figure."""
    tables = {}
    for path in sorted(DOCS_DIRECTORY.glob("evidence/*.md")):
        tables.update(FIGURE_AND_TABLE.findall(path.read_text(encoding="utf-8")))
    return tables


def format_checksum(markdown):
    """Return the checksum of a table, which its figure stores so that a test detects edits."""
    return f"table {crc32(markdown.encode()):08x}"


def parse_table(markdown):
    """Return the cells of each column by its header, without code or bold markup."""
    headers, _separator, *rows = map(_split_cells, markdown.splitlines())
    return {header: [row[index] for row in rows] for index, header in enumerate(headers)}


def _split_cells(line):
    return [cell.strip(" `*").replace("`", "") for cell in line.split("|")[1:-1]]


def parse_estimates(cells):
    """Parse cells of the forms `a`, `a ± b` and `a [low, high]`.

    Returns:
        The values, shape `(n_cells,)`, and the lengths of their lower and upper error bars, shape
        `(2, n_cells)`. Whatever a cell does not give is NaN.
    """
    values = np.full(len(cells), np.nan)
    errors = np.full((2, len(cells)), np.nan)
    for index, cell in enumerate(cells):
        numbers = [float(text.replace(",", "")) for text in NUMBER.findall(cell)]
        if numbers:
            values[index] = numbers[0]
        if "±" in cell:
            errors[:, index] = numbers[1]
        elif "[" in cell:
            value, low, high = numbers[:3]
            errors[0, index] = max(0, value - low)
            errors[1, index] = max(0, high - value)
    return values, errors
