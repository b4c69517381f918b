"""The settings of `preset="hardware"` that the supervised models and the search share.

They were chosen on validation samples. `benchmarks/accuracy/noisy_accuracy.py` scores them.
"""

from typing import Any

from ..circuits.circuit import MAX_READOUT_WIRES
from ..training.preprocessing.targets import ClassEncoder, TargetEncoder

HARDWARE_SETTINGS: dict[str, Any] = {
    "encoding": "dense_angle",
    "topology": "line",
    "target_shots": 500,
    "n_noise_pairs": 1,  # With hundreds of outcomes, drawing the noise dominates a step.
    "max_head_gain": 64.0,
    "head_ridge": 0.1,
    "steps": 1500,
    "learning_rate": 0.04,
    "half_life": 250,
    "init": "small",
    "strength": 0.0,
}

MIN_HARDWARE_TABLE_WIRES = 6
"""The minimum default width for a table. Repeating its features makes the model less linear."""

MAX_HARDWARE_WIRES = MAX_READOUT_WIRES
"""The maximum default width. Each wire adds two features, and all of them are read."""

_MIN_CLASSES_FOR_MORE_STEPS = 5


def get_hardware_defaults(target_encoder: TargetEncoder) -> dict[str, Any]:
    """Return the settings that replace those of `HARDWARE_SETTINGS` for `target_encoder`."""
    if not isinstance(target_encoder, ClassEncoder):
        return {"max_head_gain": 16.0}  # A higher gain overfits the noise of the targets.
    if target_encoder.n_decisions >= _MIN_CLASSES_FOR_MORE_STEPS:
        return {"steps": 2500}
    return {}
