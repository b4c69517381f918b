"""Describe the generators of Eq. 13 in a report."""

from collections.abc import Sequence

from .._core.table import format_count
from ..density import Density
from ..density.density import MAX_CACHED_MATRIX_WIRES
from ..errors import TooLargeError
from .symmetry import Readout, Symmetry

_MAX_DESCRIBED_GENERATORS = 8
_MAX_LISTED_NAMES = 3

# Limits on the cost of a mismatch that is computed from the samples' states.
_MAX_MISMATCH_SAMPLES = 2000
_MAX_MISMATCH_ENTRIES = 2**24


def describe_symmetries(
    generators: Sequence[Symmetry],
    density: Density | None = None,
    *,
    readout: Readout | None = None,
) -> str:
    """Return a report with one line per generator.

    Args:
        generators: The S of Eq. 13.
        density: rho_in, for each generator's mismatch. Without it, only a mismatch that discovery
            measured is shown.
        readout: If given, the report states whether it commutes with the generators.
    """
    if not generators:
        return "symmetry: none was found, so the penalty is zero"
    lines = [f"symmetry: {format_count(len(generators), 'generator')}"]
    for symmetry in generators[:_MAX_DESCRIBED_GENERATORS]:
        line = f"  {symmetry.name}"
        if symmetry.status is not None:
            line += f", discovered and {symmetry.status}"
        lines.append(line + _format_mismatch(symmetry, density))
    if len(generators) > _MAX_DESCRIBED_GENERATORS:
        lines.append(f"  and {len(generators) - _MAX_DESCRIBED_GENERATORS} more")
    if readout is not None:
        lines.append(_describe_readout(generators, readout))
    return "\n".join(lines)


def format_names(symmetries: Sequence[Symmetry]) -> str:
    """Return the first few names of `symmetries`, and the number of remaining ones."""
    text = ", ".join(symmetry.name for symmetry in symmetries[:_MAX_LISTED_NAMES])
    if len(symmetries) > _MAX_LISTED_NAMES:
        text += f" and {len(symmetries) - _MAX_LISTED_NAMES} more"
    return text


def _describe_readout(generators: Sequence[Symmetry], readout: Readout) -> str:
    noncommuting = [symmetry for symmetry in generators if not symmetry.commutes_with(readout)]
    if not noncommuting:
        return "read-out: commutes with every generator"
    names = format_names(noncommuting)
    return f"read-out: does not commute with {names}, so predictions are not invariant"


def _format_mismatch(symmetry: Symmetry, density: Density | None) -> str:
    """Return the suffix that reports the mismatch of `symmetry` with `density`, if it is cheap."""
    if density is None:
        if symmetry.evidence is None:
            return ""
        return f": mismatch {symmetry.mismatch():.3f}"
    if density.n_wires <= MAX_CACHED_MATRIX_WIRES:
        return f": mismatch with rho_in {symmetry.mismatch(density):.3f}"
    if symmetry.is_dense or symmetry.kind == "local" or density.rows is None:
        return ""  # These mismatches are too slow or too numerous for a report.
    n_samples = len(density.rows)
    try:
        if (
            n_samples <= _MAX_MISMATCH_SAMPLES
            and n_samples * density.get_subsample().size <= _MAX_MISMATCH_ENTRIES
        ):
            return f": mismatch with rho_in {symmetry.mismatch(density):.3f}"
    except TooLargeError:
        return ""
    return " (too large to compare here: call `.mismatch(density)`)"
