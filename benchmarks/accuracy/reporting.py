"""Output helpers, shared by the accuracy benchmarks."""

from pennylane_symreg._core.table import Table
from pennylane_symreg.stats import compare_paired


def select_sections(sections, names):
    """Return the entries of `sections` that `names` lists, or all of them if `names` is empty."""
    if not names:
        return sections
    return {name: section for name, section in sections.items() if name in names}


def print_captioned_tables(sections, names):
    """Run some sections of a benchmark, and print the caption and the table of each.

    Args:
        sections: For each section's name, a function that yields its table rows, and its caption.
        names: The sections to run. If it is empty, all run.
    """
    for compute_rows, caption in select_sections(sections, names).values():
        print(f"{caption}\n\n{Table(compute_rows(), digits=1)}\n", flush=True)


def format_paired_difference(scores, baseline_scores, *, digits=1):
    """Format the mean of `scores - baseline_scores` and its 95% interval as `+a [+b, +c]`."""
    comparison = compare_paired(scores, baseline_scores)
    spec = f"+.{digits}f"
    return f"{comparison.difference:{spec}} [{comparison.low:{spec}}, {comparison.high:{spec}}]"
