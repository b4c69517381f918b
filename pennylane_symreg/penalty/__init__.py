"""Symmetry penalties: Eq. 13 on a circuit's unitary, or a penalty on its outputs."""

from .build import symmetry_penalty
from .penalty import Penalty, regularize
from .transform import symmetry_loss

__all__ = ["Penalty", "regularize", "symmetry_loss", "symmetry_penalty"]
