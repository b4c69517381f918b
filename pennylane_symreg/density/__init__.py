"""The input density matrix rho_in and its marginals, from samples or from distributions."""

from .build import convert_to_density, input_density
from .density import Density

__all__ = ["Density", "convert_to_density", "input_density"]
