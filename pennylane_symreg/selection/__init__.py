"""Test whether a symmetry helps on a dataset, with which enforcement and at what strength."""

from .choose import choose_strength
from .controls import unrelated_group, unrelated_symmetry
from .study import StrengthStudy

__all__ = ["StrengthStudy", "choose_strength", "unrelated_group", "unrelated_symmetry"]
