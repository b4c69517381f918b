"""Tables of results, as Markdown, CSV or notebook output."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import asdict, is_dataclass
from typing import Any

type TableRow = dict[str, Any]
"""The cells of one row, by column name."""

# The characters that would start a new cell, an HTML tag or a link, and the escape character.
_MARKDOWN_SYNTAX = re.compile(r"[\\|]|<(?=\S)|(?<=\])\(")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


class Table(list[dict[str, Any]]):
    """A list of rows that prints as a Markdown table. `pandas.DataFrame(table)` also works.

    Args:
        rows: One dict per row. A missing entry or `None` is a blank cell.
        digits: The decimals shown for floats, summaries and comparisons. CSV keeps them all.

    Examples:
        >>> Table([{"model": "plain", "accuracy": 0.8612}])
        | model | accuracy |
        |-------|----------|
        | plain | 0.861    |
    """

    def __init__(self, rows: Iterable[TableRow] = (), *, digits: int = 3) -> None:
        super().__init__(rows)
        self.digits = digits

    def to_markdown(self) -> str:
        """Return the table as Markdown whose columns are also aligned as plain text."""
        grid = [[self._format_cell(value) for value in values] for values in _build_grid(self)]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = []
        for cells in grid:
            padded_cells = map(str.ljust, cells, widths, strict=True)
            lines.append(f"| {' | '.join(padded_cells)} |")
        separator = "|".join("-" * (width + 2) for width in widths)
        lines.insert(1, f"|{separator}|")
        return "\n".join(lines)

    def to_csv(self) -> str:
        """Return the table as CSV, with one column for each field of a summary or comparison."""
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        for values in _build_grid([_expand_dataclasses(row) for row in self]):
            writer.writerow(map(_escape_formula, values))
        return buffer.getvalue()

    def _format_cell(self, value: object) -> str:
        if value is None:
            return ""
        if isinstance(value, float) or is_dataclass(value):
            return format(value, f".{self.digits}f")
        single_line = " ".join(str(value).split())
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", single_line)

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()


def _build_grid(rows: list[TableRow]) -> list[list[Any]]:
    """Return the column names, followed by the values of each row in column order."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [[row.get(column) for column in columns] for row in rows]
    return [columns, *body]


def _expand_dataclasses(row: TableRow) -> TableRow:
    """Replace each cell that holds a dataclass instance with one cell per field."""
    expanded_row = {}
    for column, value in row.items():
        if is_dataclass(value) and not isinstance(value, type):
            for field_name, field_value in asdict(value).items():
                expanded_row[f"{column} {field_name}"] = field_value
        else:
            expanded_row[column] = value
    return expanded_row


def _escape_formula(value: object) -> object:
    """Escape text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which is in the plural unless `count` is 1."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
