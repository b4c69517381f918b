"""Find the operators and the groups under which the encoded samples are invariant.

There are two statistical tests: `operators.py` scores single operators on rho_in, and `groups.py`
scores whole groups on the samples. They share `asymmetry.py`, `sampling.py` and `status.py`.
"""

from .candidates import create_encodable_samples, discover_from_density, discover_symmetries
from .results import Discoveries

__all__ = [
    "Discoveries",
    "create_encodable_samples",
    "discover_from_density",
    "discover_symmetries",
]
