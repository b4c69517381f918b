"""The configuration that a model fits to the data before it trains its weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..circuits import Circuit, Outputs
from ..circuits.capture.batching import find_extreme_indices
from ..circuits.capture.signature import CircuitSignature
from ..hardware import Execution
from ..symmetry.action import GroupAction
from ..symmetry.fitting import FittedSymmetry
from .circuits import Trainable
from .config import TrainingConfig
from .heads import Head
from .invariance import Invariance
from .models import Inputs
from .preprocessing.stages import Preprocessor
from .preprocessing.targets import TargetEncoder

_MAX_PROBE_ENTRIES = 2**22

type CircuitDescription = Circuit | CircuitSignature
"""A built-in circuit as data, or the signature of a user's circuit."""


@dataclass(frozen=True, kw_only=True)
class FittedConfig:
    """The preprocessing, circuit, training settings and symmetry of a model."""

    target_encoder: TargetEncoder
    preprocessor: Preprocessor
    circuit: CircuitDescription
    n_wires: int
    training_config: TrainingConfig
    symmetry: FittedSymmetry
    seed: int

    @cached_property
    def head(self) -> Head:
        """The head. It has no offset if the model's group can flip the label."""
        flips_label = self.invariance is not None and any(self.invariance.group.flips_label)
        return self.training_config.create_head(
            Outputs(*self.circuit.outputs),
            self.target_encoder.n_decisions,
            has_offset=not flips_label,
        )

    @cached_property
    def invariance(self) -> Invariance | None:
        """The group and its method. None without a group, or for the unitary penalty (Eq. 13)."""
        if self.symmetry.group is None or self.symmetry.enforce == "unitary":
            return None
        return create_invariance(self.symmetry.group, self.symmetry.enforce, self.preprocessor)

    def encode_inputs(self, circuit: Trainable, X: np.ndarray, execution: Execution) -> Inputs:
        """Return raw samples as inputs of the model, for validation or prediction.

        Args:
            circuit: The model's circuit.
            X: The raw samples.
            execution: The device and the shots.
        """
        if self.invariance is None:
            return circuit.encode_inputs(self.preprocessor(X), execution)
        return self.invariance.encode_inputs(circuit, X, execution)


def create_invariance(group: GroupAction, enforce: str, preprocessor: Preprocessor) -> Invariance:
    """Return `group` with the method `enforce`, for the raw samples that `preprocessor` takes."""
    return Invariance(
        group,
        enforce,
        preprocessor,
        preprocessor.input_shape,
        may_average_observable=not preprocessor.takes_states,
    )


def prepare_probe_samples(
    circuit: CircuitDescription, preprocessor: Preprocessor, X: np.ndarray
) -> np.ndarray:
    """Preprocess the samples that are used to probe a circuit whose inputs come from a group.

    Args:
        circuit: The circuit. A user's circuit takes raw samples in 64 bits, so it gets only the
            extreme samples of a large `X`.
        preprocessor: The fitted preprocessing.
        X: The raw samples.
    """
    if isinstance(circuit, CircuitSignature) and X.size > _MAX_PROBE_ENTRIES:
        X = X[find_extreme_indices({"X": X})]
    return preprocessor(X)
