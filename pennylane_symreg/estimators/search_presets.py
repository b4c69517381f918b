"""The presets of `QCNNSearch`."""

from .base import create_presets
from .hardware_preset import HARDWARE_SETTINGS
from .qcnn import PRESETS

# Each pair holds the value under "default", and the value under "paper".
SEARCH_PRESETS = create_presets(
    PRESETS,
    n_gates=(6, 6),
    n_particles=(16, 12),
    n_iterations=(10, 10),
    steps=(200, 200),
    n_init=(1, 1),
    scoring=("loss", "accuracy"),
    place_wires=(True, False),
    rotation_bias=(10.0, 1.0),
    init=("small", "normal"),
    batch_size=(16, 25),
    early_dropping=(True, False),
    inherit_weights=(True, False),
    inherited_rate=(0.25, 0.25),  # Multiplies the learning rate for inherited weights.
    categorical=(True, False),
    distinct=(True, False),
    average=(True, False),
    n_finalists=(4, 4),
    refit_steps=(1500, 0),
    refit_rate=(0.25, 0.25),  # Multiplies the learning rate in a refit.
    refit_batches=(1, 1),  # Multiplies the batch size in a refit.
    validation_fraction=(0.2, 0.2),
    searches_wiring=(False, False),
    gates=(None, None),
    max_two_wire_gates=(None, None),
)
SEARCH_PRESETS["accurate"] = SEARCH_PRESETS["default"] | {
    "n_gates": 14,
    "n_particles": 20,
    "n_iterations": 2,
    "steps": 1500,
    "batch_size": 32,
    "learning_rate": 0.1,
    "half_life": 1000,
    "inherited_rate": 0.5,
    "n_finalists": 1,
    "refit_steps": 8000,
    "refit_rate": 1.0,
    "refit_batches": 4,
    "validation_fraction": 0.1,
    "searches_wiring": True,
}
SEARCH_PRESETS["hardware"] = {
    **SEARCH_PRESETS["accurate"],
    **HARDWARE_SETTINGS,
    "pooling": PRESETS["hardware"]["pooling"],
    # A controlled rotation takes two native gates, and each of these takes at most one.
    "gates": ("RX", "RY", "RZ", "CNOT", "CZ"),
    "max_two_wire_gates": 40,
    "n_gates": 8,
    "n_particles": 12,
    "n_iterations": 3,
    "steps": 500,
    "refit_steps": 3000,
    "refit_batches": 1,
}
