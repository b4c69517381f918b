"""Symmetries S of the data: spectral, product, local, explicit or discovered."""

from .discovery import discover_symmetries
from .explicit import matrix_symmetry, operator_symmetry, pauli_symmetry, permutation_symmetry
from .features import FeatureGroup
from .spectral import local_symmetries, product_symmetry, spectral_symmetry
from .symmetry import Symmetry
from .twirling import twirl

__all__ = [
    "FeatureGroup",
    "Symmetry",
    "discover_symmetries",
    "local_symmetries",
    "matrix_symmetry",
    "operator_symmetry",
    "pauli_symmetry",
    "permutation_symmetry",
    "product_symmetry",
    "spectral_symmetry",
    "twirl",
]
