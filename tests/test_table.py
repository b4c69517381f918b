import csv
import io

from pennylane_symreg._core.table import Table
from pennylane_symreg.stats import summarize


def test_csv_preserves_precision_and_expands_summaries():
    table = Table([{"x": 1 / 3, "score": summarize([1, 2, 3])}, {"x": -2.5, "note": "a, b"}])

    first_row, second_row = csv.DictReader(io.StringIO(table.to_csv()))

    assert float(first_row["x"]) == 1 / 3
    assert first_row["score mean"] == "2.0"
    assert first_row["score std"] == "1.0"
    assert first_row["note"] == ""
    assert second_row["x"] == "-2.5"
    assert second_row["note"] == "a, b"


def test_text_cells_escape_formulas_and_markdown():
    table = Table([{"name": "=1+1"}, {"name": "a|b\n<i>[c](d)"}])

    assert table.to_csv().splitlines()[1] == "'=1+1"
    assert table.to_markdown().splitlines()[3:] == [r"| a\|b \<i>[c]\(d) |"]
