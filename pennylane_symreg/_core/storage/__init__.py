"""Saved files and checkpoints: JSON and NPZ with a format version, and never pickle."""

from .codec import compute_fingerprint
from .files import PathLike, open_atomically, read_file, write_file
from .schema import get_stored_fields, storable

__all__ = [
    "PathLike",
    "compute_fingerprint",
    "get_stored_fields",
    "open_atomically",
    "read_file",
    "storable",
    "write_file",
]
