"""Fit the generators of a `symmetry=` option, without a penalty or an estimator."""

from pennylane_symreg.symmetry.fitting import SymmetryContext, fit_symmetry
from pennylane_symreg.symmetry.spec import parse_symmetry


def fit_generators(symmetry, density=None, *, wires, readout=None):
    context = SymmetryContext(wires=wires, compute_density=lambda: density, readout=readout)
    fitted_symmetry = fit_symmetry(parse_symmetry(symmetry), "unitary", context)
    return tuple(fitted_symmetry.generators)
