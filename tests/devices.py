"""The device that the package should choose by default in this environment."""

from importlib.util import find_spec

HAS_LIGHTNING = find_spec("pennylane_lightning.lightning_qubit_ops") is not None
DEFAULT_DEVICE = "lightning.qubit" if HAS_LIGHTNING else "default.qubit"
